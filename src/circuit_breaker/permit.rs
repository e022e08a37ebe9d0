//! One attempt's leave to pass a circuit.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::circuit::Circuit;
use super::machine::{Attempt, Sample, Ticket};
use super::wait::wait;
use crate::classify::Health;
use crate::pipeline::Reached;

/// Dropping it frees a probe's slot.
pub(super) struct Permit<'a> {
    pub(super) circuit: &'a Circuit,
    pub(super) ticket: Option<Ticket>,
    pub(super) slow_after: Option<Duration>,
    /// A call that its caller gives up on can count as slow. A server's clients could abuse that.
    pub(super) trusts_caller: bool,
    /// When the attempt left the last queue below.
    pub(super) sent: Option<Instant>,
    pub(super) can_wait: bool,
    pub(super) is_retry: bool,
    pub(super) wait_left: Duration,
    pub(super) deadline: Option<Instant>,
}

impl Permit<'_> {
    pub(super) async fn acquire(&mut self, route: Option<u64>) -> Result<(), Option<Duration>> {
        let mut attempt = Attempt {
            route,
            can_wait: self.can_wait && !self.wait_left.is_zero(),
            ..Attempt::default()
        };
        let admitted = wait(
            self.circuit,
            &mut attempt,
            self.is_retry,
            self.wait_left,
            self.deadline,
        )
        .await;
        self.wait_left = self.wait_left.saturating_sub(attempt.waited);
        self.ticket = Some(admitted?);
        Ok(())
    }

    /// Drives an attempt that may wait in a queue below. It leaves the queue only when it is
    /// polled, so the circuit is checked before each poll, and the attempt is held if it has opened.
    #[inline]
    pub(super) async fn guard<F: Future>(
        &mut self,
        now: Instant,
        mut attempt: Pin<&mut F>,
    ) -> Result<F::Output, Option<Duration>> {
        let mut now = Some(now);
        loop {
            match poll_fn(|cx| self.poll_attempt(now.take(), attempt.as_mut(), cx)).await {
                Some(output) => return Ok(output),
                None => Box::pin(self.acquire(None)).await?,
            }
        }
    }

    /// `None` if the permit was revoked while the attempt was queued. `now` is for the first poll.
    #[inline]
    fn poll_attempt<F: Future>(
        &mut self,
        now: Option<Instant>,
        attempt: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<F::Output>> {
        if self.sent.is_some() {
            return attempt.poll(cx).map(Some);
        }
        let circuit = self.circuit;
        let is_revoked = |ticket: &mut Ticket| now.is_none() && !circuit.still_admits(*ticket);
        if let Some(ticket) = self.ticket.take_if(is_revoked) {
            circuit.record(ticket, Sample::new(Health::Neutral, false));
            // It is no new arrival.
            self.is_retry = true;
            return Poll::Ready(None);
        }
        let now = now.unwrap_or_else(Instant::now);
        let (polled, reached) = Reached::by(|| attempt.poll(cx));
        if polled.is_ready() || !reached.is_only_queued() {
            self.sent = Some(now);
        } else if let Some(ticket) = self.ticket.filter(|_| !circuit.summary().is_closed()) {
            circuit.update(|machine| machine.queued(ticket));
        }
        polled.map(Some)
    }

    #[inline]
    pub(super) fn is_slow(&self, health: Health) -> bool {
        let counts = matches!(health, Health::Success | Health::Failure) || self.trusts_caller;
        (self.slow_after.zip(self.sent))
            .is_some_and(|(limit, sent)| counts && sent.elapsed() > limit)
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.circuit.record(
                ticket,
                Sample::new(Health::Neutral, self.is_slow(Health::Neutral)),
            );
        }
    }
}
