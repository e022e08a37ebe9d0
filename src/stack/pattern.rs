//! Which requests belong to a route.

use std::fmt;

use http::Method;
use smallvec::SmallVec;

use crate::check::{self, Checked, METHODS};

/// A misspelt method would parse as an extension, and its route would match nothing.
const UNKNOWN_METHOD: &str =
    "must be a path with no spaces, after at most one standard HTTP method";
const NOT_A_PATH: &str = "must be a path that starts with `/` and has no host, \
    or a gRPC service or method such as `shop.Shop/GetItem`";

/// A method and a path prefix. A gRPC service or method is a prefix of one or two segments.
#[derive(Clone, PartialEq)]
pub(super) struct Pattern {
    method: Option<&'static str>,
    /// `None` stands for any one segment.
    segments: Vec<Option<Box<str>>>,
}

impl Pattern {
    /// Refuses text that would match nothing, or other requests than it seems to.
    pub(super) fn parse(text: &str) -> Checked<Self> {
        let known = |word: &str| {
            let mut methods = METHODS.into_iter();
            (methods.find(|method| method.eq_ignore_ascii_case(word))).ok_or(UNKNOWN_METHOD)
        };
        let (method, path) = match Vec::from_iter(check::name(text)?.split_whitespace())[..] {
            // `Query` may be a gRPC service, so only capitals make a lone word a method.
            [method] if METHODS.contains(&method) => (Some(known(method)?), "/"),
            [path] => (None, path),
            [method, path] => (Some(known(method)?), path),
            _ => return Err(UNKNOWN_METHOD),
        };
        check::require(path.starts_with('/') || is_grpc_name(path), (), NOT_A_PATH)?;
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        Ok(Self {
            method,
            segments: segments.map(parse_segment).collect::<Checked<_>>()?,
        })
    }

    /// Of the patterns that match a request, the one with the greatest value applies.
    pub(super) fn narrowness(&self) -> impl Ord + use<> {
        let literal = Vec::from_iter(self.segments.iter().map(Option::is_some));
        // The text settles a tie, so that the order in which routes are given never matters.
        let tie = self.to_string();
        (literal.len(), literal, self.method.is_some(), tie)
    }

    pub(super) fn matches(&self, target: &Target<'_>) -> bool {
        let starts = |path: &[&str]| {
            let mut pairs = self.segments.iter().zip(path);
            path.len() >= self.segments.len()
                && pairs.all(|(own, sent)| own.as_ref().is_none_or(|own| is_same(own, sent)))
        };
        // A gRPC client can put a prefix before the service, which is always second to last.
        let rpc = target.segments.last_chunk::<2>().filter(|_| target.grpc);
        self.method.is_none_or(|method| method == target.method)
            && (starts(&target.segments) || rpc.is_some_and(|rpc| starts(rpc)))
    }
}

/// A service name starts with a capital, which tells `shop.Shop/GetItem` from `example.com/items`
/// and `v1/items`.
fn is_grpc_name(text: &str) -> bool {
    let (service, method) = text.split_once('/').unwrap_or((text, ""));
    let name = service.rsplit('.').next().unwrap_or(service);
    name.starts_with(|first: char| first.is_ascii_uppercase())
        && !service.contains(':')
        && !method.trim_end_matches('/').contains('/')
}

fn parse_segment(segment: &str) -> Checked<Option<Box<str>>> {
    let in_braces = segment
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    let placeholder = in_braces.or(segment.strip_prefix(':'));
    let is_name = |name: &str| {
        name.chars()
            .all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    if segment == "*" || placeholder.is_some_and(is_name) {
        return Ok(None);
    }
    if segment.contains(['?', '#']) {
        Err("must not have a query or a fragment")
    } else if segment.contains(['*', '{', '}']) {
        Err("can have a wildcard only as one whole segment, `*` or `{name}`")
    } else if is_same(segment, ".") || is_same(segment, "..") || segment.contains(char::is_control)
    {
        Err("must not have `.` or `..` as a segment, or a control character")
    } else {
        Ok(Some(segment.into()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(method) = self.method {
            write!(f, "{method} ")?;
        }
        let segments = self
            .segments
            .iter()
            .map(|own| own.as_deref().unwrap_or("*"));
        write!(f, "/{}", Vec::from_iter(segments).join("/"))
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What patterns look at in a request.
pub(super) struct Target<'a> {
    method: &'a str,
    segments: SmallVec<[&'a str; 16]>,
    grpc: bool,
}

impl<'a> Target<'a> {
    /// Resolves `.` and `..` as a server does, so that `/search/../pay` does not match a repeatable
    /// `/search` route.
    pub(super) fn new(method: &'a Method, path: &'a str, grpc: bool) -> Self {
        let mut segments = SmallVec::new();
        for segment in path.split('/') {
            if is_same(segment, "..") {
                segments.pop();
            } else if !(segment.is_empty() || is_same(segment, ".")) {
                segments.push(segment);
            }
        }
        Self {
            method: method.as_str(),
            segments,
            grpc,
        }
    }
}

/// Whether two segments differ only in percent-encoding.
fn is_same(one: &str, other: &str) -> bool {
    decoded(one).eq(decoded(other))
}

fn decoded(segment: &str) -> impl Iterator<Item = u8> {
    let mut rest = segment.as_bytes();
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    std::iter::from_fn(move || {
        if let [b'%', high, low, after @ ..] = rest
            && let Some((high, low)) = digit(high).zip(digit(low))
        {
            rest = after;
            return Some((high * 16 + low) as u8);
        }
        rest.split_off_first().copied()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_pattern_that_is_accepted_keeps_its_meaning_when_printed_and_matches_its_own_path(
            text in "(get |POST  |GET|a\\.B)?(/{0,2}([a-c%2eE.é:*]{0,3}|\\{id\\})){0,4}",
        ) {
            let Ok(pattern) = Pattern::parse(&text) else { return Ok(()) };
            let printed = pattern.to_string();
            prop_assert_eq!(&Pattern::parse(&printed).unwrap(), &pattern);
            let (method, path) = printed.split_once(' ').unwrap_or(("PUT", &printed));
            let (method, path) = (method.parse().unwrap(), format!("{path}/more"));
            prop_assert!(pattern.matches(&Target::new(&method, &path, false)));
        }
    }
}
