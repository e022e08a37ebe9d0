//! Starts a call when its future is first polled, and finishes it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use http::Request;
use http::request::Parts;
use pin_project::pin_project;

use super::attempt::{WatchedParts, note_unmarked_call};
use super::inner::Next;
use super::join::{Offer, Position};
use crate::body::Replay;
use crate::call::{self, Call, CallResult, Outgoing, OwnedCall, Shared, Watch};
use crate::dependency::ServiceId;
use crate::telemetry::Observer;

/// The outermost part of a layer's public service.
#[derive(Clone)]
pub(crate) struct Scope<S> {
    pub(crate) inner: S,
    /// `None` if nothing was set, which spares each clone a reference count.
    shared: Option<Arc<Shared>>,
    service: ServiceId,
    /// `None` if the layer cannot share a call, as when it has its own classifiers.
    position: Option<Position>,
    /// `poll_ready` accepted an offer, so the next request shares the current call.
    joined: bool,
}

impl<S> Scope<S> {
    pub(crate) fn new(inner: S, shared: Option<&Shared>, position: Option<Position>) -> Self {
        let is_set = |own: &&Shared| !own.has_default_rules() || own.observer.hook().is_some();
        Self {
            inner,
            shared: shared.filter(is_set).cloned().map(Arc::new),
            service: ServiceId::next(),
            position,
            joined: false,
        }
    }

    /// Accepts any offer that a layer above is making to the public service `Public`.
    #[inline(always)]
    pub(crate) fn poll_ready<Public: 'static>(&mut self) {
        self.joined = self.position.is_some_and(Offer::accept::<Public>);
    }

    /// `wrap` makes the public future. Doing that in each branch spares a copy.
    #[inline(always)]
    pub(crate) fn call<A, B, F>(
        &mut self,
        request: Request<A>,
        into_replay: impl FnOnce(A) -> Replay<B>,
        wrap: impl FnOnce(ScopeFuture<S::Future, S::Body>) -> F,
    ) -> F
    where
        S: Next<B, Future: Send> + Send + 'static,
        B: Send + 'static,
    {
        if !std::mem::take(&mut self.joined) {
            let future = self.start(Outgoing::new(request, into_replay));
            return wrap(ScopeFuture::Outermost(future));
        }
        let request = Outgoing::take_over(request, into_replay);
        let has_hook = self.shared.is_some() || call::with(|call| call.observer.hook().is_some());
        let mut observer = has_hook.then(|| own_observer(self.shared.as_deref()));
        swap_observer(&mut observer);
        let future = self.inner.call(request);
        swap_observer(&mut observer);
        wrap(ScopeFuture::Joined(future, observer))
    }

    /// Boxes a future that starts a new call when it is first polled.
    #[inline(never)]
    fn start<B>(&self, request: Outgoing<B>) -> BoxFuture<'static, CallResult<S::Body>>
    where
        S: Next<B, Future: Send> + Send + 'static,
        B: Send + 'static,
    {
        let place = Box::new_uninit();
        let mut this = self.clone();
        let future = async move {
            let call = begin(this.shared.as_deref(), this.service, &request.head);
            send(call, request, &mut this.inner).await
        };
        Box::into_pin(Box::write(place, future) as Box<_>)
    }
}

#[cold]
fn own_observer(shared: Option<&Shared>) -> Box<Observer> {
    Box::new(shared.map(|own| own.observer.clone()).unwrap_or_default())
}

/// Swaps this layer's observer into or out of a shared call, so that a hook gets only its own
/// layer's events.
#[inline(always)]
fn swap_observer(observer: &mut Option<Box<Observer>>) {
    if let Some(observer) = observer {
        // `with` can panic, and the unwind path would make callers copy their future.
        call::try_with(|call| call.map(|call| std::mem::swap(&mut call.observer, observer)));
    }
}

#[pin_project(project = ScopeProjection)]
pub(crate) enum ScopeFuture<F, R> {
    Outermost(BoxFuture<'static, CallResult<R>>),
    Joined(#[pin] F, Option<Box<Observer>>),
}

impl<F: Future<Output = CallResult<R>>, R> Future for ScopeFuture<F, R> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let (future, observer) = match self.project() {
            ScopeProjection::Outermost(future) => return future.as_mut().poll(cx),
            ScopeProjection::Joined(future, observer) => (future, observer),
        };
        swap_observer(observer);
        let polled = future.poll(cx);
        swap_observer(observer);
        let mut response = ready!(polled)?;
        let state = response.body_mut().state_mut();
        call::try_with(|call| call.map(|call| std::mem::swap(&mut call.body_state, state)));
        Poll::Ready(Ok(response))
    }
}

/// Starts a call for a request. It inherits from the current call, if there is one.
#[inline(always)]
pub(crate) fn begin(shared: Option<&Shared>, service: ServiceId, head: &Parts) -> OwnedCall {
    let mut call = OwnedCall::new(
        #[inline(always)]
        || Call::new(shared, service, head),
    );
    call.get().inherit(head);
    call
}

/// Hands the request to `service` inside its call.
#[inline(always)]
pub(crate) fn send<B, S: Next<B>>(
    mut call: OwnedCall,
    mut request: Outgoing<B>,
    service: &mut S,
) -> CallFuture<S::Future> {
    let watched_above = WatchedParts::take_from(&mut request.head).map(Box::new);
    match watched_above {
        Some(_) => call.get().watch = Watch::Everything,
        None => note_unmarked_call(&mut request.head),
    }
    CallFuture {
        future: {
            let _entered = call.enter();
            service.call(request)
        },
        call,
        _watched_above: watched_above,
    }
}

/// Polls a service's future inside its call, and adds the report to the result.
#[pin_project]
pub(crate) struct CallFuture<F> {
    #[pin]
    future: F,
    call: OwnedCall,
    _watched_above: Option<Box<WatchedParts>>,
}

impl<F> CallFuture<F> {
    pub(crate) fn was_sent(self: Pin<&mut Self>) -> bool {
        self.project().call.get().was_sent
    }
}

impl<F: Future<Output = CallResult<R>>, R> Future for CallFuture<F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let entered = this.call.enter();
        let mut polled = this.future.poll(cx);
        drop(entered);
        let call = this.call.get();
        call.enforces.announce();
        let Poll::Ready(result) = &mut polled else {
            return Poll::Pending;
        };
        call.hand_up();
        call.finish(result);
        polled
    }
}
