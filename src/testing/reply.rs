use std::time::Duration;
use std::{fmt, future, io};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use super::body::{Part, ReplyBody};
use super::fault::Fault;

/// One step of a script: what the upstream does with one request.
///
/// ```
/// use std::time::Duration;
/// use tower_steady::testing::Reply;
///
/// let second = Duration::from_secs(1);
/// let throttled = Reply::status(429).header("retry-after", "2");
/// let slow = Reply::ok().body("at last").delay(5 * second);
/// let goes_silent = Reply::ok().body("one").pause(second).body("two").then_stall();
/// let fails_after_acting = Reply::status(504).processed(true);
/// ```
///
/// A bare status converts into a reply, so `[503, 503, 200]` is a script.
#[derive(Clone)]
#[must_use]
pub struct Reply {
    head: Head,
    delay: Duration,
    headers: HeaderMap,
    parts: Vec<Part>,
    trailers: HeaderMap,
    pub(super) processed: bool,
    pub(super) reads_request: bool,
}

#[derive(Clone, Copy, Debug)]
enum Head {
    Status(StatusCode),
    Fault(Fault),
    Never,
}

impl Reply {
    fn new(head: Head) -> Self {
        Self {
            head,
            delay: Duration::ZERO,
            headers: HeaderMap::new(),
            parts: Vec::new(),
            trailers: HeaderMap::new(),
            processed: false,
            reads_request: true,
        }
    }

    /// Answers 200.
    pub fn ok() -> Self {
        StatusCode::OK.into()
    }

    /// Answers with this status.
    ///
    /// # Panics
    ///
    /// If `status` is not between 100 and 999.
    #[track_caller]
    pub fn status(status: u16) -> Self {
        match StatusCode::from_u16(status) {
            Ok(status) => status.into(),
            Err(_) => panic!("a reply's status must be between 100 and 999, not {status}"),
        }
    }

    /// Takes the request and never answers.
    pub fn hang() -> Self {
        Self::new(Head::Never)
    }

    /// Turns the request away unread, so that the client knows it was not processed.
    ///
    /// In memory this is `ConnectionRefused`, and on HTTP/2 `REFUSED_STREAM`. HTTP/1.1 has no such
    /// signal, so there the connection is reset; [stop](super::Server::stop) the server to have
    /// connections refused.
    pub fn refuse() -> Self {
        Self::new(Head::Fault(Fault::Refused)).early()
    }

    /// Reads the request, then resets the connection without processing it, which the client
    /// cannot know. In memory this is `ConnectionReset`.
    pub fn reset() -> Self {
        Self::new(Head::Fault(Fault::Reset))
    }

    /// Processes the request, then closes the connection without answering. In memory this is
    /// `ConnectionReset`.
    pub fn lose_answer() -> Self {
        Self::new(Head::Fault(Fault::LostAnswer)).processed(true)
    }

    /// Adds a response header.
    ///
    /// # Panics
    ///
    /// If HTTP does not allow the name or the value.
    #[track_caller]
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        append(&mut self.headers, name.as_ref(), value.as_ref());
        self
    }

    /// Adds a trailer, sent after the body.
    ///
    /// # Panics
    ///
    /// If HTTP does not allow the name or the value.
    #[track_caller]
    pub fn trailer(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        append(&mut self.trailers, name.as_ref(), value.as_ref());
        self
    }

    /// Adds a chunk to the body.
    pub fn body(self, chunk: impl Into<Bytes>) -> Self {
        self.then(Part::Data(chunk.into()))
    }

    /// Adds a pause to the body, which starts when the reader reaches it.
    pub fn pause(self, length: Duration) -> Self {
        self.then(Part::Pause(length))
    }

    /// Makes the body go silent for ever after the chunks so far.
    pub fn then_stall(self) -> Self {
        self.then(Part::Stall)
    }

    /// Closes the connection after the chunks so far. In memory the body fails with
    /// `UnexpectedEof`.
    pub fn then_cut_off(self) -> Self {
        self.then(Part::Break(Fault::CutOff))
    }

    /// Sends bytes that break HTTP's framing after the chunks so far. In memory the body fails
    /// with `InvalidData`. For malformed content, such as half a JSON document, use
    /// [`body`](Self::body).
    pub fn then_malformed(self) -> Self {
        self.then(Part::Break(Fault::Malformed))
    }

    /// Waits this long before the response head or the fault. A request that the reply
    /// [processes](Self::processed) is processed before the wait.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Replies on seeing the request's head, without reading its body.
    pub fn early(mut self) -> Self {
        self.reads_request = false;
        self
    }

    /// Says whether the request takes effect. By default it does with a status below 400 and with
    /// [`lose_answer`](Self::lose_answer).
    pub fn processed(mut self, processed: bool) -> Self {
        self.processed = processed;
        self
    }

    fn then(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }

    pub(super) async fn play(self) -> io::Result<Response<ReplyBody>> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        match self.head {
            Head::Never => future::pending().await,
            Head::Fault(fault) => Err(fault.into()),
            Head::Status(status) => {
                let mut response = Response::new(ReplyBody::new(self.parts, self.trailers));
                *response.status_mut() = status;
                *response.headers_mut() = self.headers;
                Ok(response)
            }
        }
    }
}

#[track_caller]
fn append(fields: &mut HeaderMap, name: &str, value: &[u8]) {
    match (HeaderName::try_from(name), HeaderValue::from_bytes(value)) {
        (Ok(name), Ok(value)) => fields.append(name, value),
        (Err(_), _) => panic!("{name:?} is not a valid header name"),
        (_, Err(_)) => panic!("the value of {name:?} has bytes that a header cannot hold"),
    };
}

impl From<StatusCode> for Reply {
    fn from(status: StatusCode) -> Self {
        Self::new(Head::Status(status)).processed(status.as_u16() < 400)
    }
}

impl From<u16> for Reply {
    #[track_caller]
    fn from(status: u16) -> Self {
        Self::status(status)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("head", &self.head)
            .field("delay", &self.delay)
            .field("processed", &self.processed)
            .finish_non_exhaustive()
    }
}
