//! Reads a response body into the form that the store keeps.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::response::Parts;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::Answer;
use super::buffer::{BudgetExhausted, Buffer, Reservation, counted};
use super::content::Content;
use super::layer::Settings;
use super::relay::{self, Message};
use crate::body::Body;
use crate::error::BoxError;

/// Why an answer was not recorded.
pub(super) enum RecordError {
    TooLarge,
    BudgetExhausted,
    TimedOut,
    Broken(BoxError),
}

impl RecordError {
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::TooLarge => "the response body is larger than `max_response_body`",
            Self::BudgetExhausted => "other answers have used up `max_buffered`",
            Self::TimedOut => "the response body did not end within `handler_timeout`",
            Self::Broken(_) => "the response body failed",
        }
    }
}

impl From<BudgetExhausted> for RecordError {
    fn from(BudgetExhausted: BudgetExhausted) -> Self {
        Self::BudgetExhausted
    }
}

/// An answer, and its share of the memory budget.
pub(super) struct Recorded {
    pub(super) answer: Answer,
    pub(super) reservation: Arc<Reservation>,
}

/// An answer being recorded: its encoded head, and as much of its body as has been read.
pub(super) struct Recording<'a> {
    buffer: Buffer<'a>,
    body_start: usize,
    /// How long the buffer may get.
    limit: usize,
    trailers: Option<HeaderMap>,
    deadline: Instant,
}

impl<'a> Recording<'a> {
    /// Reserves memory for the known length of `body`, and reads none of it.
    pub(super) async fn start(
        head: &Parts,
        body: &Body,
        settings: &'a Settings,
        deadline: Instant,
    ) -> Result<Self, RecordError> {
        let known = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if known > settings.max_response_body {
            return Err(RecordError::TooLarge);
        }
        let head = Answer::encode_head(head);
        let limit = head.len().saturating_add(settings.max_response_body);
        let mut buffer = Buffer::new(&settings.answers);
        buffer.grow_to(head.len().saturating_add(known)).await?;
        buffer.push(&head, limit).await?;
        Ok(Self {
            buffer,
            body_start: head.len(),
            limit,
            trailers: None,
            deadline,
        })
    }

    /// Reads a body of known length, and returns a copy of it for the first caller too.
    pub(super) async fn read(mut self, mut body: Body) -> Result<(Recorded, Body), RecordError> {
        let mut only_chunk = None;
        while let Some(frame) = self.next(&mut body).await? {
            let is_first = self.body_len() == 0;
            self.keep(&frame).await?;
            if let Ok(chunk) = frame.into_data() {
                only_chunk = is_first.then_some(chunk);
            }
        }
        let (len, trailers) = (self.body_len(), self.trailers.clone());
        let recorded = self.finish();
        // A single chunk is passed on as it is, outside the budget: a slow caller would hold that
        // memory without this layer too.
        let data = only_chunk.unwrap_or_else(|| {
            counted(recorded.answer.last(len), Arc::clone(&recorded.reservation))
        });
        Ok((recorded, Content { data, trailers }.into_body()))
    }

    /// Reads a stream, and passes on each frame as it comes. On an error the rest stays in `body`.
    pub(super) async fn relay(
        mut self,
        body: &mut Body,
        caller: &relay::Sender,
    ) -> Result<Recorded, RecordError> {
        while let Some(frame) = self.next(body).await? {
            let queued = size_of::<Message>() + frame.data_ref().map_or(0, Bytes::len);
            let permit = async {
                self.keep(&frame).await?;
                Ok(self.buffer.reserve_extra(queued).await?)
            };
            match permit.await {
                Ok(permit) => drop(caller.send(Message::Frame(frame, Some(permit)))),
                Err(error) => {
                    drop(caller.send(Message::Frame(frame, None)));
                    return Err(error);
                }
            }
        }
        Ok(self.finish())
    }

    async fn next(&mut self, body: &mut Body) -> Result<Option<Frame<Bytes>>, RecordError> {
        let frame = timeout_at(self.deadline, body.frame()).await;
        let frame = frame.map_err(|_| RecordError::TimedOut)?.transpose();
        frame.map_err(|error| RecordError::Broken(error.into()))
    }

    async fn keep(&mut self, frame: &Frame<Bytes>) -> Result<(), RecordError> {
        let Some(chunk) = frame.data_ref() else {
            self.trailers = frame.trailers_ref().cloned();
            return Ok(());
        };
        if chunk.len() > self.limit - self.buffer.len() {
            return Err(RecordError::TooLarge);
        }
        Ok(self.buffer.push(chunk, self.limit).await?)
    }

    fn body_len(&self) -> usize {
        self.buffer.len() - self.body_start
    }

    fn finish(self) -> Recorded {
        let (bytes, reservation) = self.buffer.into_parts();
        Recorded {
            answer: Answer::finish(bytes, self.body_start, self.trailers.as_ref()),
            reservation: Arc::new(reservation),
        }
    }
}
