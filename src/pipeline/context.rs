//! What separate layers tell each other about one call.
//!
//! It travels in thread-locals that are set around each poll, so it costs no allocation and crosses
//! any layer in between. Where it is missing, as on a spawned task, each layer acts on its own.

use std::cell::Cell;
use std::time::Duration;

/// Flows down to the layers below, and back up when they finish.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Context {
    /// A retry layer is in charge of the call.
    pub(crate) retried: bool,
    /// An earlier attempt has failed.
    pub(crate) is_retry: bool,
    /// The call has another service or a fallback response to go to.
    pub(crate) has_alternative: bool,
    /// The deadline is one that a layer sets for every call, and not this caller's own.
    pub(crate) deadline_is_policy: bool,
    /// The address of the circuit whose probe this attempt is.
    pub(crate) probing: usize,
    pub(crate) waited: Waited,
    /// What the breaker knows of the last attempt's failure.
    pub(crate) failure_scope: FailureScope,
}

/// The time that the call has spent in each kind of queue, over all its attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Waited([u32; 3]);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Queue {
    Circuit,
    Rate,
    Concurrency,
}

impl Waited {
    pub(crate) fn get(self, queue: Queue) -> Duration {
        Duration::from_millis(self.0[queue as usize].into())
    }

    pub(crate) fn add(&mut self, queue: Queue, time: Duration) {
        let millis = u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
        self.0[queue as usize] = self.0[queue as usize].saturating_add(millis);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FailureScope {
    #[default]
    Call,
    /// Its route keeps failing while others work.
    Route,
    /// It is part of an outage that opened the circuit.
    Outage,
    /// That outage has gone on for so long that calls are being refused at once.
    LongOutage,
}

/// What one poll of the inner future reached.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reached(u8);

impl Reached {
    /// A layer that has time limits of its own.
    pub(crate) const LIMITS: Self = Self(1);
    /// A wait that comes before a request is sent.
    pub(crate) const QUEUE: Self = Self(2);
    /// A request that has been handed to a client.
    pub(crate) const CLIENT: Self = Self(4);

    #[inline]
    pub(crate) fn announce(self) {
        REACHED.set(REACHED.get() | self.0);
    }

    #[inline]
    pub(crate) fn by<T>(poll: impl FnOnce() -> T) -> (T, Self) {
        let earlier = REACHED.replace(0);
        let polled = poll();
        let reached = REACHED.get();
        REACHED.set(earlier | reached);
        (polled, Self(reached))
    }

    #[inline]
    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline]
    pub(crate) fn is_only_queued(self) -> bool {
        self.has(Self::QUEUE) && !self.has(Self::CLIENT)
    }
}

thread_local! {
    static CURRENT: Cell<Option<Context>> = const { Cell::new(None) };
    static REACHED: Cell<u8> = const { Cell::new(0) };
}

impl Context {
    /// The context of the layer that is polling this one.
    #[inline]
    pub(super) fn inherited() -> Self {
        CURRENT.get().unwrap_or_default()
    }

    /// Tells the layer that is polling this one what has been learned below it.
    #[inline]
    pub(super) fn hand_up(self) {
        CURRENT.set(CURRENT.get().map(|above| Self {
            waited: self.waited,
            failure_scope: self.failure_scope,
            ..above
        }));
    }

    /// Makes this the context of the layers that `poll` reaches.
    #[inline]
    pub(super) fn scope<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        let _restore = Restore(CURRENT.replace(Some(*self)));
        let polled = poll();
        *self = CURRENT.get().unwrap_or(*self);
        polled
    }
}

struct Restore(Option<Context>);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// Awaits `wait`, and tells the layers above at each poll that the request has not been sent.
pub(crate) async fn queued<F: Future>(wait: F) -> F::Output {
    let mut wait = std::pin::pin!(wait);
    std::future::poll_fn(|cx| {
        let polled = wait.as_mut().poll(cx);
        if polled.is_pending() {
            Reached::QUEUE.announce();
        }
        polled
    })
    .await
}
