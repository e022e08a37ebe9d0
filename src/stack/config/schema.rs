//! The shape of a file. Files written for one release must open in every later one, so a field is
//! never removed or given another meaning.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::dependencies::Dependencies;
use super::quantity::{Bytes, Fraction, Growth, Positive, RateOrUnlimited, Timeout};
use super::value::{Switch, Verbatim, tables};
use super::whole::OpenFor;
use super::words::{GrpcCode, HedgeDelay, IdempotentPath, Name, Preset, Window};
use crate::budget::Budget;
use crate::retry::Jitter;

tables! {
    /// The top level, and each dependency's override.
    Settings {
        preset: Preset,
        deadline: Timeout,
        attempt_timeout: Timeout,
        idle_timeout: Timeout,
        upload_stall_timeout: Timeout,
        repeatable: bool,
        idempotent: Vec<IdempotentPath>,
        grpc_codes: Vec<GrpcCode>,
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
        header: HeaderName,
        methods: Vec<Method>,
        quoted: bool,
    }

    Retry {
        max_retries: u32,
        max_throttled_retries: u32,
        max_server_delay: Duration,
        replay_cap: Bytes,
        buffer_responses: Bytes,
        backoff: Backoff,
        budget: Budget,
    }

    Backoff {
        base: Duration,
        factor: Growth,
        cap: Duration,
        jitter: Jitter,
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
        max_wait: Duration,
    }

    SlowCalls {
        threshold: Timeout,
        rate: Fraction,
    }

    RateLimit {
        rate: RateOrUnlimited,
        burst: Positive,
        also: Vec<FurtherRate>,
        unkeyed: bool,
        max_wait: Duration,
        max_queue: u32,
        follow_server: bool,
    }

    FurtherRate {
        rate: RateOrUnlimited,
        burst: Positive,
        unit: Name,
    }

    Concurrency {
        limit: Positive,
        adaptive: bool,
        max_wait: Duration,
        max_queue: u32,
    }

    Hedge {
        after: HedgeDelay,
        budget: Budget,
    }

    Fallback {
        status: StatusCode,
        content_type: HeaderValue,
        body: Verbatim,
    }
}
