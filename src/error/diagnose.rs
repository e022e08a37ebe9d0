//! Finds the fault in a client's chain of errors.

use std::error::Error as StdError;
use std::io;

use super::{BoxError, Error, Fault, Phase, reqwest, tonic};

pub(super) type ErrorRef<'a> = &'a (dyn StdError + 'static);

const NO_TLS: &str = "the URL needs TLS, and the client was built without it";
const WRONG_SCHEME: &str = "the client's connector does not accept the URL's scheme";
const NO_ORIGIN: &str = "the URL lacks a scheme or a valid host";

/// What the connectors of hyper-util, hyper-rustls and tonic say of a URL that they can never reach.
/// Their error types are private, so the text is all that there is.
const UNCONNECTABLE: [(&str, &str); 7] = [
    ("invalid URL, scheme is not http", NO_TLS),
    ("Connecting to HTTPS without TLS enabled", NO_TLS),
    ("unsupported scheme", WRONG_SCHEME),
    ("invalid URL, scheme is missing", NO_ORIGIN),
    ("invalid URL, host is missing", NO_ORIGIN),
    ("missing scheme", NO_ORIGIN),
    ("invalid dns name", NO_ORIGIN),
];

/// Walks `error` and its sources, including the payloads that `io::Error::source` skips.
pub(super) fn chain(error: ErrorRef<'_>) -> impl Iterator<Item = ErrorRef<'_>> {
    std::iter::successors(Some(error), |&error| {
        match as_io(error).and_then(io::Error::get_ref) {
            Some(payload) => Some(payload as ErrorRef<'_>),
            None => reqwest::inside_middleware(error).or_else(|| error.source()),
        }
    })
}

pub(super) fn read(source: BoxError) -> Error {
    let top: ErrorRef<'_> = &*source;
    let fault = chain(top)
        .find_map(definite_fault)
        .unwrap_or_else(|| likely_fault_in(top));
    let mut error = Error::new(fault);
    let processed = error.may_have_been_processed() || !is_from_known_client(top);
    // A client with our layers inside it may wrap their error. Its report still says that the
    // retries are used up, and what the attempts before the last may have done.
    if let Some(ours) = Error::find(top).filter(|ours| ours.attempts() > 0) {
        error.report_mut().clone_from(ours.report_ref());
    }
    error.report_mut().processed |= processed;
    error.with_source(source)
}

/// Whether only known clients' error types wrap the cause that decides the fault. Any other wrapper
/// may come from code that had already sent a request before it got this error.
fn is_from_known_client(top: ErrorRef<'_>) -> bool {
    let is_client = |cause: &ErrorRef<'_>| {
        cause.is::<hyper_util::client::legacy::Error>()
            || cause.is::<hyper::Error>()
            || tonic::is_transport(*cause)
    };
    let first_other =
        chain(top).find(|cause| definite_fault(*cause).is_some() || !is_client(cause));
    first_other.and_then(definite_fault).is_some()
}

/// The fault, if this error decides it whatever its sources are.
fn definite_fault(cause: ErrorRef<'_>) -> Option<Fault> {
    #[cfg(feature = "testing")]
    if as_io(cause).is_some_and(super::Unsent::is_inside) {
        return Some(Fault::Unreachable);
    }
    if let Some(error) = cause.downcast_ref::<hyper_util::client::legacy::Error>() {
        return match error.source() {
            Some(cause) if error.is_connect() => Some(while_connecting(cause)),
            Some(_) => None,
            None => Some(Fault::Unsupported),
        };
    }
    if let Some(error) = cause.downcast_ref::<hyper::Error>() {
        return match error {
            _ if error.is_canceled() => Some(Fault::Cancelled),
            _ if error.is_body_write_aborted() => Some(Fault::UploadFailed),
            // Its source is the failure of the caller's own body, not of this connection.
            _ if error.is_user() && error.source().is_some() => Some(Fault::UploadFailed),
            _ => None,
        };
    }
    if let Some(error) = cause.downcast_ref::<h2::Error>() {
        let refused = error.is_reset() && error.reason() == Some(h2::Reason::REFUSED_STREAM);
        let unprocessed = error.is_remote() && (refused || error.is_go_away());
        return Some(if unprocessed {
            Fault::Declined
        } else if own_reset(cause).is_some() {
            Fault::UploadFailed
        } else {
            Fault::Interrupted
        });
    }
    tonic::definite_fault(cause)
}

/// hyper resets a stream whose request body fails or is cancelled, and reports only the reset.
pub(super) fn own_reset(cause: ErrorRef<'_>) -> Option<h2::Reason> {
    cause
        .downcast_ref::<h2::Error>()
        .filter(|error| error.is_reset() && !error.is_remote() && !error.is_library())?
        .reason()
}

pub(super) fn while_connecting(cause: ErrorRef<'_>) -> Fault {
    // rustls reports through `InvalidData`; other TLS libraries only through their text.
    let untrusted = |cause: ErrorRef<'_>| {
        as_io(cause).is_some_and(|error| error.kind() == io::ErrorKind::InvalidData)
            || cause
                .to_string()
                .to_ascii_lowercase()
                .contains("certificate")
    };
    let timed_out = |cause: ErrorRef<'_>| {
        cause
            .downcast_ref::<Error>()
            .is_some_and(|error| error.phase().is_some())
            || as_io(cause).is_some_and(|error| error.kind() == io::ErrorKind::TimedOut)
    };
    let unconnectable = |cause: ErrorRef<'_>| {
        let text = cause.to_string();
        let known = UNCONNECTABLE
            .iter()
            .find(|(start, _)| text.starts_with(start));
        known.map(|(_, why)| Fault::Unconnectable(why))
    };
    if chain(cause).any(timed_out) {
        Fault::timed_out(Phase::Connect)
    } else if let Some(fault) = chain(cause).find_map(unconnectable) {
        fault
    } else if chain(cause).any(untrusted) {
        Fault::Untrusted
    } else {
        Fault::Unreachable
    }
}

fn likely_fault_in(top: ErrorRef<'_>) -> Fault {
    chain(top).find_map(likely_fault).unwrap_or(Fault::Unknown)
}

/// The fault that this error suggests, for when no error in the chain is definite.
fn likely_fault(cause: ErrorRef<'_>) -> Option<Fault> {
    use io::ErrorKind::*;
    if let Some(error) = cause.downcast_ref::<hyper::Error>() {
        // Whatever else goes wrong on an open connection, a new one may do better.
        return (!error.is_user()).then_some(Fault::Interrupted);
    }
    match as_io(cause).map(io::Error::kind) {
        Some(ConnectionRefused) => Some(Fault::Unreachable),
        // These can all happen on an open connection, even `HostUnreachable`, so the request may
        // have been sent.
        Some(
            ConnectionReset | ConnectionAborted | NotConnected | BrokenPipe | UnexpectedEof
            | TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown | InvalidData,
        ) => Some(Fault::Interrupted),
        _ => reqwest::likely_fault(cause),
    }
}

fn as_io(cause: ErrorRef<'_>) -> Option<&io::Error> {
    cause
        .downcast_ref()
        .or_else(|| cause.downcast_ref().and_then(h2::Error::get_io))
}
