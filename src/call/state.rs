use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::request::Parts;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::context::{Context, Reached};
use super::current;
use super::limits::Limits;
use super::pool::Recycled;
use super::settings::Shared;
use super::visits::Visits;
use crate::body::{BodyState, DEFAULT_REPLAY_CAP, Replay, Upload};
use crate::classify::{Classifier, RequestInfo, Verdict};
use crate::credential::caller::credential;
use crate::dependency::{Dependency, ServiceId};
use crate::error::{Error, Fault};
use crate::policy::{Deadline, Priority, RequestPolicy};
use crate::report::{Key, StopReason, metadata};
use crate::telemetry::{CallTimer, EventKind, Hook, Observer};
use crate::{clock, grpc, route};

/// What the layers know about one logical call.
pub(crate) struct Call {
    pub(crate) dependency: Dependency,
    pub(crate) request: RequestInfo,
    /// Processing the request twice does no harm, even without an idempotency key.
    pub(crate) repeatable: bool,
    pub(crate) priority: Priority,
    /// A hash of the request's credentials, once a layer has needed it.
    pub(crate) credential: Option<u64>,
    pub(crate) key: Option<Key>,
    /// The header in which the upstream honours the key.
    pub(crate) key_header: Option<HeaderName>,
    /// The request is being proxied for another client, so its response must not affect other
    /// calls.
    pub(crate) proxied: bool,
    /// The caller is a generated tonic client, which can read the report only from headers.
    pub(super) ends_in_tonic: bool,

    /// The observer of the layer that is running.
    pub(crate) observer: Observer,
    /// `Some` if attempts emit events and spans. The retry layer sets it to its own hook, if any.
    pub(crate) reports_attempts: Option<Option<Hook>>,
    /// Records the call's metrics. Only the retry layer or the inbound adapter starts it, so a call
    /// through several layers is counted once.
    pub(crate) timer: CallTimer,
    /// `None` for the default rules.
    pub(crate) classifier: Option<Arc<Classifier>>,

    pub(crate) started: Instant,
    /// `started`, unless this call is one attempt of a call above. Then it is when that one started.
    pub(crate) first_started: Instant,
    /// The last reading of the clock, renewed after every wait. Once an attempt has been made, it is
    /// the time at which that attempt was sent.
    pub(crate) now: Instant,
    pub(crate) deadline: Option<Instant>,
    pub(crate) limits: Limits,
    /// If a stack below has its own time limits, all of `limits` are lifted, not only the defaults.
    pub(crate) defers_limits: bool,
    /// The time limits that this call enforces, so that a call above need not.
    pub(crate) enforces: Reached,
    /// The end of any delay, such as `Retry-After`, that the server gave to an attempt or its
    /// hedge. Both share it, so that the one which is still queued is not sent sooner.
    pub(crate) not_before: Option<Arc<Mutex<Option<Instant>>>>,
    /// The pool members tried so far. `None` until a second attempt is possible.
    pub(crate) visits: Option<Arc<Visits>>,
    /// The settings of the `QuotaGate` above, for a pool below to apply to its members.
    pub(crate) quota_settings: Option<Arc<dyn Any + Send + Sync>>,

    /// How much of a streamed body any layer may keep for another attempt.
    pub(crate) replay_cap: usize,
    pub(crate) watch: Watch,
    pub(crate) context: Context,
    /// The attempt has waited in a queue since a layer asked for a final check.
    pub(crate) queued: bool,
    pub(crate) final_check: FinalCheck,
    /// The progress of the attempt's request body, if that is a stream.
    pub(crate) upload: Option<Upload>,
    pub(crate) bytes_in_memory: u64,
    /// The head of the request, while it passes from one layer to the next.
    pub(super) head: Option<Recycled<Parts>>,

    /// Attempts that a call above had made before it started this one.
    attempts_above: u32,
    pub(crate) attempts: Attempts,
    /// The inner service has been called, even if it then reported zero attempts.
    pub(crate) was_sent: bool,
    pub(crate) write_below: WriteBelow,
    /// The classification of the latest result.
    pub(crate) verdict: Verdict,
    /// A pool below has already set `verdict` with this call's classifiers.
    pub(crate) is_classified: bool,
    /// The state of the response body, while it passes from one layer to the next.
    pub(crate) body_state: Recycled<BodyState>,
    pub(crate) stop: Option<StopReason>,
}

/// The attempts so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attempts {
    pub(crate) count: u32,
    pub(crate) processed: bool,
    pub(crate) processed_before_last: bool,
}

/// Which parts of a request the `RedirectDetector` watches. Each part costs an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watch {
    /// For a request that has no side effect.
    Nothing,
    /// For a write where a redirect would change only the report, not whether it is sent again.
    Path,
    /// For a write that is sent again only if it was not processed.
    Everything,
}

/// Whether a nested call in the current attempt has made a write that may have been processed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteBelow {
    None,
    /// The write has just ended, so the attempt's result may be the result of that write.
    Latest,
    /// The attempt continued after the write, so its result is from another request.
    Earlier,
}

impl WriteBelow {
    #[inline]
    pub(crate) fn mark_earlier(&mut self) {
        if *self == Self::Latest {
            *self = Self::Earlier;
        }
    }
}

/// Lets the quota gate check an admitted attempt again just before it is sent, if it has since
/// waited in another queue. The server may have asked for a pause meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FinalCheck {
    None,
    Wanted,
    /// The attempt has left every queue, and waits only for the check.
    Due,
}

impl Call {
    #[inline(always)]
    pub(crate) fn new(shared: Option<&Shared>, service: ServiceId, head: &Parts) -> Self {
        let now = Instant::now();
        let grpc = grpc::is_grpc(&head.headers);
        let grpc_deadline = grpc
            .then(|| grpc::timeout(&head.headers))
            .flatten()
            .map(|left| clock::after(now, left));
        let given_deadline = head.extensions.get().copied().map(Deadline::instant);
        let policy = head.extensions.get::<RequestPolicy>();
        let name = shared.and_then(|shared| shared.naming.name(head));
        Self {
            dependency: Dependency::new(name, &head.uri, service),
            request: RequestInfo {
                method: head.method.clone(),
                grpc,
                keyed: false,
            },
            repeatable: is_repeatable(shared, policy, head, grpc),
            priority: policy.map_or(Priority::Normal, |own| own.priority),
            credential: None,
            key: None,
            key_header: None,
            proxied: false,
            ends_in_tonic: grpc && metadata::ends_in_tonic(&head.extensions),
            observer: shared.map(|own| own.observer.clone()).unwrap_or_default(),
            reports_attempts: None,
            timer: CallTimer::default(),
            classifier: shared.and_then(|shared| shared.classifier.clone()),
            started: now,
            first_started: now,
            now,
            deadline: clock::earliest(given_deadline, grpc_deadline),
            limits: Limits::NONE,
            defers_limits: false,
            enforces: Reached::default(),
            not_before: None,
            visits: None,
            quota_settings: None,
            replay_cap: DEFAULT_REPLAY_CAP,
            watch: match head.method.is_safe() {
                true => Watch::Nothing,
                false => Watch::Path,
            },
            context: Context::default(),
            queued: false,
            final_check: FinalCheck::None,
            upload: None,
            bytes_in_memory: 0,
            head: None,
            attempts_above: 0,
            attempts: Attempts::default(),
            was_sent: false,
            write_below: WriteBelow::None,
            verdict: Verdict::success(),
            is_classified: false,
            body_state: Recycled::NONE,
            stop: None,
        }
    }

    /// If this call is nested in the current one, copies that one's context, deadline and key.
    #[inline]
    pub(crate) fn inherit(&mut self, head: &Parts) {
        current::try_with(|above| {
            let Some(above) = above else { return };
            self.context = above.context;
            self.context.repeatable_above = !self.repeatable
                && (above.repeatable || above.context.repeatable_above)
                && above.request.method == head.method
                && above.dependency.uri().path() == head.uri.path();
            if self.context.retried {
                self.first_started = above.first_started;
            }
            self.credential = self.context.credential.map(Into::into);
            // A token source gets its own circuit and limits, since the calls that wait for the
            // token may hold every concurrency slot, or be the circuit's probe.
            if self.context.fetching_for.is_some() {
                self.dependency.set_apart();
            }
            self.deadline = clock::earliest(self.deadline, above.deadline);
            self.enforces.add(Reached::DEADLINE);
            self.not_before.clone_from(&above.not_before);
            self.visits.clone_from(&above.visits);
            self.quota_settings.clone_from(&above.quota_settings);
            self.attempts_above = above.attempt_number() - 1;
            // Only a request that still carries the key inherits it. A layer in between may be
            // making an unrelated request, such as a token fetch.
            if let (Some(key), Some(header)) = (&above.key, &above.key_header)
                && head.headers.get(header).is_some_and(|sent| key.is(sent))
            {
                self.honour_key(header, key.clone());
            }
        });
    }

    /// Copies what this nested call learned to the current call, which is the one above it.
    #[inline]
    pub(crate) fn hand_up(&self) {
        current::try_with(|above| {
            if let Some(above) = above {
                above.context.waited = self.context.waited;
                above.context.failure_scope = self.context.failure_scope;
                if above.visits.is_none() {
                    above.visits.clone_from(&self.visits);
                }
                if self.is_classified {
                    (above.verdict, above.is_classified) = (self.verdict, true);
                }
                above.write_below.mark_earlier();
                let acted = self.attempts.processed_before_last
                    || (self.attempts.processed && !self.verdict.invited);
                let is_write = !(self.request.method.is_safe() || above.request.method.is_safe());
                if acted && is_write && above.write_below == WriteBelow::None {
                    above.write_below = WriteBelow::Latest;
                }
            }
        });
    }

    /// Classifies and repeats the request by these settings, in place of those that it began with.
    pub(crate) fn apply_rules(&mut self, shared: &Shared, head: &Parts) {
        self.repeatable =
            is_repeatable(Some(shared), head.extensions.get(), head, self.request.grpc);
        self.classifier.clone_from(&shared.classifier);
    }

    /// A copy for a hedge, which runs concurrently with this call's own attempt.
    pub(crate) fn fork(&self) -> Self {
        Self {
            dependency: self.dependency.clone(),
            request: self.request.clone(),
            key: self.key.clone(),
            key_header: self.key_header.clone(),
            observer: self.observer.clone(),
            reports_attempts: self.reports_attempts.clone(),
            timer: CallTimer::default(),
            classifier: self.classifier.clone(),
            not_before: self.not_before.clone(),
            visits: self.visits.clone(),
            quota_settings: None,
            upload: None,
            head: None,
            body_state: Recycled::NONE,
            ..*self
        }
    }

    #[inline]
    pub(crate) fn read_credential(&mut self, head: &Parts) {
        self.credential.get_or_insert_with(|| credential(head));
    }

    #[inline]
    pub(crate) fn honour_key(&mut self, header: &HeaderName, key: Key) {
        (self.key, self.key_header) = (Some(key), Some(header.clone()));
        self.request.keyed = true;
    }

    pub(crate) fn attempt_number(&self) -> u32 {
        (self.attempts_above).saturating_add(self.attempts.count.max(1))
    }

    /// Unwraps the body for the inner service, and records its length or upload for the timeouts.
    #[inline(always)]
    pub(crate) fn send_body<B>(&mut self, body: Replay<B>) -> B {
        let len = body.len_in_memory();
        let (body, upload) = body.send();
        // An opaque body has neither, so keep what a layer above recorded.
        if len.is_some() || upload.is_some() {
            (self.bytes_in_memory, self.upload) = (len.unwrap_or(0), upload);
        }
        body
    }

    #[inline(always)]
    pub(crate) fn emit(&self, kind: EventKind) {
        self.observer.emit(&self.dependency, kind);
    }

    /// A hash of the request's method and of its path without ids.
    pub(crate) fn route(&self) -> u64 {
        route::of(
            &self.request.method,
            self.dependency.uri().path(),
            self.request.grpc,
        )
    }

    /// Applies the server's delay to the other attempt of a hedged pair, if that is still unsent.
    pub(crate) fn delay_other_attempt(&self, delay: Option<Duration>) {
        let not_before = delay.map(|delay| clock::after(Instant::now(), delay));
        if let Some(shared) = &self.not_before {
            let mut shared = shared.lock();
            *shared = not_before.max(*shared);
        } else if let Some(visits) = &self.visits {
            // In a pool the delay applies only to the member that asked for it.
            visits.hold(self.dependency.id(), not_before);
        }
    }

    /// The end of a delay that [another attempt](Self::delay_other_attempt) was given.
    #[inline]
    pub(crate) fn delayed_until(&self) -> Option<Instant> {
        match &self.not_before {
            Some(shared) => *shared.lock(),
            None => self.visits.as_ref()?.held_until(self.dependency.id()),
        }
    }

    /// Turns the attempt away without sending it.
    #[cold]
    pub(crate) fn refuse(&mut self, fault: Fault, retry_after: Option<Duration>) -> Error {
        let error = Error::new(fault).with_retry_after(retry_after);
        self.emit(EventKind::Refused {
            kind: error.kind(),
            retry_after,
        });
        self.verdict = Verdict::REFUSED;
        error
    }
}

#[inline]
fn is_repeatable(
    shared: Option<&Shared>,
    policy: Option<&RequestPolicy>,
    head: &Parts,
    grpc: bool,
) -> bool {
    super::repeat::is_idempotent(&head.method)
        || policy.is_some_and(|policy| policy.repeatable)
        || shared.is_some_and(|shared| shared.repeat.allow(head, grpc))
}
