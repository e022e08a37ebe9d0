//! A bounded queue in front of anything that admits calls, ordered by priority and then by arrival.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::answer_time::AnswerTime;
use super::refusal_burst::RefusalBurst;
use super::turns::ByPriority;
use super::waiters::{Standing, WaiterId, Waiters};
use crate::clock;
use crate::policy::Priority;

/// Decides when the call at the head of a [`WaitQueue`] may go.
pub(crate) trait Limiter {
    type Cost: ?Sized;

    /// Admits one call, or says when to ask again.
    fn take(&mut self, now: Instant, cost: &Self::Cost) -> Result<(), Duration>;

    /// How long a call would wait behind `ahead` others. Zero if that cannot be known. A call of
    /// higher priority has fewer ahead of it than have [joined](Self::joined).
    fn forecast(&self, now: Instant, cost: &Self::Cost, ahead: usize) -> Duration;

    /// Whether calls are to be refused, however long they are willing to wait.
    fn is_closed(&self, _now: Instant) -> bool {
        false
    }

    /// How long the limiter may need for a reply from a remote store, such as Redis. A call with no
    /// known wait is given that long, even if its `max_wait` is zero.
    fn time_to_decide(&self) -> Duration {
        Duration::ZERO
    }

    fn joined(&mut self, _now: Instant, _cost: &Self::Cost) {}

    fn left(&mut self, _cost: &Self::Cost) {}
}

/// How much queueing a layer allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct QueueLimits {
    pub(crate) max_queue: usize,
    pub(crate) max_wait: Duration,
    /// Whether a call is refused as soon as its turn is known to come too late.
    pub(crate) refuses_early: bool,
}

/// Why a [`WaitQueue`] turned a call away, and the wait that it would have had.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub(crate) queue_full: bool,
    pub(crate) wait: Duration,
}

/// A queue in front of a [`Limiter`]. Only the first waiter asks the limiter, and it pays as it
/// leaves. So a cancelled waiter has nothing to refund, and the work per waiter does not grow with
/// the queue.
#[derive(Debug)]
pub(crate) struct WaitQueue<M> {
    state: Mutex<State<M>>,
}

#[derive(Debug)]
struct State<M> {
    limiter: M,
    waiting: usize,
    by_priority: ByPriority<f64>,
    joined: u64,
    /// Made when the first call has to wait.
    waiters: Option<Arc<Waiters>>,
    /// When the queue was last empty, if it is not now.
    busy_since: Option<Instant>,
    /// Boxed, since most queues never have a call that waits.
    deadlines: Option<Box<Deadlines>>,
}

/// What decides how long a call with a deadline waits.
#[derive(Debug, Default)]
pub(crate) struct Deadlines {
    pub(crate) answer_time: AnswerTime,
    pub(crate) refusals: RefusalBurst,
}

impl<M: Limiter> State<M> {
    #[inline]
    fn try_pass(&mut self, cost: &M::Cost, now: Instant) -> bool {
        let is_next = self.waiting == 0 || self.waiters.as_deref().is_none_or(Waiters::is_empty);
        is_next && self.limiter.take(now, cost).is_ok()
    }

    /// Finds a place for a call, if need be by shedding one of lower priority. Each priority may
    /// have one place even in a full queue, so that it still gets its turns.
    fn make_room(&mut self, priority: Priority, max_queue: usize) -> bool {
        if self.waiting < max_queue {
            return true;
        }
        match (self.waiters.as_ref()).and_then(|waiters| waiters.shed_for(priority)) {
            Some(shed) => {
                self.count_out(shed);
                true
            }
            None => max_queue > 0 && self.by_priority[priority] == 0.0,
        }
    }

    fn count_out(&mut self, priority: Priority) {
        self.waiting -= 1;
        self.busy_since.take_if(|_| self.waiting == 0);
        self.by_priority[priority] -= 1.0;
    }
}

impl<M: Limiter> WaitQueue<M> {
    pub(crate) fn new(limiter: M) -> Self {
        Self {
            state: Mutex::new(State {
                limiter,
                waiting: 0,
                by_priority: ByPriority::default(),
                joined: 0,
                waiters: None,
                busy_since: None,
                deadlines: None,
            }),
        }
    }

    pub(crate) fn read<R>(&self, look: impl FnOnce(&M) -> R) -> R {
        look(&self.state.lock().limiter)
    }

    /// Changes the limiter, and wakes the first waiter to ask it again.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut M) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state.limiter);
        if let Some(waiters) = state.waiters.as_ref().filter(|_| state.waiting > 0) {
            waiters.wake_first();
        }
        result
    }

    pub(crate) fn deadlines<R>(&self, change: impl FnOnce(&mut Deadlines) -> R) -> R {
        change(self.state.lock().deadlines.get_or_insert_default())
    }

    /// How long it has had calls waiting without a break.
    pub(crate) fn busy_for(&self, now: Instant) -> Duration {
        (self.state.lock().busy_since).map_or(Duration::ZERO, |since| now - since)
    }

    /// Admits the call if it need not wait.
    #[inline]
    pub(crate) fn try_pass(&self, cost: &M::Cost, now: Instant) -> bool {
        self.state.lock().try_pass(cost, now)
    }

    /// Admits the call now (`None`), gives it a place to wait in, or refuses what cannot fit.
    #[inline]
    pub(crate) fn enter<'a>(
        &'a self,
        cost: &'a M::Cost,
        priority: Priority,
        now: Instant,
        deadline: Option<Instant>,
        limits: &QueueLimits,
    ) -> Result<Option<Place<'a, M>>, Refusal> {
        let mut state = self.state.lock();
        if state.try_pass(cost, now) {
            return Ok(None);
        }
        let limit = clock::after(now, limits.max_wait);
        let limit = clock::within(deadline, limit);
        let ahead = state.by_priority.ahead_of(priority) as usize;
        let wait = state.limiter.forecast(now, cost, ahead);
        let is_hopeless = wait > limit - now || state.limiter.is_closed(now);
        let too_long = limit <= now || (limits.refuses_early && is_hopeless);
        let time_to_decide = state.limiter.time_to_decide();
        let undecided = wait.is_zero() && !time_to_decide.is_zero();
        let may_queue = !too_long && state.make_room(priority, limits.max_queue);
        if !undecided && !may_queue {
            return Err(Refusal {
                queue_full: !too_long,
                wait,
            });
        }
        state.waiting += 1;
        state.busy_since.get_or_insert(now);
        state.by_priority[priority] += 1.0;
        state.joined += 1;
        state.limiter.joined(now, cost);
        let limit = if may_queue { limit } else { now };
        let give_up = limit.max(clock::after(now, time_to_decide));
        Ok(Some(Place {
            queue: self,
            waiters: state.waiters.get_or_insert_default().clone(),
            id: WaiterId {
                priority,
                number: state.joined,
            },
            had_turn: false,
            cost,
            limit: limits.refuses_early.then_some(limit),
            deadline,
            give_up: clock::within(deadline, give_up),
        }))
    }
}

/// A place in a [`WaitQueue`], given up on drop.
pub(crate) struct Place<'a, M: Limiter> {
    queue: &'a WaitQueue<M>,
    waiters: Arc<Waiters>,
    id: WaiterId,
    had_turn: bool,
    cost: &'a M::Cost,
    /// The call leaves once its turn is known to come after this.
    limit: Option<Instant>,
    /// When the wait ends: `limit`, extended if need be by [`Limiter::time_to_decide`].
    give_up: Instant,
    deadline: Option<Instant>,
}

/// Why a call that waits is not admitted now.
enum Denial {
    Until(Instant),
    TooLate,
    Shed,
}

impl<M: Limiter> Place<'_, M> {
    /// Waits for admission and returns its time.
    pub(crate) async fn wait(mut self) -> Result<Instant, Refusal> {
        let mut timer = pin!(sleep_until(self.give_up));
        let admitted = poll_fn(|cx| {
            loop {
                let now = Instant::now();
                let wake = match self.try_admit(now, cx.waker()) {
                    Ok(()) => return Poll::Ready(Ok(now)),
                    Err(Denial::Until(wake)) if now < self.give_up => wake.min(self.give_up),
                    Err(denial) => return Poll::Ready(Err(self.refusal(now, denial))),
                };
                if timer.deadline() != wake {
                    timer.as_mut().reset(wake);
                }
                ready!(timer.as_mut().poll(cx));
            }
        })
        .await;
        self.had_turn = admitted.is_ok();
        admitted
    }

    fn try_admit(&self, now: Instant, waker: &Waker) -> Result<(), Denial> {
        // Past its deadline the call cannot be sent, so it must not take tokens or a slot.
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            return Err(Denial::TooLate);
        }
        let limiter = &mut self.queue.state.lock().limiter;
        match self.waiters.register(self.id, waker, now) {
            Standing::First => {}
            Standing::Behind => return Err(Denial::Until(self.give_up)),
            Standing::Shed => return Err(Denial::Shed),
        }
        let Err(ask_again) = limiter.take(now, self.cost) else {
            return Ok(());
        };
        if let Some(limit) = self.limit
            && (limiter.forecast(now, self.cost, 0) > limit - now || limiter.is_closed(now))
        {
            return Err(Denial::TooLate);
        }
        // A wait of zero would spin.
        let wake = clock::after(now, ask_again.max(Duration::from_nanos(1)));
        self.waiters.expect_at(wake);
        Err(Denial::Until(wake))
    }

    fn refusal(&self, now: Instant, denial: Denial) -> Refusal {
        let state = self.queue.state.lock();
        let queue_full = matches!(denial, Denial::Shed);
        let ahead = if queue_full { state.waiting } else { 0 };
        Refusal {
            queue_full,
            wait: state.limiter.forecast(now, self.cost, ahead),
        }
    }
}

impl<M: Limiter> Drop for Place<'_, M> {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.limiter.left(self.cost);
        if self.waiters.remove(self.id, self.had_turn) {
            state.count_out(self.id.priority);
        }
    }
}
