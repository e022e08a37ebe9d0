use std::time::Duration;

use http::Response;
use http::request::Parts;
use tokio::time::Instant;

use super::key::HonouredKey;
use super::limits::Limits;
use super::outcome::Outcome;
use super::shared::Shared;
use super::timer::SpareTimers;
use crate::body::ResponseBody;
use crate::classify::Asked;
use crate::dependency::{Dependency, ServiceId};
use crate::error::{Error, Fault};
use crate::policy::Deadline;
use crate::report::{Key, Report, StopReason};
use crate::state::{Line, Meter, Patience, Refusal};
use crate::telemetry::{EventKind, Observer};
use crate::{clock, grpc};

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
    pub(crate) tally: Tally,
    pub(crate) stop: Option<StopReason>,
    #[cfg(feature = "tonic")]
    ends_in_tonic: bool,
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
            tally: Tally::default(),
            stop: None,
            #[cfg(feature = "tonic")]
            ends_in_tonic: grpc && crate::report::metadata::ends_in_tonic(&head.extensions),
        }
    }

    #[inline(always)]
    pub(crate) fn emit(&self, kind: EventKind) {
        self.observer.emit(&self.dependency, kind);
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
    ) -> Result<(), Refusal> {
        if let Some(place) = line.enter(cost, self.now, self.deadline, patience)? {
            let admitted = Box::pin(place.wait()).await?;
            self.emit(EventKind::Queued {
                waited: admitted - self.now,
            });
            self.now = admitted;
            self.queued = true;
        }
        Ok(())
    }

    /// Gives the outcome to the caller, with the report unless it is a first-try success.
    #[inline(always)]
    pub(super) fn finish<R>(
        &self,
        outcome: Outcome<R>,
    ) -> Result<Response<ResponseBody<R>>, Error> {
        if self.tally.attempts == 1
            && outcome.verdict.is_success()
            && outcome.result.is_ok()
            && self.stop.is_none()
        {
            return outcome.result.map(|mut response| {
                self.tag(response.body_mut());
                *response
            });
        }
        self.finish_with_report(outcome)
    }

    /// A body that breaks later is a failed call too, so it carries what its error must report.
    #[inline]
    fn tag<R>(&self, body: &mut ResponseBody<R>) {
        body.reporting(self.tally.attempts, self.key.clone());
    }

    #[cold]
    fn finish_with_report<R>(
        &self,
        outcome: Outcome<R>,
    ) -> Result<Response<ResponseBody<R>>, Error> {
        let below = outcome.report_from_below();
        let unretried = if outcome.verdict.is_success() {
            StopReason::Succeeded
        } else {
            StopReason::RetryDisabled
        };
        let report = Report {
            attempts: self.tally.attempts,
            stop: self
                .stop
                .or(below.map(|report| report.stop))
                .unwrap_or(unretried),
            processed: self.tally.processed,
            processed_earlier: self.tally.processed_before_last,
            key: self
                .key
                .as_ref()
                .map(Key::to_header)
                .or_else(|| below?.key.clone()),
        };
        match outcome.result {
            Ok(mut response) => {
                #[cfg(feature = "tonic")]
                if self.ends_in_tonic {
                    report.write_to(response.headers_mut());
                    // tonic would read a proxy's error page as messages, and say INTERNAL. Without
                    // the page it takes the code from the HTTP status, as gRPC specifies.
                    if !response.status().is_success() && !grpc::is_grpc(response.headers()) {
                        *response.body_mut() = ResponseBody::default();
                    }
                }
                response.extensions_mut().insert(report);
                self.tag(response.body_mut());
                Ok(*response)
            }
            Err(mut error) => {
                *error.report_mut() = report;
                Err(if self.asked.grpc {
                    error.for_grpc()
                } else {
                    error
                })
            }
        }
    }
}
