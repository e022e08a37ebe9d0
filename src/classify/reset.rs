//! The many ways of saying when a quota resets. A header's name does not tell which it uses.

use std::time::Duration;

use http::HeaderMap;

use jiff::{SignedDuration, Timestamp};

use crate::clock;
use crate::header::{self, http_date};

/// A number this large is a Unix time (September 2001 or later), not a duration.
const EPOCH_SECONDS: f64 = 1e9;
const EPOCH_MILLISECONDS: f64 = 1e12;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reset {
    /// `30` or `1.5`, read as seconds.
    Number(Duration),
    /// `6m0s` or `12ms`.
    After(Duration),
    /// Unix time in seconds or milliseconds, RFC 3339, or an HTTP date.
    At(Timestamp),
}

impl Reset {
    /// No real window outlasts a month.
    pub(crate) const LONGEST: Duration = Duration::from_secs(32 * 24 * 60 * 60);

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let Some(number) = header::first_number(text) else {
            let after = text
                .parse()
                .ok()
                .and_then(|after: SignedDuration| after.try_into().ok());
            return after
                .map(Self::After)
                .or_else(|| text.parse().ok().or_else(|| http_date(text)).map(Self::At));
        };
        if number < EPOCH_SECONDS {
            return Some(Self::Number(clock::seconds(number)));
        }
        let milliseconds = if number < EPOCH_MILLISECONDS {
            number * 1000.0
        } else {
            number
        };
        Timestamp::from_millisecond(milliseconds.round() as i64)
            .ok()
            .map(Self::At)
    }

    pub(crate) fn time_left(self, headers: &HeaderMap, now: Timestamp) -> Duration {
        match self {
            Self::Number(after) | Self::After(after) => after,
            Self::At(time) => time
                .duration_since(server_time(headers, now))
                .try_into()
                .unwrap_or_default(),
        }
    }
}

/// The server's time, from `Date`, since our clock may be off. `Date` has only whole seconds, so
/// our clock is used when it shows the same second.
fn server_time(headers: &HeaderMap, now: Timestamp) -> Timestamp {
    header::date(headers)
        .filter(|date| date.as_second() != now.as_second())
        .unwrap_or(now)
}
