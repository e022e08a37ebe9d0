use std::error::Error;
use std::{fmt, io};

/// The payload of an `io::Error` by which the test kit says that a request never left.
#[derive(Debug)]
pub(crate) struct Unsent;

impl Unsent {
    pub(crate) fn is_inside(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|payload| payload.is::<Self>())
    }
}

impl fmt::Display for Unsent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("scripted fault: connection refused")
    }
}

impl Error for Unsent {}
