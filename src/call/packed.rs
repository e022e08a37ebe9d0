use http::{HeaderMap, HeaderName, HeaderValue};

use super::pool::Pool;

/// A larger buffer is not kept for another call.
const MAX_KEPT: usize = 4096;
/// Before each header: its name's length in two bytes, its value's in four, and a sensitive flag.
const PREFIX: usize = 8;

thread_local! {
    static UNUSED: Pool<Vec<u8>> = const { Pool::new() };
}

/// Headers serialised into one reused buffer. Cloning a `HeaderMap` allocates for the map and for
/// most values, and every call would pay for that although few are retried.
pub(super) struct PackedHeaders(Vec<u8>);

impl PackedHeaders {
    #[inline]
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let mut bytes = Pool::take(&UNUSED).unwrap_or_else(|| Vec::with_capacity(384));
        for (name, value) in headers {
            let (name, text) = (name.as_str().as_bytes(), value.as_bytes());
            let sensitive = u64::from(value.is_sensitive());
            let prefix = name.len() as u64 | (text.len() as u64) << 16 | sensitive << 48;
            bytes.extend_from_slice(&prefix.to_le_bytes());
            bytes.extend_from_slice(name);
            bytes.extend_from_slice(text);
        }
        Self(bytes)
    }

    pub(super) fn unpack(&self) -> Option<HeaderMap> {
        let (mut headers, mut rest) = (HeaderMap::new(), &self.0[..]);
        while let Some(&[n0, n1, v0, v1, v2, v3, sensitive, _]) = rest.split_off(..PREFIX) {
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

impl Drop for PackedHeaders {
    #[inline]
    fn drop(&mut self) {
        let mut bytes = std::mem::take(&mut self.0);
        if bytes.capacity() <= MAX_KEPT {
            // The buffer outlives the call, and the credentials in it must not.
            bytes.fill(0);
            bytes.clear();
            Pool::put(&UNUSED, bytes);
        }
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
            let unpacked = PackedHeaders::of(&headers).unpack().unwrap();
            let lines = |headers: &HeaderMap| -> Vec<_> {
                headers.iter().map(|(name, value)| (name.clone(), value.clone(), value.is_sensitive())).collect()
            };
            prop_assert_eq!(lines(&unpacked), lines(&headers));
        }
    }
}
