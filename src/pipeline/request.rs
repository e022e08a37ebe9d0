//! The request on its way down, and the copy that is kept for sending it again.

use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Request, Version};
use smallvec::SmallVec;

use super::call::Call;
use crate::body::Replay;
use crate::policy::RequestPolicy;

const SENT: &str = "a stage looked at a request that was already sent";

/// Stages pass this by reference, so the request is moved only once, when it is sent.
pub(crate) struct Outbound<B>(Option<(Parts, Replay<B>)>);

impl<B> Outbound<B> {
    #[inline]
    pub(crate) fn new(request: Request<Replay<B>>) -> Self {
        Self(Some(request.into_parts()))
    }

    #[inline]
    pub(crate) fn is_unsent(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(crate) fn head(&self) -> &Parts {
        &self.0.as_ref().expect(SENT).0
    }

    #[inline]
    pub(crate) fn head_mut(&mut self) -> &mut Parts {
        &mut self.0.as_mut().expect(SENT).0
    }

    #[inline]
    pub(crate) fn body(&self) -> &Replay<B> {
        &self.0.as_ref().expect(SENT).1
    }

    #[inline]
    pub(crate) fn policy(&self) -> Option<&RequestPolicy> {
        self.head().extensions.get()
    }

    #[inline]
    pub(crate) fn take(&mut self) -> (Parts, Replay<B>) {
        self.0.take().expect(SENT)
    }
}

/// The request as it was before any lower layer touched it.
pub(crate) struct Spare<B> {
    version: Version,
    headers: PackedHeaders,
    extensions: Extensions,
    pub(crate) body: Replay<B>,
}

impl<B> Spare<B> {
    /// `None` if the request must be sent only once. A stream is recorded up to `cap` bytes.
    #[inline]
    pub(crate) fn of(request: &Outbound<B>, cap: usize) -> Option<Self> {
        if request.policy().is_some_and(|policy| policy.never_retry) {
            return None;
        }
        let head = request.head();
        Some(Self {
            body: request.body().spare(cap)?,
            version: head.version,
            headers: PackedHeaders::new(&head.headers),
            extensions: head.extensions.clone(),
        })
    }

    pub(crate) fn request(&self, call: &Call<'_>) -> Option<Outbound<B>> {
        let mut request = Request::new(self.body.spare(0)?);
        *request.method_mut() = call.asked.method.clone();
        *request.uri_mut() = call.dependency.uri().clone();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.headers.unpack()?;
        *request.extensions_mut() = self.extensions.clone();
        Some(Outbound::new(request))
    }
}

/// Headers copied end to end. Cloning a `HeaderMap` allocates for the map and for most values,
/// which every healthy call would pay for a retry that it never makes.
struct PackedHeaders(SmallVec<[u8; 512]>);

/// Before each header: its name's length in two bytes, its value's in four, and a sensitive flag.
const PREFIX: usize = 7;

impl PackedHeaders {
    #[inline]
    fn new(headers: &HeaderMap) -> Self {
        let mut bytes = SmallVec::new();
        for (name, value) in headers {
            let name = name.as_str().as_bytes();
            let prefix = name.len() as u64
                | (value.len() as u64) << 16
                | u64::from(value.is_sensitive()) << 48;
            bytes.extend_from_slice(&prefix.to_le_bytes()[..PREFIX]);
            bytes.extend_from_slice(name);
            bytes.extend_from_slice(value.as_bytes());
        }
        Self(bytes)
    }

    fn unpack(&self) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        let mut rest = self.0.as_slice();
        while let Some(&[n0, n1, v0, v1, v2, v3, sensitive]) = rest.split_off(..PREFIX) {
            let name = rest.split_off(..usize::from(u16::from_le_bytes([n0, n1])))?;
            let value = rest.split_off(..u32::from_le_bytes([v0, v1, v2, v3]) as usize)?;
            let mut value = HeaderValue::from_bytes(value).ok()?;
            value.set_sensitive(sensitive == 1);
            headers
                .try_append(HeaderName::from_lowercase(name).ok()?, value)
                .ok()?;
        }
        Some(headers)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn headers_survive_packing(lines in prop::collection::vec(("[a-c-]{1,2}|accept", "[ -~é\t]{0,300}", any::<bool>()), 0..12)) {
            let mut headers = HeaderMap::new();
            for (name, value, sensitive) in lines {
                let mut value = HeaderValue::from_bytes(value.as_bytes()).unwrap();
                value.set_sensitive(sensitive);
                headers.append(name.parse::<HeaderName>().unwrap(), value);
            }
            let unpacked = PackedHeaders::new(&headers).unpack().unwrap();
            let lines = |headers: &HeaderMap| -> Vec<_> {
                headers.iter().map(|(name, value)| (name.clone(), value.clone(), value.is_sensitive())).collect()
            };
            prop_assert_eq!(lines(&unpacked), lines(&headers));
        }
    }
}
