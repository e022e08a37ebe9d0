//! Carries a report into a `tonic::Status`, which tonic builds from headers alone.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Report, StopReason};

/// No response has this header, and tonic strips it from everything that it sends. So a handler
/// that passes a status on does not pass on the report, which would be false for its own caller.
static CARRIER: HeaderName = HeaderName::from_static("grpc-message-type");
const LABEL: &str = "tower-steady-report";

/// Whether the request comes from a generated tonic client, rather than through a proxy.
#[inline]
pub(crate) fn ends_in_tonic(request: &http::Extensions) -> bool {
    request.get::<tonic::GrpcMethod<'static>>().is_some()
}

impl Report {
    pub(crate) fn write_to(&self, headers: &mut HeaderMap) {
        let Self {
            attempts,
            stop,
            processed,
            processed_earlier,
            key,
        } = self;
        let facts = format!("{LABEL} {attempts} {stop} {processed} {processed_earlier} ");
        let key = key.as_ref().map_or(&[][..], HeaderValue::as_bytes);
        if let Ok(mut value) = HeaderValue::from_bytes(&[facts.as_bytes(), key].concat()) {
            value.set_sensitive(true);
            _ = headers.try_insert(&CARRIER, value);
        }
    }

    pub(crate) fn read_from(headers: &HeaderMap) -> Option<Self> {
        let value = headers.get(&CARRIER)?.as_bytes();
        let mut fields = value.splitn(6, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        text().filter(|label| *label == LABEL)?;
        Some(Self {
            attempts: text()?.parse().ok()?,
            stop: StopReason::named(text()?)?,
            processed: text()?.parse().ok()?,
            processed_earlier: text()?.parse().ok()?,
            key: fields.next().and_then(secret),
        })
    }
}

fn secret(key: &[u8]) -> Option<HeaderValue> {
    let mut key = HeaderValue::from_bytes(key).ok()?;
    key.set_sensitive(true);
    (!key.is_empty()).then_some(key)
}
