//! The queue for one of a server's quotas, which calls bypass until the server speaks of it.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::advertised::Quota;
use super::pacer::{Answer, Pacer};
use crate::pipeline::Call;
use crate::state::{Line, Meter};

/// No call has been answered yet.
const NEW: u8 = 0;
/// Calls are being accepted, and there is no pacer.
const OPEN: u8 = 1;
const PACED: u8 = 2;

/// Boxed, since most lanes never have one.
type Slot = Option<Box<Pacer>>;

impl Meter for Slot {
    type Cost = ();

    fn take(&mut self, now: Instant, _: &()) -> Result<(), Duration> {
        self.as_mut().map_or(Ok(()), |pacer| pacer.take(now))
    }

    fn forecast(&self, now: Instant, _: &(), ahead: usize) -> Duration {
        let forecast = |pacer: &Pacer| {
            pacer
                .closed_for(now)
                .unwrap_or_else(|| pacer.forecast(now, ahead))
        };
        self.as_deref().map_or(Duration::ZERO, forecast)
    }

    fn is_closed(&self, now: Instant) -> bool {
        self.as_ref()
            .is_some_and(|pacer| pacer.closed_for(now).is_some())
    }
}

pub(super) struct Lane {
    opened: Instant,
    sent: AtomicU64,
    /// Written only under the line's lock.
    state: AtomicU8,
    line: Line<Slot>,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            opened: Instant::now(),
            sent: AtomicU64::new(0),
            state: AtomicU8::new(NEW),
            line: Line::new(None),
        }
    }
}

impl Lane {
    /// Whether an accepted call that advertises nothing has nothing to teach.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.state.load(Ordering::Relaxed) == OPEN
    }

    pub(super) fn line_if_paced(&self) -> Option<&Line<Slot>> {
        (self.state.load(Ordering::Relaxed) == PACED).then_some(&self.line)
    }

    /// Whether a call that passed this lane at `admitted`, and then waited elsewhere, may go.
    pub(super) fn still_admits(&self, admitted: Instant, now: Instant) -> bool {
        let confirm = |slot: &mut Slot| {
            slot.as_mut()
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
            .read(|slot| slot.as_ref().is_none_or(|pacer| pacer.is_idle(now)))
    }

    /// Makes a pacer if there is none, and keeps it only while it has something to remember.
    fn with_pacer<R>(&self, change: impl FnOnce(&mut Pacer, Instant) -> R) -> R {
        self.line.update(|slot| {
            let now = Instant::now();
            let result = change(
                slot.get_or_insert_with(|| {
                    Box::new(Pacer::new(self.opened, self.is_open().then_some(now)))
                }),
                now,
            );
            slot.take_if(|pacer| pacer.is_idle(now));
            self.state
                .store(if slot.is_some() { PACED } else { OPEN }, Ordering::Relaxed);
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
        if !throttled && quotas.is_empty() && self.lane.is_open() {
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
