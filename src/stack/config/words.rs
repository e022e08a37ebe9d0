//! Values that are names or choices, in any letter case.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::quantity::{Fraction, Positive, Timeout};
use super::value::{UNREADABLE, scalars};
use crate::check;
use crate::classify::GrpcCodes;
use crate::pipeline::RepeatRules;
use crate::retry::Jitter;

/// From code 1 on, without underscores.
const GRPC_CODES: [&str; 16] = [
    "cancelled",
    "unknown",
    "invalidargument",
    "deadlineexceeded",
    "notfound",
    "alreadyexists",
    "permissiondenied",
    "resourceexhausted",
    "failedprecondition",
    "aborted",
    "outofrange",
    "unimplemented",
    "internal",
    "unavailable",
    "dataloss",
    "unauthenticated",
];

#[derive(Clone, Copy)]
pub(super) enum Preset {
    Default,
    Llm,
    Proxy,
}

#[derive(Clone)]
pub(super) enum Window {
    Calls(u32),
    Time(Duration),
}

#[derive(Clone)]
pub(super) enum HedgeDelay {
    Fixed(Duration),
    Percentile(f64),
}

#[derive(Clone)]
pub(super) struct GrpcCode(pub(super) i32);

#[derive(Clone)]
pub(super) struct IdempotentPath(pub(super) String);

#[derive(Clone)]
pub(super) struct Name(pub(super) String);

scalars! {
    bool, "true or false", |text| match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(UNREADABLE),
    };
    Preset, "\"default\", \"llm\" or \"proxy\"", |text| match text.to_lowercase().as_str() {
        "default" => Ok(Self::Default),
        "llm" => Ok(Self::Llm),
        "proxy" => Ok(Self::Proxy),
        _ => Err(UNREADABLE),
    };
    Jitter, "\"full\", \"decorrelated\", \"none\" or a share such as \"20%\"", |text| {
        match text.to_lowercase().as_str() {
            "full" => Ok(Self::Full),
            "decorrelated" => Ok(Self::Decorrelated),
            "none" => Ok(Self::None),
            share => Ok(Self::Proportional(Fraction::from_text(share)?.0)),
        }
    };
    Window, "a number of calls, such as \"30 calls\", or a duration", |text| {
        let text = text.to_lowercase();
        match text.strip_suffix("calls").or(text.strip_suffix("call")) {
            Some(calls) => Ok(Self::Calls(Positive::from_text(calls.trim_end())?.0)),
            None => Ok(Self::Time(Timeout::from_text(&text)?.0)),
        }
    };
    HedgeDelay, "a duration, such as \"50ms\", or a percentile, such as \"p99\"", |text| {
        match text.strip_prefix(['p', 'P']).and_then(|rank| rank.parse::<f64>().ok()) {
            Some(rank) => check::fraction(rank / 100.0).map(Self::Percentile).map_err(|_| "must be above p0 and at most p100"),
            None => Duration::from_text(text).map(Self::Fixed),
        }
    };
    GrpcCode, "a gRPC error code, such as \"UNAVAILABLE\" or 14", |text| {
        let name = text.to_lowercase().replace(['_', '-', ' '], "");
        let named = (1..).zip(GRPC_CODES).find(|(_, known)| *known == name);
        let code = named.map(|(code, _)| code).or(text.parse().ok()).ok_or(UNREADABLE)?;
        GrpcCodes::new([code]).map(|_| Self(code))
    };
    IdempotentPath, "a gRPC service, a gRPC method or an exact path", |text| {
        RepeatRules::default().add_path(text).map(|()| Self(text.into()))
    };
    Name, "a name", |text| check::name(text).map(|name| Self(name.into()));
    HeaderName, "a header name", |text| check::header_name(text);
    HeaderValue, "a header value", |text| check::name(text)?.parse().map_err(|_| UNREADABLE);
    StatusCode, "an HTTP status from 200 to 599", |text| {
        let is_final = |status: &Self| (200..600).contains(&status.as_u16());
        text.parse().ok().filter(is_final).ok_or(UNREADABLE)
    };
    // A misspelt method would parse as an extension, and its requests would quietly go without keys.
    Method, "POST, PATCH, PUT or DELETE", |text| {
        let writes = [Self::POST, Self::PATCH, Self::PUT, Self::DELETE];
        writes.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(text)).ok_or(UNREADABLE)
    };
}
