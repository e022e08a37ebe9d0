use std::error::Error;
use std::{fmt, io};

/// A scripted failure of the connection. It travels inside an `io::Error`, from which the
/// loopback server takes it back out to act it on the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Refused,
    Reset,
    LostAnswer,
    CutOff,
    Malformed,
}

impl Fault {
    pub(super) fn inside(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        let kind = match fault {
            Fault::Refused => io::ErrorKind::ConnectionRefused,
            Fault::Reset | Fault::LostAnswer => io::ErrorKind::ConnectionReset,
            Fault::CutOff => io::ErrorKind::UnexpectedEof,
            Fault::Malformed => io::ErrorKind::InvalidData,
        };
        io::Error::new(kind, fault)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "scripted fault: connection refused",
            Self::Reset => "scripted fault: connection reset",
            Self::LostAnswer => "scripted fault: the answer was lost",
            Self::CutOff => "scripted fault: the body was cut off",
            Self::Malformed => "scripted fault: the body's framing is malformed",
        })
    }
}

impl Error for Fault {}
