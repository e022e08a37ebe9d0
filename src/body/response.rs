use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, SizeHint};
use parking_lot::Mutex;
use pin_project::pin_project;
use tokio::time::Instant;

use super::boxed::Body;
use super::retyped::{Polled, poll_normalized};
use super::timer::BodyTimer;
use super::upload::Upload;
use crate::call::{Recycled, recycle_boxes_of};
use crate::error::{BoxError, Error, Fault, Phase};
use crate::grpc;
use crate::report::{Key, StopReason};

/// How a response body ended.
#[derive(Clone, Copy)]
pub(crate) enum BodyEnd<'a> {
    /// It was read to its end, or the caller dropped it, or it was a 206 that broke after some
    /// bytes.
    Done,
    GrpcTrailers(&'a HeaderMap),
    Broken(&'a Error),
}

/// Is told when a response body ends, to free a concurrency slot or record a result.
pub(crate) trait BodyWatcher: Send + Sync {
    /// Called exactly once, with the token given to [`ResponseBody::watch`].
    fn ended(&self, token: u64, end: BodyEnd<'_>);
}

/// Makes what takes the place of a broken body, from the number of bytes read and the error.
type Resume = Box<dyn FnOnce(u64, Error) -> Body + Send>;

struct Watch {
    watcher: Arc<dyn BodyWatcher>,
    token: u64,
    earlier: Option<Box<Watch>>,
}

#[derive(Default)]
struct Watches(Option<Watch>);

impl Watches {
    #[inline]
    fn end(&mut self, end: BodyEnd<'_>) {
        let mut next = self.0.take();
        while let Some(watch) = next {
            watch.watcher.ended(watch.token, end);
            next = watch.earlier.map(|earlier| *earlier);
        }
    }
}

impl Drop for Watches {
    #[inline]
    fn drop(&mut self) {
        self.end(BodyEnd::Done);
    }
}

/// The body of a response that came through a layer.
///
/// It yields the data of `B` unchanged, enforces the idle limit and the deadline, tells the circuit
/// breaker how the stream ended, and [resumes](crate::RetryLayer::resume_downloads) a download that
/// breaks. It is `Unpin`, `Send` and `Sync` whenever `B` is.
#[pin_project]
pub struct ResponseBody<B> {
    #[pin]
    source: Source<B>,
    /// Of layers that share a call, only the outermost has one.
    state: Recycled<BodyState>,
}

/// What the layers have to do while a response body is read.
#[derive(Default)]
pub(crate) struct BodyState {
    timer: BodyTimer,
    watches: Watches,
    grpc: bool,
    /// The trailers must still bring `grpc-status`. A body that ends without it is broken.
    awaits_status: bool,
    attempts: u32,
    key: Option<Key>,
    bytes_read: u64,
    is_range: bool,
    /// The mutex only makes the body `Sync`.
    resume: Option<Mutex<Resume>>,
}

impl BodyState {
    #[inline]
    pub(crate) fn new(
        grpc: bool,
        awaits_status: bool,
        idle: Option<Duration>,
        deadline: Option<Instant>,
        upload: Option<Upload>,
    ) -> Recycled<Self> {
        Recycled::vacant().fill(Self {
            timer: BodyTimer::new(idle, deadline, upload),
            grpc,
            awaits_status,
            ..Self::default()
        })
    }
}

recycle_boxes_of!(BodyState);

#[pin_project(project = SourceProjection)]
enum Source<B> {
    Original(#[pin] B),
    /// Partly read ahead, resumed, or supplied by a fallback.
    Boxed(Body),
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(crate) fn new(body: B, state: Recycled<BodyState>) -> Self {
        let source = Source::Original(body);
        Self { source, state }
    }

    pub(crate) fn boxed(body: Body, grpc: bool) -> Self {
        Self {
            source: Source::Boxed(body),
            state: match grpc {
                true => BodyState::new(true, false, None, None, None),
                false => Recycled::NONE,
            },
        }
    }

    #[inline]
    pub(crate) fn state_mut(&mut self) -> &mut Recycled<BodyState> {
        &mut self.state
    }

    /// Sets what the report of an error from this body says about the call.
    #[inline]
    pub(crate) fn reporting(&mut self, attempts: u32, key: Option<Key>) {
        if attempts > 1 || key.is_some() {
            let state = self.state.get_or_insert_default();
            (state.attempts, state.key) = (attempts, key);
        }
    }

    pub(super) fn is_grpc(&self) -> bool {
        self.state.get().is_some_and(|state| state.grpc)
    }

    #[inline]
    pub(crate) fn watch(&mut self, watcher: Arc<dyn BodyWatcher>, token: u64) {
        let watches = &mut self.state.get_or_insert_default().watches;
        watches.0 = Some(Watch {
            watcher,
            token,
            earlier: watches.0.take().map(Box::new),
        });
    }

    pub(crate) fn mark_as_range(&mut self) {
        if let Some(state) = self.state.get_mut() {
            state.is_range = true;
        }
    }

    pub(crate) fn resume_with(&mut self, resume: Resume) {
        self.state.get_or_insert_default().resume = Some(Mutex::new(resume));
    }

    /// Ends the body with `error`, or resumes it. Drops the source, which frees its connection.
    #[cold]
    fn fail(self: Pin<&mut Self>, error: Error, cx: &mut Context<'_>) -> Polled {
        let mut body = self.project();
        let mut state = body.state.take();
        let this = state.get_or_insert_default();
        let mut error = match error.fault() {
            Fault::BodyBroken if error.is_reset_by_our_upload() => {
                error.with_fault(Fault::UploadFailed)
            }
            Fault::BodyBroken if this.grpc && grpc::is_due(this.timer.deadline()) => {
                error.with_fault(Fault::timed_out(Phase::Deadline))
            }
            _ => error,
        };
        if error.phase() == Some(Phase::Deadline) {
            error.report_mut().stop = StopReason::Deadline;
        }
        let report = error.report_mut();
        report.attempts = report.attempts.max(this.attempts);
        report.key = this.key.as_ref().map(Key::to_header).or(report.key.take());
        body.source.set(Source::Boxed(Body::empty()));
        // A 206 that breaks after some bytes is not a failure. Otherwise one long download on a
        // poor link, resumed many times, would open the circuit for every call.
        this.watches
            .end(match this.is_range && this.bytes_read > 0 {
                true => BodyEnd::Done,
                false => BodyEnd::Broken(&error),
            });
        if let Some(resume) = this.resume.take() {
            let mut rest = resume.into_inner()(this.bytes_read, error);
            let polled = Pin::new(&mut rest).poll_frame(cx);
            body.source.set(Source::Boxed(rest));
            return polled;
        }
        Poll::Ready(Some(Err(if this.grpc { error.for_grpc() } else { error })))
    }
}

impl<B> http_body::Body for ResponseBody<B>
where
    B: http_body::Body + 'static,
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = Error;

    #[inline(always)]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut polled = match self.as_mut().project().source.project() {
            SourceProjection::Original(body) => poll_normalized(body, cx),
            SourceProjection::Boxed(body) => Pin::new(body).poll_frame(cx),
        };
        if self.state.get().is_some() || matches!(polled, Poll::Ready(Some(Err(_)))) {
            self.check(&mut polled, cx);
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.source {
            _ if self.state.get().is_some_and(|state| state.awaits_status) => false,
            Source::Original(body) => body.is_end_stream(),
            Source::Boxed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Original(body) => body.size_hint(),
            Source::Boxed(body) => body.size_hint(),
        }
    }
}

impl<B> ResponseBody<B>
where
    B: http_body::Body + 'static,
    B::Error: Into<BoxError>,
{
    /// Runs the timers, and tells the watchers when the body has ended. It works in place, since
    /// a frame is large and each of the nested bodies would copy it.
    #[inline(never)]
    fn check(mut self: Pin<&mut Self>, polled: &mut Polled, cx: &mut Context<'_>) {
        if let Poll::Ready(Some(Err(_))) = polled
            && let Poll::Ready(Some(Err(error))) = std::mem::replace(polled, Poll::Pending)
        {
            *polled = self.fail(error, cx);
        } else if let Err(fault) = self.as_mut().observe(polled, cx) {
            *polled = self.fail(Error::new(fault), cx);
        }
    }

    #[inline(always)]
    fn observe(
        self: Pin<&mut Self>,
        polled: &mut Polled,
        cx: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let last = polled.is_ready() && self.is_end_stream();
        // A client may report a stream that was reset early as having ended.
        let is_short = matches!(polled, Poll::Ready(None)) && self.size_hint().lower() > 0;
        let Some(this) = self.project().state.get_mut() else {
            return Ok(());
        };
        match polled {
            Poll::Ready(Some(Ok(frame))) => {
                this.bytes_read += frame.data_ref().map_or(0, Bytes::len) as u64;
                match frame.trailers_mut() {
                    Some(trailers) if this.grpc => {
                        if grpc::reports_our_deadline(trailers, this.timer.deadline()) {
                            return Err(Fault::timed_out(Phase::Deadline));
                        }
                        if std::mem::take(&mut this.awaits_status)
                            && !trailers.contains_key(&grpc::STATUS)
                        {
                            return Err(Fault::BodyBroken);
                        }
                        grpc::rename_pushback(trailers);
                        this.watches.end(BodyEnd::GrpcTrailers(trailers))
                    }
                    Some(_) => this.watches.end(BodyEnd::Done),
                    None if last => this.watches.end(BodyEnd::Done),
                    None if this.timer.accept_frame() => {}
                    None => return Err(Fault::timed_out(Phase::Deadline)),
                }
            }
            Poll::Ready(None) if this.awaits_status || (is_short && this.resume.is_some()) => {
                return Err(Fault::BodyBroken);
            }
            Poll::Ready(None) => this.watches.end(BodyEnd::Done),
            Poll::Ready(Some(Err(_))) => {}
            Poll::Pending => {
                if let Poll::Ready(phase) = this.timer.poll_expired(cx) {
                    return Err(Fault::timed_out(phase));
                }
            }
        }
        Ok(())
    }
}

/// An empty body, which tonic's interceptors need for the responses that they make up.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::boxed(Body::empty(), false)
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
