//! Turns the fuzzer's bytes into fields.

use http::{HeaderMap, HeaderValue};

/// Each line's first byte picks one of `names`, and the rest is its value.
pub fn fields<'a>(
    data: &'a [u8],
    names: &'static [&'static str],
) -> impl Iterator<Item = (&'static str, &'a [u8])> {
    data.split(|byte| *byte == b'\n')
        .filter_map(<[u8]>::split_first)
        .map(|(pick, value)| (names[usize::from(*pick) % names.len()], value))
}

pub fn headers(data: &[u8], names: &'static [&'static str]) -> HeaderMap {
    fields(data, names)
        .filter_map(|(name, value)| {
            Some((name.parse().ok()?, HeaderValue::from_bytes(value).ok()?))
        })
        .collect()
}
