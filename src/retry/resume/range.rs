//! Which bytes of which version a response holds, by sections 8.8, 13.1.5 and 14 of RFC 9110.

use std::ops::Range;

use http::header::{
    ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, IF_RANGE,
    LAST_MODIFIED, RANGE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use jiff::SignedDuration;

use crate::header;

/// `Last-Modified` is a strong validator only if `Date` is this much later. A second would do, but
/// the two may come from different clocks.
const STRONG_DATE_AGE: SignedDuration = SignedDuration::from_secs(60);

/// The bytes of one representation that the caller is still owed.
#[derive(Debug)]
pub(super) struct Remainder {
    validator: Validator,
    encoding: Option<HeaderValue>,
    bytes: Range<u64>,
    complete_length: Option<u64>,
}

#[derive(Debug)]
enum Validator {
    Tag(HeaderValue),
    /// `Last-Modified` and `Date`, which are parsed only when a download has broken.
    Date {
        modified: HeaderValue,
        sent: HeaderValue,
    },
}

impl Remainder {
    /// All of a response's body, unless its head shows that it cannot be resumed.
    pub(super) fn of(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let validator = Validator::of(headers)?;
        // Require `Content-Length`: a decompression layer removes it and keeps the `ETag`, and
        // ranges count the compressed bytes.
        let length = content_length(headers)?;
        let refuses_ranges = (headers.get(ACCEPT_RANGES)).is_some_and(|units| is(units, "none"));
        let (bytes, complete_length) = position(status, headers, Some(length))?;
        let encoding = encoding(headers)?.cloned();
        (!refuses_ranges).then_some(Self {
            validator,
            encoding,
            bytes,
            complete_length,
        })
    }

    pub(super) fn len(&self) -> u64 {
        self.bytes.end.saturating_sub(self.bytes.start)
    }

    pub(super) fn advance(&mut self, bytes: u64) {
        self.bytes.start = self.bytes.start.saturating_add(bytes);
    }

    /// Whether anything is left, and the validator is strong.
    pub(super) fn can_be_asked_for(&self) -> bool {
        let date = |value| header::http_date(header::text(value)?);
        let is_strong = match &self.validator {
            Validator::Tag(_) => true,
            Validator::Date { modified, sent } => (date(sent).zip(date(modified)))
                .is_some_and(|(sent, modified)| sent.duration_since(modified) >= STRONG_DATE_AGE),
        };
        is_strong && self.len() > 0
    }

    /// Makes a request ask for these bytes, in place of any range of its own.
    pub(super) fn ask(&self, headers: &mut HeaderMap) -> Option<()> {
        let Range { start, end } = self.bytes;
        let range = match self.complete_length == Some(end) {
            true => format!("bytes={start}-"),
            false => format!("bytes={start}-{}", end - 1),
        };
        let (Validator::Tag(validator)
        | Validator::Date {
            modified: validator,
            ..
        }) = &self.validator;
        headers.try_insert(RANGE, range.try_into().ok()?).ok()?;
        headers.try_insert(IF_RANGE, validator.clone()).ok()?;
        Some(())
    }

    /// The length of a response's body, if it is certain to be the next of these bytes.
    ///
    /// Some servers ignore `If-Range`, so the response's own validator must match too.
    pub(super) fn continued_by(&self, status: StatusCode, headers: &HeaderMap) -> Option<u64> {
        let length = match headers.contains_key(CONTENT_LENGTH) {
            true => Some(content_length(headers)?),
            false => None,
        };
        let (bytes, complete_length) = position(status, headers, length)?;
        let same_length = match (self.complete_length, complete_length) {
            (Some(ours), Some(theirs)) => ours == theirs,
            // Without both totals, only `Content-Length` shows that the part was not decompressed.
            _ => length.is_some(),
        };
        let same_encoding = match (&self.encoding, encoding(headers)?) {
            (Some(ours), Some(theirs)) => trimmed(ours).eq_ignore_ascii_case(trimmed(theirs)),
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        };
        let is_next = bytes.start == self.bytes.start && bytes.end <= self.bytes.end;
        (self.validator.matches(headers) && same_length && same_encoding && is_next)
            .then_some(bytes.end - bytes.start)
    }
}

impl Validator {
    fn of(headers: &HeaderMap) -> Option<Self> {
        // `If-Range` may use a date only when there is no `ETag`, not even a weak one.
        if !headers.contains_key(ETAG) {
            return Some(Self::Date {
                modified: only(headers, LAST_MODIFIED)?.clone(),
                sent: only(headers, DATE)?.clone(),
            });
        }
        let tag = only(headers, ETAG)?;
        let is_weak = matches!(trimmed(tag), [b'W' | b'w', b'/', ..] | b"" | b"\"\"");
        (!is_weak).then(|| Self::Tag(tag.clone()))
    }

    fn matches(&self, headers: &HeaderMap) -> bool {
        let (name, ours) = match self {
            Self::Tag(tag) => (ETAG, tag),
            Self::Date { modified, .. } => (LAST_MODIFIED, modified),
        };
        only(headers, name).is_some_and(|theirs| trimmed(theirs) == trimmed(ours))
    }
}

/// The byte range of a body of `length` bytes, and the length of the whole representation.
fn position(
    status: StatusCode,
    headers: &HeaderMap,
    length: Option<u64>,
) -> Option<(Range<u64>, Option<u64>)> {
    match status {
        StatusCode::OK if !headers.contains_key(CONTENT_RANGE) => Some((0..length?, length)),
        StatusCode::OK | StatusCode::PARTIAL_CONTENT => {
            let (bytes, complete) = content_range(header::text(only(headers, CONTENT_RANGE)?)?)?;
            let agrees = length.is_none_or(|length| length == bytes.end - bytes.start);
            agrees.then_some((bytes, complete))
        }
        _ => None,
    }
}

/// Reads `bytes 5-9/10` or `bytes 5-9/*`.
fn content_range(text: &str) -> Option<(Range<u64>, Option<u64>)> {
    let (unit, rest) = text.split_once([' ', '\t', '='])?;
    let (range, complete) = rest.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let bytes = integer(first)?..integer(last)?.checked_add(1)?;
    let complete = match complete.trim() {
        "*" => None,
        length => Some(integer(length)?),
    };
    let fits = !bytes.is_empty() && complete.is_none_or(|length| bytes.end <= length);
    (unit.eq_ignore_ascii_case("bytes") && fits).then_some((bytes, complete))
}

fn content_length(headers: &HeaderMap) -> Option<u64> {
    integer(only(headers, CONTENT_LENGTH)?.to_str().ok()?)
}

/// `Some(None)` for no encoding, and `None` for one that is spread over several lines.
fn encoding(headers: &HeaderMap) -> Option<Option<&HeaderValue>> {
    let mut lines = headers.get_all(CONTENT_ENCODING).iter();
    let first = lines.next().filter(|name| !is(name, "identity"));
    lines.next().is_none().then_some(first)
}

/// The header's value, unless its lines disagree.
fn only(headers: &HeaderMap, name: HeaderName) -> Option<&HeaderValue> {
    let mut lines = headers.get_all(name).into_iter();
    let first = lines.next()?;
    lines.all(|line| line == first).then_some(first)
}

fn integer(text: &str) -> Option<u64> {
    let text = text.trim();
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn is(value: &HeaderValue, word: &str) -> bool {
    trimmed(value).eq_ignore_ascii_case(word.as_bytes())
}

fn trimmed(value: &HeaderValue) -> &[u8] {
    value.as_bytes().trim_ascii()
}
