//! The default rules for HTTP, gRPC and errors.

use http::{HeaderMap, StatusCode};

use super::delay::{lone_reset, server_delay};
use super::traits::LookAhead;
use super::verdict::{Health, Verdict};
use super::view::ResponseView;
use crate::body::BodyEnd;
use crate::check::{self, Checked};
use crate::error::{Error, Fault, Phase};
use crate::grpc::{self, Pushback};
use crate::header;
use crate::provider::{self, headers::RATE_LIMITED, headers::RETRY_RULINGS};

/// An earlier attempt with this key is still running.
const KEY_IN_USE: Verdict = Verdict {
    in_progress: true,
    ..Verdict::transient().with_health(Health::Neutral)
};

/// The gRPC codes that are worth another try, one bit each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GrpcCodes(u32);

impl GrpcCodes {
    const DEFAULT: Self = Self(1 << grpc::UNAVAILABLE);

    pub(crate) fn new(codes: impl IntoIterator<Item = i32>) -> Checked<Self> {
        codes.into_iter().try_fold(Self(0), |set, code| {
            let failure = (1..=i32::from(grpc::LAST_CODE)).contains(&code);
            check::require(failure, code, "must be gRPC error codes, 1 to 16")
                .map(|code| Self(set.0 | 1 << code))
        })
    }

    fn contains(self, code: u8) -> bool {
        self.0 & (1 << code) != 0
    }
}

#[inline]
pub(super) fn look_ahead(response: &ResponseView<'_>) -> Option<LookAhead> {
    (response.is_error() && !response.is_grpc() && provider::needs_body(response))
        .then_some(LookAhead::ERROR_BODY)
}

#[inline]
pub(super) fn response(response: &ResponseView<'_>, codes: Option<GrpcCodes>) -> Verdict {
    if response.is_grpc() {
        grpc_response(response, codes.unwrap_or(GrpcCodes::DEFAULT))
    } else if response.is_error() {
        http_error(response)
    } else {
        Verdict::success()
    }
}

/// What an error status means where nothing else is known.
pub(crate) fn by_status(status: u16) -> Verdict {
    match status {
        401 | 402 => Verdict::CREDENTIAL_REFUSED,
        429 => Verdict::throttled(),
        425 => Verdict::throttled().with_health(Health::Neutral),
        408 | 500 | 502 | 503 | 504 => Verdict::transient(),
        501 | 505 => Verdict::permanent(),
        500.. => Verdict::permanent().with_health(Health::Failure),
        _ => Verdict::permanent(),
    }
}

fn http_error(response: &ResponseView<'_>) -> Verdict {
    let (status, headers) = (response.status().as_u16(), response.headers());
    let delay = server_delay(headers).max(provider::delay_in_body(response.body_start()));
    let mut verdict = match provider::verdict(response, delay) {
        // A provider's permanent refusal, such as `insufficient_quota`, overrides an
        // `x-should-retry` that the server may put on every 429.
        Some(hopeless) if !hopeless.retry && !hopeless.processed => return hopeless,
        Some(verdict) => verdict,
        None if status == 409 && response.keyed => KEY_IN_USE.with_delay(delay),
        None => by_status(status).with_delay(delay),
    };
    if verdict.health == Health::Throttled && verdict.delay.is_none() {
        verdict.delay = lone_reset(headers);
    }
    match should_retry(headers) {
        Some(false) if verdict.refuses_credential() => verdict,
        Some(retry) => Verdict {
            retry,
            invited: retry,
            // A 429 with `x-should-retry: false` may be a stored response, or follow an attempt
            // that was processed.
            processed: verdict.processed || !retry,
            ..verdict
        },
        None => verdict,
    }
}

/// Reads `x-should-retry` and `stripe-should-retry`. If they disagree, `false` wins.
fn should_retry(headers: &HeaderMap) -> Option<bool> {
    let values = RETRY_RULINGS
        .into_iter()
        .flat_map(|name| headers.get_all(name));
    values
        .filter_map(|value| header::text(value)?.to_ascii_lowercase().parse().ok())
        .min()
}

fn grpc_response(response: &ResponseView<'_>, codes: GrpcCodes) -> Verdict {
    let code = match grpc::status(response.headers()) {
        Some(grpc::OK) => return Verdict::success(),
        Some(grpc::UNAUTHENTICATED) if !codes.contains(grpc::UNAUTHENTICATED) => {
            // A handler may pass this code on from a call of its own, after it has acted.
            return Verdict::CREDENTIAL_REFUSED.with_processed(true);
        }
        Some(code) => code,
        // Response headers commit the call; its status will come in the trailers.
        None if response.status() == StatusCode::OK => return Verdict::success(),
        // A proxy answered in plain HTTP.
        None => {
            let code = match response.status().as_u16() {
                429 | 502..=504 | 520.. => grpc::UNAVAILABLE,
                _ => grpc::UNKNOWN,
            };
            let verdict = http_error(response);
            return verdict
                .with_retry(verdict.retry && (codes.contains(code) || verdict.in_progress));
        }
    };
    grpc_error(response, code, codes)
}

/// The verdict always says "may have been processed". A handler that has acted can return the
/// status of its own outbound call, with that call's pushback, details and headers.
fn grpc_error(response: &ResponseView<'_>, code: u8, codes: GrpcCodes) -> Verdict {
    let headers = response.headers();
    let is_limited = matches!(code, grpc::UNAVAILABLE | grpc::RESOURCE_EXHAUSTED)
        && headers.contains_key(RATE_LIMITED);
    let verdict = Verdict::permanent().with_health(match is_limited {
        true => Health::Throttled,
        false => grpc_health(code),
    });
    let pushback = match grpc::pushback(headers) {
        Pushback::Never => return verdict,
        Pushback::Absent => None,
        Pushback::After(delay) => Some(delay),
    };
    let retry_info = provider::delay_in_grpc_status(headers);
    // A pushback of zero means "at once". A `RetryInfo` of zero names no delay.
    let delay = pushback.max(retry_info.filter(|delay| !delay.is_zero()));
    let throttled = Verdict::throttled().with_processed(true);
    match code {
        _ if is_limited => {
            throttled.with_delay(delay.or_else(|| server_delay(headers).or(lone_reset(headers))))
        }
        // Without a pushback or `RetryInfo`, this code can mean "message too large", which is
        // permanent.
        grpc::RESOURCE_EXHAUSTED if pushback.or(retry_info).is_some() => {
            throttled.with_delay(delay)
        }
        grpc::ABORTED if response.keyed && pushback.is_some() => KEY_IN_USE.with_delay(delay),
        _ if codes.contains(code) => verdict.with_retry(true).with_delay(delay),
        _ => verdict,
    }
}

fn grpc_health(code: u8) -> Health {
    match code {
        grpc::UNKNOWN
        | grpc::DEADLINE_EXCEEDED
        | grpc::INTERNAL
        | grpc::UNAVAILABLE
        | grpc::DATA_LOSS => Health::Failure,
        grpc::CANCELLED | grpc::RESOURCE_EXHAUSTED => Health::Neutral,
        _ => Health::Success,
    }
}

pub(super) fn error(error: &Error) -> Verdict {
    let (retry, health) = match error.fault() {
        Fault::Unreachable | Fault::Interrupted | Fault::BodyBroken | Fault::NoFirstToken => {
            (true, Health::Failure)
        }
        Fault::Declined | Fault::Cancelled => (true, Health::Neutral),
        Fault::TimedOut {
            phase,
            upstream_at_fault: true,
        } => (phase != Phase::Deadline, Health::Failure),
        Fault::Unknown | Fault::NotReady => (false, Health::Failure),
        // A rejected certificate or an unusable connector is neutral, so that its error is never
        // replaced by "circuit open".
        _ => (false, Health::Neutral),
    };
    Verdict::permanent()
        .with_retry(retry)
        .with_health(health)
        .with_processed(error.may_have_been_processed())
}

/// What the end of a body says about the upstream, after a good head.
#[inline]
pub(crate) fn health_at_end(end: BodyEnd<'_>) -> Health {
    match end {
        BodyEnd::Done => Health::Success,
        BodyEnd::GrpcTrailers(trailers) => {
            grpc::status(trailers).map_or(Health::Success, grpc_health)
        }
        BodyEnd::Broken(broken) => error(broken).health,
    }
}

#[cfg(test)]
mod tests {
    use http::{Method, Response};

    use super::*;

    #[test]
    fn only_a_refusal_of_the_credential_itself_counts_as_one() {
        for (status, body, refused) in [
            (401, "", true),
            (402, "", true),
            (429, r#"{"error":{"code":"insufficient_quota"}}"#, true),
            (429, r#"{"error":{"message":"Request too large"}}"#, false),
            (402, r#"{"error":{"type":"card_error"}}"#, false),
            (403, "", false),
            (429, "", false),
        ] {
            let response = Response::builder().status(status).body(body).unwrap();
            let verdict = ResponseView::new(&Method::POST, &response).default_verdict();
            assert_eq!(verdict.refuses_credential(), refused, "{status} {body}");
            assert!(!verdict.with_retry(true).refuses_credential());
        }
    }
}
