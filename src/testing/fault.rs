use std::error::Error;
use std::{fmt, io};

use crate::error::Unsent;

/// A scripted failure of the connection. It travels inside an `io::Error`, from which the
/// loopback server extracts it to break the socket in that way.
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
        let refused = Unsent::is_inside(error).then_some(Self::Refused);
        refused.or(error.get_ref()?.downcast_ref().copied())
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        let kind = match fault {
            Fault::Refused => return io::Error::new(io::ErrorKind::ConnectionRefused, Unsent),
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
            Self::Refused => return Unsent.fmt(f),
            Self::Reset => "scripted fault: connection reset",
            Self::LostAnswer => "scripted fault: the answer was lost",
            Self::CutOff => "scripted fault: the body was cut off",
            Self::Malformed => "scripted fault: the body's framing is malformed",
        })
    }
}

impl Error for Fault {}
