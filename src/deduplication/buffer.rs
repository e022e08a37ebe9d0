//! The memory that the bodies of requests in progress may take together.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// An eighth of a budget is kept for buffers up to this size, so that large ones cannot starve them.
pub(super) const SMALL: usize = 16 << 10;
/// The bytes that one permit stands for, since a semaphore hands out at most `u32::MAX` at once.
const UNIT: usize = 64;
/// Limits the wait for memory. Half-filled buffers could otherwise hold the whole budget and
/// deadlock.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// A limit on the bytes that many buffers hold together.
#[derive(Clone)]
pub(super) struct Budget {
    common: Arc<Semaphore>,
    only_small: Arc<Semaphore>,
}

/// The budget stayed used up for [`MAX_WAIT`].
pub(super) struct BudgetExhausted;

/// A share of a budget, given back when this is dropped.
pub(super) type Reservation = SmallVec<[OwnedSemaphorePermit; 2]>;

impl Budget {
    /// A budget of `bytes`, or more if a body of `largest` bytes would not fit even alone.
    pub(super) fn new(bytes: usize, largest: usize) -> Self {
        // A streamed answer is held twice until its caller has read it, and has a head too.
        let one_body = largest.saturating_add(SMALL).saturating_mul(2);
        let semaphore = |bytes: usize| Arc::new(Semaphore::new(bytes / UNIT));
        Self {
            common: semaphore((bytes - bytes / 8).max(one_body)),
            only_small: semaphore(bytes / 8),
        }
    }

    /// Reserves `bytes` for a buffer whose whole size is `size`, waiting if need be.
    async fn acquire(
        &self,
        bytes: usize,
        size: usize,
    ) -> Result<OwnedSemaphorePermit, BudgetExhausted> {
        let permits = u32::try_from(bytes.div_ceil(UNIT)).map_err(|_| BudgetExhausted)?;
        let at_once =
            |semaphore: &Arc<Semaphore>| Arc::clone(semaphore).try_acquire_many_owned(permits).ok();
        let reserved = || {
            (size <= SMALL)
                .then_some(&self.only_small)
                .and_then(at_once)
        };
        if let Some(permit) = at_once(&self.common).or_else(reserved) {
            return Ok(permit);
        }
        let permit = Arc::clone(&self.common).acquire_many_owned(permits);
        let permit = timeout(MAX_WAIT, permit).await;
        permit.ok().and_then(Result::ok).ok_or(BudgetExhausted)
    }
}

/// Bytes whose allocation counts against a budget. Chunks are copied in, since a small one can keep
/// a much larger read buffer alive.
pub(super) struct Buffer<'a> {
    budget: &'a Budget,
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl<'a> Buffer<'a> {
    pub(super) fn new(budget: &'a Budget) -> Self {
        Self {
            budget,
            bytes: Vec::new(),
            reservation: Reservation::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Grows the buffer and its reservation to `capacity` bytes.
    pub(super) async fn grow_to(&mut self, capacity: usize) -> Result<(), BudgetExhausted> {
        let held = self.bytes.capacity();
        if capacity <= held {
            return Ok(());
        }
        if held <= SMALL {
            // Replaced whole, so that a buffer that grows large returns its permits to `only_small`.
            self.reservation = smallvec![self.budget.acquire(capacity, capacity).await?];
        } else {
            let more = self.budget.acquire(capacity - held, capacity).await?;
            self.reservation.push(more);
        }
        self.bytes.reserve_exact(capacity - self.len());
        Ok(())
    }

    /// Appends `chunk`. The capacity doubles when it runs out, up to `most`.
    pub(super) async fn push(&mut self, chunk: &[u8], most: usize) -> Result<(), BudgetExhausted> {
        let needed = self.len() + chunk.len();
        if needed > self.bytes.capacity() {
            let doubled = most.min(2 * self.bytes.capacity());
            self.grow_to(needed.max(doubled)).await?;
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// Reserves `bytes` for data outside this buffer, such as a frame queued for the caller.
    pub(super) async fn reserve_extra(
        &self,
        bytes: usize,
    ) -> Result<OwnedSemaphorePermit, BudgetExhausted> {
        self.budget.acquire(bytes, self.len()).await
    }

    pub(super) fn into_parts(self) -> (Vec<u8>, Reservation) {
        (self.bytes, self.reservation)
    }
}

/// The same bytes, which keep `reservation` until the last slice of them is dropped.
pub(super) fn counted(bytes: Bytes, reservation: impl Send + 'static) -> Bytes {
    struct Counted<R> {
        bytes: Bytes,
        _reservation: R,
    }

    impl<R> AsRef<[u8]> for Counted<R> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Counted {
        bytes,
        _reservation: reservation,
    })
}
