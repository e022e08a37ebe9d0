//! Lets a layer find out that the service directly below it is another of this crate's.
//!
//! Nothing can change the request or the response between such layers, so they share one `Call`,
//! with one reading of the clock, one timer and one verdict. Stable Rust has no specialisation to
//! detect this from the types. So the upper layer puts an [`Offer`] in a thread-local while it
//! calls `poll_ready`, and the lower layer accepts it there.

use std::any::TypeId;
use std::cell::Cell;

/// A layer's place in the documented order, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Position {
    Deadline,
    Key,
    Fallback,
    Retry,
    Hedge,
    /// Layers that admit an attempt, which may come in any order.
    Gate,
    AttemptTimeout,
}

/// An offer to a service of one type to share the call of a layer in one position.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    to: fn() -> TypeId,
    from: Position,
}

thread_local! {
    static OFFER: Cell<Option<Offer>> = const { Cell::new(None) };
    static ACCEPTED: Cell<bool> = const { Cell::new(false) };
}

impl Offer {
    pub(super) fn to<S: 'static>(from: Position) -> Self {
        Self {
            to: TypeId::of::<S>,
            from,
        }
    }

    /// Runs `poll_ready` with the offer set. Returns its result, and whether the offer was
    /// accepted.
    #[inline(always)]
    pub(super) fn make<T>(offer: Option<Self>, poll_ready: impl FnOnce() -> T) -> (T, bool) {
        OFFER.replace(offer);
        let _withdraw = Withdraw;
        (poll_ready(), ACCEPTED.take())
    }

    /// Accepts an offer to `S` from a layer that the documented order puts above `position`.
    #[inline(always)]
    pub(super) fn accept<S: 'static>(position: Position) -> bool {
        let accepted = OFFER.get().is_some_and(|Self { to, from }| {
            let both_gates = (from, position) == (Position::Gate, Position::Gate);
            to() == TypeId::of::<S>() && (from < position || both_gates)
        });
        ACCEPTED.replace(accepted);
        accepted
    }
}

struct Withdraw;

impl Drop for Withdraw {
    #[inline(always)]
    fn drop(&mut self) {
        OFFER.replace(None);
    }
}
