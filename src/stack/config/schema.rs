//! The shape of a file. Files written for one release must open in every later one, so a field is
//! never removed or given another meaning.

use serde::Deserialize;

use super::dependencies::Dependencies;
use super::inherit::tables;
use super::scalars::*;
use super::value::{List, TextOrTable};

/// A feature that is off until it is given `true` or a table of settings.
pub(super) type Switch<T> = TextOrTable<Enabled, T>;
pub(super) type Budget = TextOrTable<Unlimited, LimitedBudget>;
pub(super) type OpenFor = TextOrTable<OpenPeriod, GrowingPeriod>;

tables! {
    /// The top level, and each dependency's override.
    Settings {
        preset: Preset,
        deadline: Timeout,
        attempt_timeout: Timeout,
        idle_timeout: Timeout,
        upload_stall_timeout: Timeout,
        repeatable: Flag,
        idempotent: List<IdempotentPath>,
        grpc_codes: List<GrpcCode>,
        idempotency_keys: Switch<Keys>,
        retry: Retry,
        circuit_breaker: Breaker,
        rate_limit: RateLimit,
        concurrency_limit: Switch<Concurrency>,
        hedge: Switch<Hedge>,
        fallback: Switch<Fallback>,
        dependencies: Dependencies,
    }

    Keys {
        header: Header,
        methods: List<WriteMethod>,
        quoted: Flag,
    }

    Retry {
        max_retries: Count,
        max_throttled_retries: Count,
        max_server_delay: Delay,
        replay_cap: Size,
        buffer_responses: Size,
        backoff: Backoff,
        budget: Budget,
    }

    Backoff {
        base: Delay,
        factor: Growth,
        cap: Delay,
        jitter: JitterKind,
    }

    Breaker {
        consecutive_failures: Positive,
        failure_rate: Fraction,
        slow_calls: SlowCalls,
        window: Window,
        minimum_calls: Positive,
        open_for: OpenFor,
        probes: Positive,
        probe_timeout: Timeout,
        close_after: Positive,
        max_wait: Delay,
    }

    SlowCalls {
        threshold: Timeout,
        rate: Fraction,
    }

    RateLimit {
        rate: RateOrUnlimited,
        burst: Positive,
        also: List<FurtherRate>,
        unkeyed: Flag,
        max_wait: Delay,
        max_queue: Callers,
        follow_server: Flag,
    }

    Concurrency {
        limit: Positive,
        adaptive: Flag,
        max_wait: Delay,
        max_queue: Callers,
    }

    Hedge {
        after: HedgeAfter,
        budget: Budget,
    }

    Fallback {
        status: Status,
        content_type: ContentType,
        body: Text,
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of settings")]
pub(super) struct FurtherRate {
    pub(super) rate: RateOrUnlimited,
    pub(super) burst: Option<Positive>,
    pub(super) unit: Option<Name>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LimitedBudget {
    pub(super) per_success: NonNegative,
    pub(super) reserve: Positive,
    pub(super) per_second: Option<NonNegative>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GrowingPeriod {
    pub(super) first: Delay,
    pub(super) longest: Delay,
}
