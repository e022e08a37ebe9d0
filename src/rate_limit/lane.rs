//! The queue for one of a server's quotas, which calls bypass until the server speaks of it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::advertised::Quota;
use super::pacer::{Answer, Pacer};
use crate::pipeline::Call;
use crate::state::{Line, Meter};

/// No call has been answered yet.
const NEW: u64 = 0;
/// Calls are being accepted, and there is no pacer.
const OPEN: u64 = 1;
const PACED: u64 = 2;

#[derive(Default)]
pub(super) struct Slot {
    /// Boxed, since most lanes never have one.
    pacer: Option<Box<Pacer>>,
    answered: bool,
}

impl Meter for Slot {
    type Cost = ();

    fn take(&mut self, now: Instant, _: &()) -> Result<(), Duration> {
        self.pacer.as_mut().map_or(Ok(()), |pacer| pacer.take(now))
    }

    fn forecast(&self, now: Instant, _: &(), ahead: usize) -> Duration {
        let forecast = |pacer: &Pacer| {
            pacer
                .closed_for(now)
                .unwrap_or_else(|| pacer.forecast(now, ahead))
        };
        self.pacer.as_deref().map_or(Duration::ZERO, forecast)
    }

    fn is_closed(&self, now: Instant) -> bool {
        self.pacer
            .as_ref()
            .is_some_and(|pacer| pacer.closed_for(now).is_some())
    }

    fn summary(&self) -> u64 {
        match self.pacer {
            Some(_) => PACED,
            None if self.answered => OPEN,
            None => NEW,
        }
    }
}

pub(super) struct Lane {
    opened: Instant,
    sent: AtomicU64,
    line: Line<Slot>,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            opened: Instant::now(),
            sent: AtomicU64::new(0),
            line: Line::new(Slot::default()),
        }
    }
}

impl Lane {
    /// Whether an accepted call that advertises nothing has nothing to teach.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.line.summary() == OPEN
    }

    /// Notes an accepted call that advertises nothing. False if a pacer needs to hear of it.
    fn open_unless_paced(&self) -> bool {
        self.is_open()
            || self.line.update(|slot| {
                slot.answered |= slot.pacer.is_none();
                slot.pacer.is_none()
            })
    }

    pub(super) fn line_if_paced(&self) -> Option<&Line<Slot>> {
        (self.line.summary() == PACED).then_some(&self.line)
    }

    /// Whether a call that passed this lane at `admitted`, and then waited elsewhere, may go.
    pub(super) fn still_admits(&self, admitted: Instant, now: Instant) -> bool {
        let confirm = |slot: &mut Slot| {
            slot.pacer
                .as_mut()
                .is_none_or(|pacer| pacer.confirm(admitted, now))
        };
        self.line_if_paced().is_none_or(|line| line.update(confirm))
    }

    /// Counts an attempt that is about to be sent.
    #[inline]
    pub(super) fn ticket(&self, retries: u32) -> Ticket<'_> {
        Ticket {
            lane: self,
            sequence: self.sent.fetch_add(1, Ordering::Relaxed),
            retries,
        }
    }

    pub(super) fn pause(&self, delay: Duration) {
        self.with_pacer(|pacer, now| pacer.pause(now, delay));
    }

    pub(super) fn is_at_rest(&self, now: Instant) -> bool {
        self.line
            .read(|slot| slot.pacer.as_ref().is_none_or(|pacer| pacer.is_idle(now)))
    }

    /// Makes a pacer if there is none, and keeps it only while it has something to remember.
    fn with_pacer<R>(&self, change: impl FnOnce(&mut Pacer, Instant) -> R) -> R {
        self.line.update(|slot| {
            let now = Instant::now();
            let result = change(
                slot.pacer.get_or_insert_with(|| {
                    Box::new(Pacer::new(self.opened, self.is_open().then_some(now)))
                }),
                now,
            );
            slot.pacer.take_if(|pacer| pacer.is_idle(now));
            slot.answered = true;
            result
        })
    }
}

/// An attempt's place in the order in which its lane's attempts were sent.
#[derive(Clone, Copy)]
pub(super) struct Ticket<'a> {
    lane: &'a Lane,
    sequence: u64,
    retries: u32,
}

impl Ticket<'_> {
    pub(super) fn moved_to(self, lane: &Lane) -> Ticket<'_> {
        if std::ptr::eq(self.lane, lane) {
            Ticket {
                lane,
                sequence: self.sequence,
                retries: self.retries,
            }
        } else {
            lane.ticket(self.retries)
        }
    }

    /// Records the answer, and returns whether the server has lately accepted calls.
    pub(super) fn settle(
        self,
        call: &Call<'_>,
        throttled: bool,
        delay: Option<Duration>,
        quotas: &[Quota],
    ) -> bool {
        if !throttled && quotas.is_empty() && self.lane.open_unless_paced() {
            return true;
        }
        self.lane.with_pacer(|pacer, now| {
            let Self {
                lane,
                sequence,
                retries,
            } = self;
            let sent_since = lane.sent.load(Ordering::Relaxed) - sequence - 1;
            pacer.record(
                now,
                &Answer {
                    sequence,
                    sent_since,
                    sent_at: call.now,
                    retries,
                    throttled,
                    delay,
                    quotas,
                },
            );
            pacer.is_making_progress(now)
        })
    }
}
