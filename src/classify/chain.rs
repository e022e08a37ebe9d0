use std::sync::Arc;
use std::time::Duration;

use http::Response;
use tokio::time::Instant;

use super::default::{self, GrpcCodes};
use super::traits::{ClassifyError, ClassifyResponse, LookAhead};
use super::verdict::Verdict;
use super::view::{RequestInfo, ResponseView};
use crate::body::{ReadAhead, ResponseBody};
use crate::clock;
use crate::error::{BoxError, Error, Fault};

/// The default rules followed by the user's classifiers, in the order they were added.
#[derive(Clone, Default)]
pub(crate) struct Classifier {
    pub(crate) responses: Vec<Arc<dyn ClassifyResponse>>,
    pub(crate) errors: Vec<Arc<dyn ClassifyError>>,
    pub(crate) grpc_codes: Option<GrpcCodes>,
    pub(crate) first_token_timeout: Option<Duration>,
}

impl Classifier {
    pub(crate) const DEFAULT: &Self = &Self {
        responses: Vec::new(),
        errors: Vec::new(),
        grpc_codes: None,
        first_token_timeout: None,
    };

    pub(crate) fn extend(&mut self, other: Self) {
        self.responses.extend(other.responses);
        self.errors.extend(other.errors);
        self.grpc_codes = other.grpc_codes.or(self.grpc_codes);
        self.first_token_timeout = other.first_token_timeout.or(self.first_token_timeout);
    }

    #[inline]
    pub(crate) fn look_ahead(&self, response: &ResponseView<'_>) -> Option<LookAhead> {
        self.responses
            .iter()
            .filter_map(|classifier| classifier.look_ahead(response))
            .chain(default::look_ahead(response))
            .reduce(LookAhead::widest)
    }

    #[inline]
    pub(crate) fn response(&self, response: &ResponseView<'_>) -> Verdict {
        let verdict = default::response(response, self.grpc_codes);
        self.responses.iter().fold(verdict, |verdict, classifier| {
            classifier.classify(response, verdict)
        })
    }

    /// Reads as much of the body as the classifiers ask for, and puts it back.
    pub(crate) async fn response_with_body<R>(
        &self,
        request: &RequestInfo,
        response: &mut Response<ResponseBody<R>>,
        deadline: Option<Instant>,
    ) -> Verdict
    where
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let started = Instant::now();
        let mut ahead = ReadAhead::take(response.body_mut());
        let mut view = ResponseView::of(request, response.status(), response.headers());
        let mut seen = Vec::new();
        while let Some(limits) = self.look_ahead(&view.with_body(&seen, ahead.is_whole())) {
            let mut limit = clock::after(started, limits.max_time);
            if limits.awaits_first_token {
                view.preamble_length = seen.len();
                limit = (self.first_token_timeout).map_or(limit, |set| clock::after(started, set));
            }
            let Some(chunk) = ahead
                .read(limits.max_bytes, clock::within(deadline, limit))
                .await
            else {
                if limits.awaits_first_token && limit <= Instant::now() {
                    ahead.fail(Fault::NoFirstToken);
                }
                break;
            };
            seen.extend_from_slice(&chunk);
        }
        let verdict = match (
            self.response(&view.with_body(&seen, ahead.is_whole())),
            ahead.error(),
        ) {
            // The body broke before any of it reached the caller, so the attempt can still be
            // retried.
            (verdict, Some(broken)) if verdict.is_success() => {
                self.error(broken).with_processed(true)
            }
            (verdict, _) => verdict,
        };
        *response.body_mut() = ahead.into_body();
        verdict
    }

    pub(crate) fn error(&self, error: &Error) -> Verdict {
        self.errors
            .iter()
            .fold(default::error(error), |verdict, classifier| {
                classifier.classify(error, verdict)
            })
    }
}
