use std::time::Duration;

use http::request::Parts;
use tokio::time::Instant;

use super::context::{Context, Queue, queued};
use super::key::HonouredKey;
use super::limits::Limits;
use super::outcome::Outcome;
use super::redirect::Watch;
use super::shared::Shared;
use super::timer::SpareTimers;

use crate::body::DEFAULT_REPLAY_CAP;
use crate::classify::Asked;
use crate::dependency::{Dependency, ServiceId};
use crate::error::{Error, Fault};
use crate::policy::Deadline;
use crate::report::{Key, StopReason, metadata};
use crate::state::{Line, Meter, Patience, Refusal};
use crate::telemetry::{EventKind, Observer};
use crate::{clock, grpc, route};

/// What the stages know about one logical call.
#[derive(Clone)]
pub(crate) struct Call<'a> {
    pub(crate) observer: &'a Observer,
    pub(super) timers: &'a SpareTimers,
    pub(crate) dependency: Dependency,
    pub(crate) asked: Asked,
    /// Processing it twice does no harm, key or no key.
    pub(crate) repeatable: bool,
    pub(crate) key: Option<Key>,
    pub(crate) started: Instant,
    /// The last reading of the clock, renewed after every wait. Once an attempt has been made, it is
    /// the time at which that attempt was sent.
    pub(crate) now: Instant,
    /// When the latest attempt passed the server's quota, which is before any other queue.
    pub(crate) paced_at: Instant,
    /// It has stood in a queue since then, even if the clock has not moved.
    pub(crate) queued: bool,
    pub(crate) deadline: Option<Instant>,
    pub(crate) limits: Limits,
    /// How much of a streamed body any stage may keep for another attempt.
    pub(crate) replay_cap: usize,
    /// Whether limits that the user set, and not only the defaults, give way to a stack below.
    pub(crate) limits_are_borrowed: bool,
    pub(crate) watch: Watch,
    pub(crate) context: Context,
    /// The request is somebody else's, so its answer must not affect any other call.
    pub(crate) proxied: bool,
    pub(crate) tally: Tally,
    pub(crate) stop: Option<StopReason>,
    pub(super) ends_in_tonic: bool,
}

/// The attempts so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) attempts: u32,
    pub(crate) processed: bool,
    pub(crate) processed_before_last: bool,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(super) fn new(shared: &'a Shared, service: ServiceId, head: &Parts) -> Self {
        let now = Instant::now();
        let grpc = grpc::is_grpc(&head.headers);
        let grpc_deadline = grpc
            .then(|| grpc::timeout(&head.headers))
            .flatten()
            .map(|left| clock::after(now, left));
        let key = head
            .extensions
            .get::<HonouredKey>()
            .filter(|honoured| head.headers.contains_key(&honoured.header));
        Self {
            observer: &shared.observer,
            timers: &shared.timers,
            dependency: Dependency::new(shared.naming.name(head), &head.uri, service),
            asked: Asked {
                method: head.method.clone(),
                grpc,
                keyed: key.is_some(),
            },
            repeatable: shared.repeat.allow(head, grpc),
            key: key.map(|honoured| honoured.key.clone()),
            started: now,
            now,
            paced_at: now,
            queued: false,
            deadline: clock::earliest(
                head.extensions.get().copied().map(Deadline::instant),
                grpc_deadline,
            ),
            limits: Limits::NONE,
            replay_cap: DEFAULT_REPLAY_CAP,
            limits_are_borrowed: false,
            context: Context::inherited(),
            proxied: false,
            watch: if head.method.is_safe() {
                Watch::Nothing
            } else {
                Watch::Path
            },
            tally: Tally::default(),
            stop: None,
            ends_in_tonic: grpc && metadata::ends_in_tonic(&head.extensions),
        }
    }

    #[inline(always)]
    pub(crate) fn emit(&self, kind: EventKind) {
        self.observer.emit(&self.dependency, kind);
    }

    /// A hash of the request's method and of its path without ids.
    pub(crate) fn route(&self) -> u64 {
        route::of(
            &self.asked.method,
            self.dependency.uri().path(),
            self.asked.grpc,
        )
    }

    /// Turns the attempt away without sending it.
    #[cold]
    pub(crate) fn refuse<R>(&self, fault: Fault, retry_after: Option<Duration>) -> Outcome<R> {
        let error = Error::new(fault).with_retry_after(retry_after);
        self.emit(EventKind::Refused {
            kind: error.kind(),
            retry_after,
        });
        Outcome::refused(error)
    }

    /// Passes through a limiter's queue, waiting there if the deadline allows.
    #[inline]
    pub(crate) async fn queue<M: Meter>(
        &mut self,
        line: &Line<M>,
        cost: &M::Cost,
        patience: &Patience,
        kind: Queue,
    ) -> Result<(), Refusal> {
        let patience = Patience {
            max_wait: (patience.max_wait).saturating_sub(self.context.waited.get(kind)),
            ..*patience
        };
        if let Some(place) = line.enter(cost, self.now, self.deadline, &patience)? {
            let admitted = Box::pin(queued(place.wait())).await?;
            self.context.waited.add(kind, admitted - self.now);
            self.emit(EventKind::Queued {
                waited: admitted - self.now,
            });
            self.now = admitted;
            self.queued = true;
        }
        Ok(())
    }
}
