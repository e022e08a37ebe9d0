use http::{HeaderName, HeaderValue, Response, StatusCode, header};

use super::Key;
use super::request::MAX_KEY_CHARS;
use crate::body::Body;
use crate::header::SHOULD_RETRY;
use crate::policy::DidNotAct;

/// An answer of the layer's own, sent as `application/problem+json` (RFC 9457).
#[derive(Debug)]
pub(super) enum Problem {
    KeyMissing(HeaderName),
    KeyEmpty,
    KeyTooLong,
    KeysDiffer,
    CallerUnknown,
    BodyTooLarge { limit: usize },
    BodyBroken,
    StillRunning,
    KeyReused,
    StoreUnavailable,
    OutcomeUnknown(Key),
}

impl Problem {
    /// The status, a code for programs and a sentence for people.
    fn describe(&self) -> (StatusCode, &'static str, String) {
        let bad_key = |detail| (StatusCode::BAD_REQUEST, "idempotency_key_invalid", detail);
        match self {
            Self::KeyMissing(header) => (
                StatusCode::BAD_REQUEST,
                "idempotency_key_missing",
                format!("This request needs a key in the {header} header."),
            ),
            Self::KeyEmpty => bad_key("The idempotency key is empty.".into()),
            Self::KeyTooLong => bad_key(format!(
                "The idempotency key is longer than {MAX_KEY_CHARS} characters."
            )),
            Self::KeysDiffer => bad_key("The request has more than one idempotency key.".into()),
            Self::CallerUnknown => (
                StatusCode::BAD_REQUEST,
                "caller_unknown",
                "A request with an idempotency key must say who is calling.".into(),
            ),
            Self::BodyTooLarge { limit } => (
                StatusCode::PAYLOAD_TOO_LARGE,
                "request_too_large",
                format!("The body of a request with an idempotency key may be at most {limit} bytes."),
            ),
            Self::BodyBroken => (
                StatusCode::BAD_REQUEST,
                "request_incomplete",
                "The request body could not be read to its end.".into(),
            ),
            Self::StillRunning => (
                StatusCode::CONFLICT,
                "idempotency_key_in_use",
                "The first request with this idempotency key is still running. Ask again with the same key.".into(),
            ),
            Self::KeyReused => (
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused",
                "This idempotency key was used with another method, path, query or body.".into(),
            ),
            Self::StoreUnavailable => (
                StatusCode::SERVICE_UNAVAILABLE,
                "idempotency_store_unavailable",
                "The idempotency key could not be checked, so this request was not run. Ask again with the same key.".into(),
            ),
            Self::OutcomeUnknown(_) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "outcome_unknown",
                "Outcome unknown: the first request with this idempotency key may have taken effect, and will not be run again. Check before sending it with a new key.".into(),
            ),
        }
    }

    pub(super) fn into_response(self) -> Response<Body> {
        let (status, code, detail) = self.describe();
        let document = serde_json::json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": detail,
        });
        let mut response = Response::new(Body::from(document.to_string()));
        *response.status_mut() = status;

        let headers = response.headers_mut();
        let json = HeaderValue::from_static("application/problem+json");
        headers.insert(header::CONTENT_TYPE, json);
        match self {
            Self::StillRunning | Self::StoreUnavailable => {
                headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
                // Not every client retries a 409 unless told to.
                headers.insert(SHOULD_RETRY, HeaderValue::from_static("true"));
            }
            Self::OutcomeUnknown(key) => {
                headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
                response.extensions_mut().insert(key);
                return response;
            }
            _ => {}
        }
        response.extensions_mut().insert(DidNotAct);
        response
    }
}
