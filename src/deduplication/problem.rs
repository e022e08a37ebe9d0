//! The layer's own answers, in the protocol of the request.

use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};

use super::Key;
use super::request::MAX_KEY_CHARS;
use crate::body::Body;
use crate::grpc;
use crate::header::SHOULD_RETRY;
use crate::policy::DidNotAct;

const RETRY_AFTER_SECONDS: u16 = 1;

pub(super) enum Protocol {
    Http,
    /// With the request's content type, which tells gRPC-Web from gRPC.
    Grpc(HeaderValue),
}

impl Protocol {
    pub(super) fn of(head: &Parts) -> Self {
        match head.headers.get(header::CONTENT_TYPE) {
            Some(content_type) if grpc::is_grpc(&head.headers) => Self::Grpc(content_type.clone()),
            _ => Self::Http,
        }
    }
}

/// Why a request gets no answer from its handler.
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
    Overloaded,
    ShuttingDown,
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
            Self::Overloaded => (
                StatusCode::SERVICE_UNAVAILABLE,
                "overloaded",
                "The server has no room for this request, so it was not run. Ask again with the same key.".into(),
            ),
            Self::ShuttingDown => (
                StatusCode::SERVICE_UNAVAILABLE,
                "shutting_down",
                "The server is shutting down, so this request was not run. Ask again with the same key.".into(),
            ),
            Self::OutcomeUnknown(_) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "outcome_unknown",
                "Outcome unknown: the first request with this idempotency key may have taken effect, and will not be run again. Check before sending it with a new key.".into(),
            ),
        }
    }

    /// Whether asking again with the same key can bring another answer.
    fn is_temporary(&self) -> bool {
        matches!(
            self,
            Self::StillRunning | Self::StoreUnavailable | Self::Overloaded | Self::ShuttingDown
        )
    }

    pub(super) fn into_response(self, protocol: Protocol) -> Response<Body> {
        let mut response = match protocol {
            Protocol::Http => self.document(),
            Protocol::Grpc(content_type) => self.trailers_only(content_type),
        };
        let extensions = response.extensions_mut();
        match self {
            Self::OutcomeUnknown(key) => _ = extensions.insert(key),
            _ => _ = extensions.insert(DidNotAct),
        }
        response
    }

    /// As `application/problem+json` (RFC 9457).
    fn document(&self) -> Response<Body> {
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
        if self.is_temporary() {
            headers.insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS.into());
            // Not every client retries a 409 unless told to.
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("true"));
        } else if let Self::OutcomeUnknown(_) = self {
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        response
    }

    fn trailers_only(&self, content_type: HeaderValue) -> Response<Body> {
        let (status, code, detail) = self.describe();
        let status = match status {
            StatusCode::CONFLICT => grpc::ABORTED,
            StatusCode::PAYLOAD_TOO_LARGE => grpc::RESOURCE_EXHAUSTED,
            StatusCode::INTERNAL_SERVER_ERROR => grpc::UNKNOWN,
            StatusCode::SERVICE_UNAVAILABLE => grpc::UNAVAILABLE,
            _ => grpc::INVALID_ARGUMENT,
        };
        // A negative pushback says not to try again.
        let pushback = match self.is_temporary() {
            true => i32::from(RETRY_AFTER_SECONDS) * 1000,
            false => -1,
        };
        // The message is percent-encoded, and a header's name may have a percent sign.
        let message = format!("{code}: {detail}").replace('%', "%25");

        let mut response = Response::new(Body::empty());
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, content_type);
        headers.insert(&grpc::STATUS, u16::from(status).into());
        headers.insert("grpc-message", message.try_into().expect("printable ASCII"));
        headers.insert(&grpc::PUSHBACK, pushback.into());
        response
    }
}
