use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use parking_lot::Mutex;
use tower_service::Service;

use super::{Received, Reply, ReplyBody};
use crate::error::BoxError;

/// A scripted dependency that records the requests it gets.
///
/// It is a `Service` for any request body type, and [`serve`](Self::serve) puts it on a socket.
/// Clones share the script and the record.
#[derive(Clone)]
pub struct Upstream {
    state: Arc<Mutex<State>>,
    keeps_requests: bool,
}

struct State {
    script: Script,
    requests: Vec<Received>,
    request_count: usize,
    processed_count: usize,
}

/// Behind a lock of its own, so that the function may look at the upstream's record.
type Responder = Arc<Mutex<dyn FnMut(&Received) -> Reply + Send>>;

enum Script {
    Steps {
        first: VecDeque<Reply>,
        last: Box<Reply>,
    },
    Computed(Responder),
}

enum Step {
    Fixed(Box<Reply>),
    Computed(Responder),
}

impl Script {
    #[track_caller]
    fn steps(replies: impl IntoIterator<Item: Into<Reply>>) -> Self {
        let mut first: VecDeque<Reply> = replies.into_iter().map(Into::into).collect();
        let last = first.pop_back().expect("a script needs at least one reply");
        Self::Steps {
            first,
            last: Box::new(last),
        }
    }

    fn next(&mut self) -> Step {
        match self {
            Self::Steps { first, last } => {
                Step::Fixed(first.pop_front().map_or_else(|| last.clone(), Box::new))
            }
            Self::Computed(responder) => Step::Computed(responder.clone()),
        }
    }
}

impl Upstream {
    /// Gives each request the next reply, in order of arrival. The last reply repeats.
    ///
    /// # Panics
    ///
    /// If there are no replies.
    #[track_caller]
    pub fn new(replies: impl IntoIterator<Item: Into<Reply>>) -> Self {
        Self::with_script(Script::steps(replies))
    }

    /// Computes each reply from the request, once its body has been read.
    ///
    /// ```
    /// use tower_steady::testing::{Reply, Upstream};
    ///
    /// let upstream = Upstream::from_fn(|request| match request.uri.path() {
    ///     "/echo" => Reply::ok().body(request.body.clone()),
    ///     _ => Reply::status(404),
    /// });
    /// ```
    pub fn from_fn(reply: impl FnMut(&Received) -> Reply + Send + 'static) -> Self {
        Self::with_script(Script::Computed(Arc::new(Mutex::new(reply))))
    }

    fn with_script(script: Script) -> Self {
        let state = State {
            script,
            requests: Vec::new(),
            request_count: 0,
            processed_count: 0,
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            keeps_requests: true,
        }
    }

    /// Counts requests without keeping them, so that memory stays flat in a long run.
    #[must_use]
    pub fn counts_only(mut self) -> Self {
        self.keeps_requests = false;
        self
    }

    /// Replaces the script from the next request on. The record is kept.
    ///
    /// # Panics
    ///
    /// If there are no replies.
    #[track_caller]
    pub fn set_script(&self, replies: impl IntoIterator<Item: Into<Reply>>) {
        let script = Script::steps(replies);
        self.state.lock().script = script;
    }

    /// The requests so far, in order of arrival, refused ones included.
    pub fn requests(&self) -> Vec<Received> {
        self.state.lock().requests.clone()
    }

    /// How many requests have arrived, refused ones included.
    pub fn request_count(&self) -> usize {
        self.state.lock().request_count
    }

    /// How many requests [took effect](Reply::processed).
    pub fn processed_count(&self) -> usize {
        self.state.lock().processed_count
    }

    /// The time from each request's arrival to the next one's.
    pub fn gaps(&self) -> Vec<Duration> {
        let state = self.state.lock();
        state
            .requests
            .windows(2)
            .map(|pair| pair[1].at - pair[0].at)
            .collect()
    }

    pub(super) async fn answer<B>(self, request: Request<B>) -> io::Result<Response<ReplyBody>>
    where
        B: Body<Error: Into<BoxError>>,
    {
        let (head, body) = request.into_parts();
        let (mut received, index, step) = {
            let mut state = self.state.lock();
            let received = Received::new(head);
            let index = self.keeps_requests.then(|| {
                state.requests.push(received.clone());
                state.requests.len() - 1
            });
            state.request_count += 1;
            (received, index, state.script.next())
        };

        // An unread body stays open until the reply, as it would on a connection.
        let _unread = match &step {
            Step::Fixed(reply) if !reply.reads_request => Some(body),
            _ => received.read(body).await.map(|()| None)?,
        };
        let reply = match step {
            Step::Fixed(reply) => *reply,
            Step::Computed(responder) => responder.lock()(&received),
        };

        received.processed = reply.processed;
        {
            let mut state = self.state.lock();
            state.processed_count += usize::from(reply.processed);
            if let Some(index) = index {
                state.requests[index] = received;
            }
        }
        reply.play().await
    }
}

impl<B> Service<Request<B>> for Upstream
where
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ReplyBody>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Box::pin(self.clone().answer(request))
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upstream")
            .field("request_count", &self.request_count())
            .field("processed_count", &self.processed_count())
            .finish_non_exhaustive()
    }
}
