//! The idle limit and the deadline of a response body.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::upload::{Progress, Upload};
use crate::clock;
use crate::error::Phase;

/// Runs only while the reader is waiting for the server, and is not armed until it has to.
#[derive(Default)]
pub(super) struct BodyTimer {
    idle: Option<Duration>,
    deadline: Option<Instant>,
    waiting: Option<Box<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    since: Option<Instant>,
    sleep: Option<Pin<Box<Sleep>>>,
    /// A server may answer early and stay silent until it has the whole request.
    upload: Option<Upload>,
}

impl BodyTimer {
    #[inline]
    pub(super) fn new(
        idle: Option<Duration>,
        deadline: Option<Instant>,
        upload: Option<Upload>,
    ) -> Self {
        let moving = upload.filter(|upload| {
            idle.is_some() && !matches!(upload.progress(), Progress::Ended { .. })
        });
        let waiting = moving.map(|upload| {
            Box::new(Waiting {
                upload: Some(upload),
                ..Waiting::default()
            })
        });
        Self {
            idle,
            deadline,
            waiting,
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Notes a frame that is not the last, and says whether it came in time.
    #[inline]
    pub(super) fn accept_frame(&mut self) -> bool {
        if let Some(waiting) = &mut self.waiting {
            waiting.since = None;
        }
        self.deadline
            .is_none_or(|deadline| Instant::now() <= deadline)
    }

    pub(super) fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Phase> {
        if self.idle.is_none() && self.deadline.is_none() {
            return Poll::Pending;
        }
        let waiting = self.waiting.get_or_insert_default();
        let since = *waiting.since.get_or_insert_with(Instant::now);
        loop {
            // Expiry only moves later, so a timer that is already armed can be left to run out.
            if let Some(sleep) = &mut waiting.sleep {
                ready!(sleep.as_mut().poll(cx));
            }
            let active = match waiting.upload.as_ref().map(Upload::progress) {
                Some(
                    Progress::Sending { since: at, .. }
                    | Progress::Starved { since: at }
                    | Progress::Ended { at, .. },
                ) => since.max(at),
                _ => since,
            };
            let idle_ends = self.idle.map(|idle| clock::after(active, idle));
            let Some(expiry) = clock::earliest(idle_ends, self.deadline) else {
                return Poll::Pending;
            };
            match &mut waiting.sleep {
                Some(sleep) if sleep.deadline() >= expiry => {
                    return Poll::Ready(if Some(expiry) == self.deadline {
                        Phase::Deadline
                    } else {
                        Phase::Idle
                    });
                }
                Some(sleep) => sleep.as_mut().reset(expiry),
                None => waiting.sleep = Some(Box::pin(sleep_until(expiry))),
            }
        }
    }
}
