//! Carries a report into a `tonic::Status`, which tonic builds from headers alone.

use http::{HeaderMap, HeaderValue};

use super::Report;
use crate::grpc;

const LABEL: &str = "tower-steady-report";

/// Whether the request comes from a generated tonic client, rather than through a proxy.
#[cfg(feature = "tonic")]
#[inline]
pub(crate) fn ends_in_tonic(request: &http::Extensions) -> bool {
    request.get::<tonic::GrpcMethod<'static>>().is_some()
}

#[cfg(not(feature = "tonic"))]
pub(crate) fn ends_in_tonic(_: &http::Extensions) -> bool {
    false
}

impl Report {
    pub(crate) fn write_to(&self, headers: &mut HeaderMap) {
        let Self {
            attempts,
            stop,
            processed,
            processed_earlier,
            key,
            ..
        } = self;
        // Remove a renamed pushback that the server forwarded. Next to our report, it would be read
        // as the server's own.
        if !headers.contains_key(&grpc::REPORT) {
            headers.remove(&grpc::UPSTREAM_PUSHBACK);
        }
        grpc::rename_pushback(headers);
        let facts = format!("{LABEL} {attempts} {stop} {processed} {processed_earlier} ");
        let key = key.as_ref().map_or(&[][..], HeaderValue::as_bytes);
        if let Ok(mut value) = HeaderValue::from_bytes(&[facts.as_bytes(), key].concat()) {
            value.set_sensitive(true);
            _ = headers.try_insert(&grpc::REPORT, value);
            if let Some(Ok(member)) =
                (self.member.as_ref()).map(|name| HeaderValue::from_bytes(name.as_bytes()))
            {
                _ = headers.try_append(&grpc::REPORT, member);
            }
        }
    }

    #[cfg(feature = "tonic")]
    pub(crate) fn read_from(headers: &HeaderMap) -> Option<Self> {
        let mut values = (headers.get_all(&grpc::REPORT).iter()).map(HeaderValue::as_bytes);
        let mut fields = values.next()?.splitn(6, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        text().filter(|label| *label == LABEL)?;
        Some(Self {
            attempts: text()?.parse().ok()?,
            stop: super::StopReason::named(text()?)?,
            processed: text()?.parse().ok()?,
            processed_earlier: text()?.parse().ok()?,
            key: fields.next().and_then(secret),
            backpressure: None,
            member: (values.next()).and_then(|name| Some(str::from_utf8(name).ok()?.into())),
        })
    }
}

#[cfg(feature = "tonic")]
fn secret(key: &[u8]) -> Option<HeaderValue> {
    let mut key = HeaderValue::from_bytes(key).ok()?;
    key.set_sensitive(true);
    (!key.is_empty()).then_some(key)
}
