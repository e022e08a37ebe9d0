//! A consumer is whoever a server counts calls against: one credential at one dependency.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::advertised::Quota;
use super::pacer::{Answer, Assessment, Contradiction, Pacer, Reply};
use super::partition::{Partition, ServerDelay};
use super::scope::{Route, Scope};
use crate::call::Call;
#[cfg(feature = "redis")]
use crate::fleet::Name;
use crate::state::{Evictable, Summarize, Summarized};

pub(super) struct Consumer {
    opened: Instant,
    /// Numbers the attempts that go through no partition.
    sent: AtomicU64,
    accepted: AtomicBool,
    /// Boxed, since most consumers never have a partition.
    scope: Summarized<Option<Box<Scope>>>,
    /// In the consumer that stands for a whole dependency: how many new credentials in a row have
    /// been refused.
    pub(super) new_credentials_refused: AtomicU32,
    /// Kept because the request is gone by the time that its answer asks for a pause.
    #[cfg(feature = "redis")]
    pub(super) name_in_fleet: std::sync::OnceLock<Name>,
}

impl Summarize for Option<Box<Scope>> {
    fn summary(&self) -> u64 {
        self.is_some().into()
    }
}

/// An attempt's place in the order in which its partition's or its consumer's attempts were sent.
pub(super) struct Ticket {
    pub(super) partition: Option<Arc<Partition>>,
    sequence: u64,
    pub(super) retries: u32,
}

/// What a response says about the quota.
pub(super) struct Feedback<'a> {
    pub(super) reply: Reply,
    pub(super) is_retry: bool,
    pub(super) delay: Option<Duration>,
    pub(super) quotas: &'a [Quota],
    /// The name that GitHub gave the quota.
    pub(super) resource: Option<&'a [u8]>,
}

impl Consumer {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            opened: now,
            sent: AtomicU64::new(0),
            accepted: AtomicBool::new(false),
            scope: Summarized::new(None),
            new_credentials_refused: AtomicU32::new(0),
            #[cfg(feature = "redis")]
            name_in_fleet: std::sync::OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn has_partitions(&self) -> bool {
        self.scope.summary() != 0
    }

    #[inline]
    pub(super) fn has_been_accepted(&self) -> bool {
        self.accepted.load(Relaxed)
    }

    pub(super) fn is_unused(&self) -> bool {
        self.sent.load(Relaxed) <= 1
    }

    #[inline]
    pub(super) fn partition(&self, call: &Call) -> Option<Arc<Partition>> {
        if !self.has_partitions() {
            return None;
        }
        let scope = self.scope.lock();
        let scope = scope.as_ref()?;
        scope.partition_of(call).cloned()
    }

    /// Whether the quota that a call waits for may be other ids' alone.
    pub(super) fn may_be_counted_apart(&self, call: &Call) -> bool {
        (self.scope.lock().as_ref()).is_none_or(|scope| scope.may_be_counted_apart(call))
    }

    /// Which of GitHub's resources a call counts against, where that is not the main one.
    #[cfg(feature = "redis")]
    pub(super) fn resource(&self, call: &Call) -> Option<usize> {
        let scope = self.has_partitions().then(|| self.scope.lock())?;
        scope.as_ref()?.route(call).resource()
    }

    /// Numbers an attempt that is about to be sent.
    #[inline]
    pub(super) fn ticket(&self, call: &Call, retries: u32) -> Ticket {
        let partition = self.partition(call);
        let sequence = match &partition {
            Some(partition) => partition.next_sequence(),
            None => self.sent.fetch_add(1, Relaxed),
        };
        Ticket {
            partition,
            sequence,
            retries,
        }
    }

    pub(super) fn settle(
        &self,
        call: &Call,
        ticket: Ticket,
        feedback: &Feedback<'_>,
    ) -> Assessment {
        let now = Instant::now();
        let accepted = feedback.reply == Reply::Accepted;
        let mut slot = self.scope.lock();
        let scope = slot.get_or_insert_default();
        let partition = scope.assign(call, ticket.sequence, feedback, now, &|| {
            self.new_partition()
        });
        let assessment = partition.map_or_else(Assessment::default, |partition| {
            let numbered_here = ticket
                .partition
                .as_ref()
                .map_or(ticket.sequence < partition.first, |own| {
                    Arc::ptr_eq(own, &partition)
                });
            record(&partition, ticket, numbered_here, call.now, now, feedback)
        });
        match assessment.contradiction {
            Some(Contradiction::NotEnforced) => scope.free_routes_never_refused(),
            Some(Contradiction::NotShared) => scope.narrow(call, &|| self.new_partition()),
            None if !feedback.quotas.is_empty() => scope.join_if_spent_by_another(call),
            None => {}
        }
        slot.take_if(|scope| scope.forget_idle(now));
        self.accepted.fetch_or(accepted, Relaxed);
        assessment
    }

    /// Obeys a delay that is known to be for one of GitHub's resources, or else for every route.
    pub(super) fn pause(&self, route: Option<Route>, delay: ServerDelay) {
        let mut slot = self.scope.lock();
        for partition in slot
            .get_or_insert_default()
            .widen(route, &|| self.new_partition())
        {
            partition.pause(delay);
        }
    }

    fn new_partition(&self) -> Arc<Partition> {
        Partition::new(
            Pacer::new(self.opened, self.has_been_accepted()),
            self.sent.load(Relaxed),
        )
    }
}

fn record(
    partition: &Partition,
    ticket: Ticket,
    numbered_here: bool,
    sent: Instant,
    now: Instant,
    feedback: &Feedback<'_>,
) -> Assessment {
    partition.queue.update(|pacer| {
        // An attempt with no place in this partition's order would pass for part of a run of refusals.
        if !numbered_here && feedback.quotas.is_empty() {
            return Assessment {
                throttled: feedback.reply == Reply::Throttled,
                ..pacer.assess(pacer.clock(now))
            };
        }
        let sequence = match numbered_here {
            true => ticket.sequence,
            false => partition.next_sequence(),
        };
        let delay = feedback.delay.filter(|delay| !delay.is_zero());
        let answer = Answer {
            reply: feedback.reply,
            sequence,
            sent_since: partition.sent_since(sequence),
            retries: ticket.retries,
            sent: pacer.clock(sent),
            answered: pacer.clock(now),
            delay: delay.map(|delay| delay.as_secs_f64()),
        };
        let assessment = pacer.record(&answer, feedback.quotas);
        if feedback.resource.is_some() {
            pacer.trust_quotas();
        }
        assessment
    })
}

impl Evictable for Consumer {
    fn is_at_rest(&self, now: Instant) -> bool {
        !self.has_partitions()
            || self
                .scope
                .lock()
                .as_mut()
                .is_none_or(|scope| scope.forget_idle(now))
    }
}
