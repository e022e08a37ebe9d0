//! The ways in which a call can fail.

use std::fmt;

/// The category of an [`Error`](crate::Error).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No connection could be made: DNS, TCP or TLS failed.
    Connect,
    /// The connection broke, or the service below failed in some other way.
    Transport,
    /// Time ran out; [`Error::phase`](crate::Error::phase) says where.
    Timeout,
    /// A body broke while it was being read.
    Body,
    /// The request cannot be sent as it is, or the source of its body failed.
    Request,
    /// The dependency's circuit is open.
    CircuitOpen,
    /// A rate limit has no room in the time allowed.
    RateLimited,
    /// The concurrency limit has no room in the time allowed.
    Overloaded,
    /// A [`Pool`](crate::Pool) has no member that can take the request.
    NoMember,
    /// A layer of your own [refused](crate::Error::refused) the request.
    Refused,
    /// The request would have had to wait after a [shutdown](crate::ShutdownLayer::shutdown).
    ShuttingDown,
    /// A [`TokenLayer`](crate::TokenLayer) could get no token, so the request was not sent.
    Token,
}

impl ErrorKind {
    /// A short `snake_case` name, as used in events and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Transport => "transport",
            Self::Timeout => "timeout",
            Self::Body => "body",
            Self::Request => "request",
            Self::CircuitOpen => "circuit_open",
            Self::RateLimited => "rate_limited",
            Self::Overloaded => "overloaded",
            Self::NoMember => "no_member",
            Self::Refused => "refused",
            Self::ShuttingDown => "shutting_down",
            Self::Token => "token",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The part of a call that timed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Waiting for the service below to become ready.
    Ready,
    /// Connecting, TLS included.
    Connect,
    /// A streamed upload stopped moving.
    Upload,
    /// Waiting for the response head.
    Attempt,
    /// The response body went silent.
    Idle,
    /// The whole call passed its deadline.
    Deadline,
}

/// A more detailed [`ErrorKind`], from which the default classifier makes its verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Unreachable,
    Untrusted,
    /// The connector can never reach such a URL, for this reason.
    Unconnectable(&'static str),
    /// The request was certainly not processed, as with HTTP/2's `REFUSED_STREAM` or GOAWAY.
    Declined,
    /// The client dropped the request when the connection closed. On HTTP/2 its headers may have left.
    Cancelled,
    Interrupted,
    Unknown,
    /// The client below turned a 4xx answer into an error.
    #[cfg_attr(
        not(feature = "reqwest"),
        expect(dead_code, reason = "only reqwest has such errors")
    )]
    Rejected,
    NotReady,
    /// The client below cannot send such a request.
    Unsupported,
    /// A layer cannot send such a request, for this reason.
    Invalid(&'static str),
    UploadFailed,
    /// A reopened request body has a different length or modification time.
    UploadChanged,
    BodyBroken,
    /// A body that we stopped reading or sending, for this reason.
    Abandoned(&'static str),
    TimedOut {
        phase: Phase,
        /// False when the caller or a local queue used up the time.
        upstream_at_fault: bool,
    },
    /// A response brought only pings or preamble until its time limit.
    NoFirstToken,
    /// The deadline passed before the request could be sent.
    Expired,
    CircuitOpen,
    RateLimited(&'static str),
    Overloaded(&'static str),
    NoMember(&'static str),
    /// By a user's layer.
    Refused,
    ShuttingDown,
    NoToken(&'static str),
}

impl Fault {
    pub(crate) const fn timed_out(phase: Phase) -> Self {
        Self::TimedOut {
            phase,
            upstream_at_fault: !matches!(phase, Phase::Ready | Phase::Deadline),
        }
    }

    pub(super) fn kind(self) -> ErrorKind {
        match self {
            Self::Unreachable | Self::Untrusted | Self::Unconnectable(_) => ErrorKind::Connect,
            Self::Declined
            | Self::Cancelled
            | Self::Interrupted
            | Self::Unknown
            | Self::Rejected
            | Self::NotReady => ErrorKind::Transport,
            Self::Unsupported | Self::Invalid(_) | Self::UploadFailed => ErrorKind::Request,
            Self::UploadChanged => ErrorKind::Request,
            Self::BodyBroken | Self::Abandoned(_) => ErrorKind::Body,
            Self::TimedOut { .. } | Self::NoFirstToken | Self::Expired => ErrorKind::Timeout,
            Self::CircuitOpen => ErrorKind::CircuitOpen,
            Self::RateLimited(_) => ErrorKind::RateLimited,
            Self::Overloaded(_) => ErrorKind::Overloaded,
            Self::NoMember(_) => ErrorKind::NoMember,
            Self::Refused => ErrorKind::Refused,
            Self::ShuttingDown => ErrorKind::ShuttingDown,
            Self::NoToken(_) => ErrorKind::Token,
        }
    }

    pub(super) fn phase(self) -> Option<Phase> {
        match self {
            Self::TimedOut { phase, .. } => Some(phase),
            Self::NoFirstToken => Some(Phase::Idle),
            Self::Expired => Some(Phase::Deadline),
            _ => None,
        }
    }

    /// Whether the request was never handed to the client below.
    pub(crate) fn is_local(self) -> bool {
        matches!(
            self,
            Self::NotReady
                | Self::Invalid(_)
                | Self::TimedOut {
                    phase: Phase::Ready,
                    ..
                }
                | Self::Expired
                | Self::CircuitOpen
                | Self::RateLimited(_)
                | Self::Overloaded(_)
                | Self::NoMember(_)
                | Self::Refused
                | Self::ShuttingDown
                | Self::NoToken(_)
        )
    }

    pub(crate) fn may_have_reached_the_application(self) -> bool {
        let never_arrived = matches!(
            self,
            Self::Unreachable
                | Self::Untrusted
                | Self::Unconnectable(_)
                | Self::Declined
                | Self::Unsupported
                | Self::TimedOut {
                    phase: Phase::Connect,
                    ..
                }
        );
        !never_arrived && !self.is_local()
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Unreachable => "could not connect to the upstream",
            Self::Untrusted => "the TLS handshake failed: the certificate or protocol was rejected",
            Self::Declined => "the connection turned the request away unprocessed",
            Self::Cancelled => "the connection closed while the request was waiting for it",
            Self::Interrupted => "the connection broke before the response arrived",
            Self::Unknown => "the inner service failed",
            Self::Rejected => "the inner service made an error of a 4xx response",
            Self::NotReady => "the inner service failed while getting ready",
            Self::Unsupported => {
                "the client cannot send this request; check its URL and HTTP version"
            }
            Self::UploadFailed => "the source of the request body failed",
            Self::UploadChanged => {
                "the source of the request body has changed its length or been modified"
            }
            Self::BodyBroken => "the body broke before its end",
            Self::TimedOut { phase, .. } => match phase {
                Phase::Ready => "timed out waiting for the inner service to be ready",
                Phase::Connect => "timed out connecting",
                Phase::Upload => "timed out on a stalled upload",
                Phase::Attempt => "the attempt timed out waiting for the response head",
                Phase::Idle => "timed out on an idle response body",
                Phase::Deadline => "timed out at the call's deadline",
            },
            Self::NoFirstToken => "timed out waiting for the response's first token",
            Self::Expired => "timed out at the call's deadline, before the request was sent",
            Self::CircuitOpen => "the circuit is open",
            Self::Refused => "a layer refused the request",
            Self::ShuttingDown => "shutting down, so the request did not wait to be sent",
            Self::Invalid(why)
            | Self::Unconnectable(why)
            | Self::Abandoned(why)
            | Self::NoToken(why)
            | Self::RateLimited(why)
            | Self::NoMember(why)
            | Self::Overloaded(why) => why,
        }
    }
}
