//! Starts a call when its future is first polled, and finishes it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Request;
use http::request::Parts;
use pin_project::pin_project;

use super::attempt::WatchedParts;
use super::inner::Next;
use super::join::{Offer, Position};
use crate::body::Replay;
use crate::call::{self, Call, CallResult, OwnedCall, Shared, Watch};
use crate::dependency::ServiceId;
use crate::telemetry::Observer;

/// The outermost part of a layer's public service.
#[derive(Clone)]
pub(crate) struct Scope<S> {
    pub(crate) inner: S,
    /// `None` if nothing was set, which spares each clone a reference count.
    shared: Option<Arc<Shared>>,
    service: ServiceId,
    /// `None` if the layer has rules of its own, and so needs a call of its own.
    position: Option<Position>,
    /// The next request belongs to the current call.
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

    /// Answers the offer of a layer above to the public service `Public`, if there is one.
    #[inline(always)]
    pub(crate) fn poll_ready<Public: 'static>(&mut self) {
        self.joined = self.position.is_some_and(Offer::accept::<Public>);
    }

    #[inline(always)]
    pub(crate) fn call<B>(&mut self, request: Request<Replay<B>>) -> ScopeFuture<S, B, S::Future>
    where
        S: Next<B>,
    {
        if !std::mem::take(&mut self.joined) {
            return ScopeFuture::Unstarted(Some((self.clone(), request)));
        }
        let has_hook = self.shared.is_some() || call::with(|call| call.observer.hook().is_some());
        let mut observer = has_hook.then(|| self.own_observer());
        swap_observer(&mut observer);
        let future = self.inner.call(request);
        swap_observer(&mut observer);
        ScopeFuture::Joined { future, observer }
    }

    #[cold]
    fn own_observer(&self) -> Box<Observer> {
        let own = self.shared.as_ref().map(|shared| shared.observer.clone());
        Box::new(own.unwrap_or_default())
    }
}

/// A hook hears the events of its own layer only, even in a shared call.
#[inline(always)]
fn swap_observer(observer: &mut Option<Box<Observer>>) {
    if let Some(observer) = observer {
        call::with(|call| std::mem::swap(&mut call.observer, observer));
    }
}

#[pin_project(project = ScopeProjection)]
pub(crate) enum ScopeFuture<S, B, F> {
    Unstarted(Option<(Scope<S>, Request<Replay<B>>)>),
    Started(#[pin] CallFuture<F>),
    Joined {
        #[pin]
        future: F,
        observer: Option<Box<Observer>>,
    },
}

impl<S, B, F> ScopeFuture<S, B, F>
where
    S: Next<B, Future = F>,
{
    #[inline(never)]
    fn start(mut self: Pin<&mut Self>) {
        if let ScopeProjection::Unstarted(unstarted) = self.as_mut().project()
            && let Some((mut scope, request)) = unstarted.take()
        {
            let call = NewCall::new(scope.shared.as_deref(), scope.service, request);
            self.set(Self::Started(call.inherit().send(&mut scope.inner)));
        }
    }
}

impl<S, B, F> Future for ScopeFuture<S, B, F>
where
    S: Next<B, Future = F>,
    F: Future<Output = CallResult<S::Body>>,
{
    type Output = F::Output;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        if let Self::Unstarted(_) = *self {
            self.as_mut().start();
        }
        let (future, observer) = match self.project() {
            ScopeProjection::Unstarted(_) => panic!("polled after a panic"),
            ScopeProjection::Started(started) => return started.poll(cx),
            ScopeProjection::Joined { future, observer } => (future, observer),
        };
        swap_observer(observer);
        let mut polled = future.poll(cx);
        swap_observer(observer);
        if let Poll::Ready(Ok(response)) = &mut polled {
            call::with(|call| call.body_state = response.body_mut().take_state());
        }
        polled
    }
}

/// A call whose request no layer has seen yet.
pub(crate) struct NewCall<B> {
    pub(crate) call: OwnedCall,
    pub(crate) head: Parts,
    body: Replay<B>,
}

impl<B> NewCall<B> {
    #[inline(always)]
    pub(crate) fn new(
        shared: Option<&Shared>,
        service: ServiceId,
        request: Request<Replay<B>>,
    ) -> Self {
        let (head, body) = request.into_parts();
        let call = OwnedCall::new(Call::new(shared, service, &head));
        Self { call, head, body }
    }

    /// Makes it part of the current call, if there is one.
    #[inline(always)]
    pub(crate) fn inherit(mut self) -> Self {
        self.call.get().inherit(&self.head);
        self
    }

    #[inline(always)]
    pub(crate) fn send<S: Next<B>>(self, service: &mut S) -> CallFuture<S::Future> {
        let (mut call, mut head) = (self.call, self.head);
        let watched_above = WatchedParts::take_from(&mut head).map(Box::new);
        if watched_above.is_some() {
            call.get().watch = Watch::Everything;
        }
        CallFuture {
            future: call.enter(|| service.call(Request::from_parts(head, self.body))),
            call,
            _watched_above: watched_above,
        }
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
        let mut polled = this.call.enter(|| this.future.poll(cx));
        let call = this.call.get();
        call.enforces.announce();
        if let Poll::Ready(result) = &mut polled {
            call.hand_up();
            call.finish(result);
        }
        polled
    }
}
