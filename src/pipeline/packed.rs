use http::{HeaderMap, HeaderName, HeaderValue};

const INLINE: usize = 384;
/// Before each header: its name's length in two bytes, its value's in four, and a sensitive flag.
const PREFIX: usize = 8;

/// Headers copied end to end. Cloning a `HeaderMap` allocates for the map and for most values,
/// which every healthy call would pay for a retry that it never makes.
pub(crate) struct PackedHeaders {
    inline: [u8; INLINE],
    inline_len: usize,
    /// Holds them all instead, if they do not fit.
    overflow: Vec<u8>,
}

impl PackedHeaders {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            inline: [0; INLINE],
            inline_len: 0,
            overflow: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn pack(&mut self, headers: &HeaderMap) {
        match fill(&mut self.inline, headers) {
            Some(len) => self.inline_len = len,
            None => self.pack_on_the_heap(headers),
        }
    }

    #[inline(never)]
    fn pack_on_the_heap(&mut self, headers: &HeaderMap) {
        self.overflow = vec![
            0;
            headers
                .iter()
                .map(|(name, value)| PREFIX + name.as_str().len() + value.len())
                .sum()
        ];
        fill(&mut self.overflow, headers);
    }

    pub(super) fn unpack(&self) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        for mut rest in [&self.inline[..self.inline_len], &self.overflow] {
            while let Some(&[n0, n1, v0, v1, v2, v3, sensitive, _]) = rest.split_off(..PREFIX) {
                let name = rest.split_off(..usize::from(u16::from_le_bytes([n0, n1])))?;
                let value = rest.split_off(..u32::from_le_bytes([v0, v1, v2, v3]) as usize)?;
                let mut value = HeaderValue::from_bytes(value).ok()?;
                value.set_sensitive(sensitive == 1);
                headers
                    .try_append(HeaderName::from_lowercase(name).ok()?, value)
                    .ok()?;
            }
        }
        Some(headers)
    }
}

/// Returns the bytes written, or `None` if `buffer` is too short.
#[inline]
fn fill(buffer: &mut [u8], headers: &HeaderMap) -> Option<usize> {
    let capacity = buffer.len();
    let mut room = buffer;
    for (name, value) in headers {
        let (name, text) = (name.as_str().as_bytes(), value.as_bytes());
        let prefix =
            name.len() as u64 | (text.len() as u64) << 16 | u64::from(value.is_sensitive()) << 48;
        room.split_off_mut(..PREFIX)?
            .copy_from_slice(&prefix.to_le_bytes());
        room.split_off_mut(..name.len())?.copy_from_slice(name);
        room.split_off_mut(..text.len())?.copy_from_slice(text);
    }
    Some(capacity - room.len())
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
            let mut packed = PackedHeaders::new();
            packed.pack(&headers);
            let unpacked = packed.unpack().unwrap();
            let lines = |headers: &HeaderMap| -> Vec<_> {
                headers.iter().map(|(name, value)| (name.clone(), value.clone(), value.is_sensitive())).collect()
            };
            prop_assert_eq!(lines(&unpacked), lines(&headers));
        }
    }
}
