//! What layers tell each other about one call, across any layer in between.

use std::cell::Cell;
use std::future::poll_fn;
use std::num::NonZeroU64;
use std::pin::pin;
use std::time::Duration;

/// State that a nested call copies from the call above it. `waited` and `failure_scope` are copied
/// back when the nested call ends.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Context {
    /// There is a retry layer above.
    pub(crate) retried: bool,
    /// An earlier attempt has failed.
    pub(crate) is_retry: bool,
    /// The call has another service or a fallback response to go to.
    pub(crate) has_alternative: bool,
    /// The deadline comes from a layer's settings, not from the request.
    pub(crate) deadline_is_policy: bool,
    /// The memory address of the circuit that admitted this attempt as a probe, or 0.
    pub(crate) probing: usize,
    pub(crate) waited: Waited,
    /// What the breaker knows of the last attempt's failure.
    pub(crate) failure_scope: FailureScope,
    /// A layer above has declared this very request repeatable.
    pub(crate) repeatable_above: bool,
    /// Identifies the credential that a token layer above has added. It stays the same when the
    /// token is renewed.
    pub(crate) credential: Option<NonZeroU64>,
    /// The id of the token layer, if its token source is making this call.
    pub(crate) fetching_for: Option<NonZeroU64>,
}

impl Context {
    /// The key of a rate or concurrency limit's queue. A token source gets a separate queue, or it
    /// would wait behind the calls that are waiting for its token.
    #[inline]
    pub(crate) fn queue_key(&self, key: u64) -> u64 {
        key ^ self.fetching_for.map_or(0, NonZeroU64::get)
    }
}

/// The milliseconds that the call has spent in each kind of queue, over all its attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Waited([u32; 3]);

#[derive(Clone, Copy, Debug)]
pub(crate) enum WaitKind {
    Circuit,
    Rate,
    Concurrency,
}

impl Waited {
    pub(crate) fn get(self, kind: WaitKind) -> Duration {
        Duration::from_millis(self.0[kind as usize].into())
    }

    pub(crate) fn add(&mut self, kind: WaitKind, time: Duration) {
        let millis = u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
        self.0[kind as usize] = self.0[kind as usize].saturating_add(millis);
    }
}

/// How widely the circuit breaker has seen failures like the last attempt's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FailureScope {
    #[default]
    Call,
    /// Its route keeps failing while others work.
    Route,
    /// It is part of an outage that opened the circuit.
    Outage,
    /// It opened the circuit or was a probe, and its batch is waiting, so the call is not given up.
    HeldBatch,
    /// That outage has gone on for so long that a retry would be refused.
    LongOutage,
}

/// Flags that tell a layer what its inner future is waiting for. The code below sets them in a
/// thread-local during a poll, so they also cross other crates' layers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reached(u8);

thread_local! {
    static REACHED: Cell<u8> = const { Cell::new(0) };
}

impl Reached {
    /// A layer that has time limits of its own.
    pub(crate) const LIMITS: Self = Self(1);
    /// A wait that comes before a request is sent.
    pub(crate) const QUEUE: Self = Self(2);
    /// A request that has been handed to a client.
    pub(crate) const CLIENT: Self = Self(4);
    /// A call that inherited the deadline of the one that polled it.
    pub(crate) const DEADLINE: Self = Self(8);
    /// A wait for an access token. The attempt's timeouts start again after it, since the upstream
    /// did not cause it.
    pub(crate) const TOKEN: Self = Self(16);
    /// A wait for the quota of a pool's members, during which a concurrency limit above frees its
    /// slot.
    pub(crate) const QUOTA: Self = Self(32);

    #[inline]
    pub(crate) fn announce(self) {
        REACHED.replace(REACHED.get() | self.0);
    }

    /// Announces these flags in each poll that leaves `wait` pending.
    pub(crate) async fn during<T>(self, wait: impl Future<Output = T>) -> T {
        let mut wait = pin!(wait);
        poll_fn(|cx| {
            let polled = wait.as_mut().poll(cx);
            if polled.is_pending() {
                self.announce();
            }
            polled
        })
        .await
    }

    /// Clears the flags before a poll, and returns the old ones for [`since`](Self::since).
    #[inline(always)]
    pub(crate) fn listen() -> Self {
        Self(REACHED.replace(0))
    }

    /// What has been announced since [`listen`](Self::listen) returned `earlier`.
    #[inline(always)]
    pub(crate) fn since(Self(earlier): Self) -> Self {
        let reached = REACHED.get();
        // `DEADLINE` is not passed further up: only the nearest call is known to share it.
        REACHED.replace(earlier | reached & !Self::DEADLINE.0);
        Self(reached)
    }

    #[inline]
    pub(crate) fn add(&mut self, other: Self) {
        self.0 |= other.0;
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
