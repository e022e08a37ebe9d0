//! What each caller does, and how the upstream treats each of its attempts.

use std::io::ErrorKind;
use std::time::Duration;

use http::Method;

use super::dice::Dice;
use super::stream::Stream;
use crate::support::ms;

pub const HOSTS: [&str; 2] = ["a.test", "b.test"];

const IO_ERRORS: [ErrorKind; 14] = [
    ErrorKind::AddrNotAvailable,
    ErrorKind::BrokenPipe,
    ErrorKind::ConnectionAborted,
    ErrorKind::ConnectionRefused,
    ErrorKind::ConnectionReset,
    ErrorKind::HostUnreachable,
    ErrorKind::InvalidData,
    ErrorKind::NetworkDown,
    ErrorKind::NetworkUnreachable,
    ErrorKind::NotConnected,
    ErrorKind::NotFound,
    ErrorKind::PermissionDenied,
    ErrorKind::TimedOut,
    ErrorKind::UnexpectedEof,
];

#[derive(Debug)]
pub struct Plan {
    pub start: Duration,
    pub host: usize,
    pub method: Method,
    pub grpc: bool,
    pub repeatable: bool,
    pub never_retry: bool,
    pub own_key: bool,
    pub deadline: Option<Duration>,
    pub upload: Stream,
    pub in_memory: bool,
    /// The caller drops the call after this many polls, so at whichever await point it is.
    pub patience_in_polls: Option<u32>,
    pub patience: Option<Duration>,
    pub frames_wanted: u32,
    /// The last step repeats.
    pub script: Vec<Step>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub reading: Reading,
    pub latency: Duration,
    pub answer: Answer,
    /// The wait that the answer asks for.
    pub delay: Option<Duration>,
    pub should_retry: Option<bool>,
    /// The calls that it says are left in its quota.
    pub remaining: Option<u32>,
    pub body: Stream,
}

#[derive(Clone, Copy, Debug)]
pub enum Reading {
    Frames(u32),
    /// Goes on after the answer, as on an HTTP/2 connection.
    Background,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Status(u16),
    Grpc(u8),
    Refuse,
    Reset,
    UnknownError,
    Hang,
    /// The write is made and answered 303, and the next hop answers 429 or cannot be reached.
    Redirect {
        throttled: bool,
    },
    /// The write is made, and a lower layer then fails on a socket of its own.
    FailsAfterWrite(ErrorKind),
    /// The write is made, and a lower layer then wraps a client's refusal of a call of its own.
    WrapsRefusal,
}

impl Plan {
    pub fn random(dice: &mut Dice, spread: u32, trouble: u32) -> Self {
        use Method as M;
        let (grpc, in_memory) = (dice.percent(15), dice.percent(50));
        Self {
            start: dice.millis(0..=spread),
            host: dice.pick(&[0, 0, 0, 1]),
            method: match grpc {
                true => M::POST,
                false => dice.pick(&[M::GET, M::PUT, M::DELETE, M::POST, M::POST, M::PATCH]),
            },
            grpc,
            repeatable: dice.percent(15),
            never_retry: dice.percent(5),
            own_key: dice.percent(15),
            // A quiet gRPC stream may rightly last for ever, unless it has a deadline.
            deadline: dice.maybe(if grpc { 100 } else { 15 }, |dice| dice.millis(0..=400)),
            upload: match in_memory {
                true => Stream::of(dice.bytes(64)),
                false => Stream::random(dice),
            },
            in_memory,
            patience_in_polls: dice.maybe(12, |dice| dice.roll(0..=8)),
            patience: dice.maybe(12, |dice| dice.millis(0..=150)),
            frames_wanted: dice.pick(&[0, 1, u32::MAX, u32::MAX]),
            script: (0..dice.roll(1..=5))
                .map(|_| Step::random(dice, grpc, trouble))
                .collect(),
        }
    }

    pub fn step(&self, attempt: usize) -> &Step {
        &self.script[attempt.min(self.script.len() - 1)]
    }
}

impl Step {
    fn random(dice: &mut Dice, grpc: bool, trouble: u32) -> Self {
        use Answer::*;
        let statuses = [400, 404, 408, 409, 425, 429, 429, 500, 502, 503, 503, 504];
        let answer = match dice.roll(0..=9) {
            _ if !dice.percent(trouble) => Status(200),
            0..=3 => dice.pick(&[Refuse, Refuse, Reset, Reset, UnknownError, Hang]),
            4 if dice.percent(50) => match dice.roll(0..=2) {
                0 if !grpc => Redirect {
                    throttled: dice.percent(50),
                },
                1 => WrapsRefusal,
                _ => FailsAfterWrite(dice.pick(&IO_ERRORS)),
            },
            _ if grpc => Grpc(dice.pick(&[5, 8, 13, 14, 14, 14])),
            _ => Status(dice.pick(&statuses)),
        };
        let asks = matches!(answer, Status(429 | 503) | Grpc(8 | 14));
        let rules = matches!(answer, Status(400..));
        let slowest = dice.pick(&[0, 5, 20, 80]);
        Self {
            reading: match dice.roll(0..=9) {
                _ if answer == Refuse => Reading::Frames(0),
                0 | 1 => Reading::Frames(dice.roll(0..=2)),
                2 => Reading::Background,
                _ => Reading::Frames(u32::MAX),
            },
            // A real first hop is never answered within the poll that sends it.
            latency: dice.millis(0..=slowest) + ms(matches!(answer, Redirect { .. }).into()),
            answer,
            delay: dice.maybe(50 * u32::from(asks), |dice| dice.millis(0..=120)),
            should_retry: dice.maybe(10 * u32::from(rules), |dice| dice.percent(50)),
            remaining: dice.maybe(2, |dice| dice.roll(0..=5)),
            body: match answer {
                Grpc(_) => Stream::default(),
                _ => Stream::random(dice),
            },
        }
    }
}
