//! The values that are one number or one piece of text, each with the check that its setter makes.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use serde::de::{Deserialize, Deserializer, Error};

use super::inherit::Inherit;
use super::quantity::{UNREADABLE, count, duration, rate, real, size};
use super::value::{Value, read};
use crate::call::RepeatRules;
use crate::check::{self, Checked};
use crate::classify::GrpcCodes;
use crate::telemetry::GRPC_CODES;
use crate::{Jitter, Rate, ResilienceLayer};

/// Defines a newtype from what it wraps, what an error says was expected, and its parser. The
/// parser gets trimmed text, in which each run of any kind of space is one plain space.
macro_rules! scalars {
    ($($name:ident($inner:ty), $expected:expr, $parse:expr;)*) => {$(
        #[derive(Clone)]
        pub(super) struct $name(pub(super) $inner);

        impl Value for $name {
            const EXPECTED: &str = $expected;

            fn from_text<E: Error>(text: &str) -> Result<Self, E> {
                parse(text, $expected, $parse).map(Self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                read(deserializer)
            }
        }

        impl From<$name> for $inner {
            fn from(value: $name) -> Self {
                value.0
            }
        }

        impl Inherit for $name {}
    )*};
}

fn parse<T, E: Error>(text: &str, expected: &str, parser: fn(&str) -> Checked<T>) -> Result<T, E> {
    let tidy = Vec::from_iter(text.split_whitespace()).join(" ");
    parser(&tidy).map_err(|rule| match rule {
        UNREADABLE => E::custom(format_args!("expected {expected}, not {text:?}")),
        rule => E::custom(format_args!("{text:?} {rule}")),
    })
}

const DURATION: &str = r#"a duration with a unit, such as "250ms" or "1m 30s""#;

scalars! {
    Flag(bool), "true or false", flag;
    Enabled(bool), "true, false or a table of settings", flag;
    Off(()), "false or a table of settings", |text| check::require(is_unlimited(text), (), UNREADABLE);
    Count(u32), "a whole number, 0 or more", count;
    Callers(usize), "a whole number, 0 or more", |text| Ok(count(text)? as usize);
    Positive(u32), "a whole number, 1 or more", |text| check::positive(count(text)?);
    Fraction(f64), r#"a share, such as 0.5 or "50%""#, |text| check::fraction(real(text)?);
    NonNegative(f64), "a number", |text| check::non_negative(real(text)?);
    Growth(f64), "a number", |text| check::growth(real(text)?);
    Size(usize), r#"a size, such as "4 MiB""#, size;
    Delay(Duration), DURATION, duration;
    Timeout(Duration), DURATION, |text| check::time_limit(duration(text)?);
    TimeLimit(Option<Duration>), r#"a duration with a unit, such as "250ms" or "1m 30s", or "unlimited""#, |text| {
        (!is_unlimited(text)).then(|| check::time_limit(duration(text)?)).transpose()
    };
    OpenPeriod(Duration), "a duration with a unit, or a table with `first` and `longest`", duration;
    Name(String), "a name", |text| check::name(text).map(String::from);
    Header(HeaderName), "a header name", check::header_name;
    ContentType(HeaderValue), "a header value", |text| check::name(text)?.parse().or(Err(UNREADABLE));
    Unlimited(()), r#""unlimited" or a table with `per_success` and `reserve`"#, |text| {
        check::require(text.eq_ignore_ascii_case("unlimited"), (), UNREADABLE)
    };
    RateOrUnlimited(Option<Rate>), r#"a rate, such as "50/s" or "1000 per 15m", or "unlimited""#, |text| {
        (!is_unlimited(text)).then(|| rate(&text.to_lowercase())).transpose()
    };
    Preset(fn() -> ResilienceLayer), r#""default", "llm" or "proxy""#, |text| {
        match text.to_lowercase().as_str() {
            "default" => Ok(ResilienceLayer::new as fn() -> _),
            "proxy" => Ok(ResilienceLayer::proxy),
            #[cfg(feature = "llm")]
            "llm" => Ok(ResilienceLayer::llm),
            #[cfg(not(feature = "llm"))]
            "llm" => Err("needs a program built with tower-steady's `llm` feature"),
            _ => Err(UNREADABLE),
        }
    };
    JitterKind(Jitter), r#""full", "decorrelated", "none" or a share such as "20%""#, |text| {
        match text.to_lowercase().as_str() {
            "full" => Ok(Jitter::Full),
            "decorrelated" => Ok(Jitter::Decorrelated),
            "none" => Ok(Jitter::None),
            share => check::fraction(real(share)?).map(Jitter::Proportional),
        }
    };
    Window(WindowSize), r#"a number of calls, such as "30 calls", or a duration"#, |text| {
        let text = text.to_lowercase();
        match text.strip_suffix("calls").or(text.strip_suffix("call")) {
            Some(calls) => check::positive(count(calls.trim_end())?).map(WindowSize::Calls),
            None => check::time_limit(duration(&text)?).map(WindowSize::Time),
        }
    };
    HedgeAfter(HedgeDelay), r#"a duration, such as "50ms", or a percentile, such as "p99""#, |text| {
        let Some(Ok(rank)) = text.strip_prefix(['p', 'P']).map(str::parse::<f64>) else {
            return duration(text).map(HedgeDelay::Fixed);
        };
        let share = check::fraction(rank / 100.0).or(Err("must be above p0 and at most p100"));
        share.map(HedgeDelay::Percentile)
    };
    GrpcCode(i32), r#"a gRPC error code, such as "UNAVAILABLE" or 14"#, |text| {
        let letters = |name: &str| name.to_uppercase().replace(['_', '-', ' '], "");
        let named = (0..).zip(GRPC_CODES).find(|(_, known)| letters(known) == letters(text));
        let code = named.map(|(code, _)| code).or(text.parse().ok()).ok_or(UNREADABLE)?;
        GrpcCodes::new([code]).map(|_| code)
    };
    IdempotentPath(String), "a gRPC service, a gRPC method or an exact path", |text| {
        RepeatRules::default().add_path(text).map(|()| text.into())
    };
    Status(StatusCode), "an HTTP status from 200 to 599", |text| {
        let is_final = |status: &StatusCode| (200..600).contains(&status.as_u16());
        text.parse().ok().filter(is_final).ok_or(UNREADABLE)
    };
    // A misspelt method would parse as an extension, and its requests would go without keys.
    WriteMethod(Method), "POST, PATCH, PUT or DELETE", |text| {
        let mut writes = [Method::POST, Method::PATCH, Method::PUT, Method::DELETE].into_iter();
        writes.find(|method| method.as_str().eq_ignore_ascii_case(text)).ok_or(UNREADABLE)
    };
}

/// "unlimited" becomes `Duration::MAX`, since an unset limit would get the default.
impl From<TimeLimit> for Duration {
    fn from(limit: TimeLimit) -> Self {
        limit.0.unwrap_or(Self::MAX)
    }
}

fn is_unlimited(text: &str) -> bool {
    matches!(text.to_lowercase().as_str(), "unlimited" | "none") || flag(text) == Ok(false)
}

fn flag(text: &str) -> Checked<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(UNREADABLE),
    }
}

#[derive(Clone)]
pub(super) enum WindowSize {
    Calls(u32),
    Time(Duration),
}

#[derive(Clone)]
pub(super) enum HedgeDelay {
    Fixed(Duration),
    Percentile(f64),
}

/// Text whose spaces and line ends are part of it.
#[derive(Clone, serde::Deserialize)]
#[serde(transparent)]
pub(super) struct Text(#[serde(deserialize_with = "read")] pub(super) String);

impl Value for String {
    const EXPECTED: &str = "text in quotes";

    fn from_text<E: Error>(text: &str) -> Result<Self, E> {
        Ok(text.into())
    }
}

impl Inherit for Text {}
