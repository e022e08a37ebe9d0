//! Finds the fault in a client's chain of errors.

use std::error::Error as StdError;
use std::io;

use super::{BoxError, Error, Fault, Phase, reqwest, tonic};

pub(super) type Link<'a> = &'a (dyn StdError + 'static);

/// Walks `error` and its sources, including the payloads that `io::Error::source` skips.
pub(super) fn chain(error: Link<'_>) -> impl Iterator<Item = Link<'_>> {
    std::iter::successors(Some(error), |&error| {
        match as_io(error).and_then(io::Error::get_ref) {
            Some(payload) => Some(payload as Link<'_>),
            None => reqwest::inside_middleware(error).or_else(|| error.source()),
        }
    })
}

pub(super) fn read(source: BoxError) -> Error {
    let top: Link<'_> = &*source;
    let fault = chain(top)
        .find_map(decisive)
        .unwrap_or_else(|| by_symptom(top));
    let mut error = Error::new(fault);
    let processed = error.may_have_been_processed() || !is_the_clients_own(top);
    // A client with our layers inside it may wrap their error. Its report still says that the
    // retries are used up, and what the attempts before the last may have done.
    if let Some(ours) = Error::find(top).filter(|ours| ours.attempts() > 0) {
        error.report_mut().clone_from(ours.report_ref());
    }
    error.report_mut().processed |= processed;
    error.with_source(source)
}

/// Whether the link that settles the fault is reached through known clients' types alone. Any
/// other wrapper may have made the write before it met this error.
fn is_the_clients_own(top: Link<'_>) -> bool {
    let is_client = |link: &Link<'_>| {
        link.is::<hyper_util::client::legacy::Error>()
            || link.is::<hyper::Error>()
            || tonic::is_transport(*link)
    };
    let first_other = chain(top).find(|link| decisive(*link).is_some() || !is_client(link));
    first_other.and_then(decisive).is_some()
}

/// The fault, if this link settles it whatever lies below.
fn decisive(link: Link<'_>) -> Option<Fault> {
    #[cfg(feature = "testing")]
    if as_io(link).is_some_and(super::Unsent::is_inside) {
        return Some(Fault::Unreachable);
    }
    if let Some(error) = link.downcast_ref::<hyper_util::client::legacy::Error>() {
        return match error.source() {
            Some(cause) if error.is_connect() => Some(while_connecting(cause)),
            Some(_) => None,
            None => Some(Fault::Unsupported),
        };
    }
    if let Some(error) = link.downcast_ref::<hyper::Error>() {
        return match error {
            _ if error.is_canceled() => Some(Fault::Cancelled),
            _ if error.is_body_write_aborted() => Some(Fault::UploadFailed),
            // What lies below is the failure of the caller's own body, not of this connection.
            _ if error.is_user() && error.source().is_some() => Some(Fault::UploadFailed),
            _ => None,
        };
    }
    if let Some(error) = link.downcast_ref::<h2::Error>() {
        let refused = error.is_reset() && error.reason() == Some(h2::Reason::REFUSED_STREAM);
        let unprocessed = error.is_remote() && (refused || error.is_go_away());
        return Some(if unprocessed {
            Fault::Declined
        } else if own_reset(link).is_some() {
            Fault::UploadFailed
        } else {
            Fault::Interrupted
        });
    }
    tonic::decisive(link)
}

/// hyper resets a stream whose request body fails or is cancelled, and reports only the reset.
pub(super) fn own_reset(link: Link<'_>) -> Option<h2::Reason> {
    link.downcast_ref::<h2::Error>()
        .filter(|error| error.is_reset() && !error.is_remote() && !error.is_library())?
        .reason()
}

pub(super) fn while_connecting(cause: Link<'_>) -> Fault {
    // rustls reports through `InvalidData`; other TLS libraries only through their text.
    let untrusted = |link: Link<'_>| {
        as_io(link).is_some_and(|error| error.kind() == io::ErrorKind::InvalidData)
            || link
                .to_string()
                .to_ascii_lowercase()
                .contains("certificate")
    };
    let timed_out = |link: Link<'_>| {
        link.downcast_ref::<Error>()
            .is_some_and(|error| error.phase().is_some())
            || as_io(link).is_some_and(|error| error.kind() == io::ErrorKind::TimedOut)
    };
    if chain(cause).any(timed_out) {
        Fault::timed_out(Phase::Connect)
    } else if chain(cause).any(untrusted) {
        Fault::Untrusted
    } else {
        Fault::Unreachable
    }
}

fn by_symptom(top: Link<'_>) -> Fault {
    chain(top).find_map(symptom).unwrap_or(Fault::Unknown)
}

fn symptom(link: Link<'_>) -> Option<Fault> {
    use io::ErrorKind::*;
    if let Some(error) = link.downcast_ref::<hyper::Error>() {
        let broke = error.is_incomplete_message() || error.is_timeout() || error.is_closed();
        return broke.then_some(Fault::Interrupted);
    }
    match as_io(link).map(io::Error::kind) {
        Some(ConnectionRefused) => Some(Fault::Unreachable),
        // An open connection can report an unreachable host too, so those prove nothing.
        Some(
            ConnectionReset | ConnectionAborted | NotConnected | BrokenPipe | UnexpectedEof
            | TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown,
        ) => Some(Fault::Interrupted),
        _ => reqwest::symptom(link),
    }
}

fn as_io(link: Link<'_>) -> Option<&io::Error> {
    link.downcast_ref()
        .or_else(|| link.downcast_ref().and_then(h2::Error::get_io))
}
