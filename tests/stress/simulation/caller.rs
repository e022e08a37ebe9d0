//! Makes one call as its plan says, and notes how it went.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use http::{HeaderValue, Request, response};
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;
use tower_steady::{Body, Deadline, Error, Report, ReportExt, RequestPolicy};

use super::gauge::Gauge;
use super::plan::HOSTS;
use super::stack::Client;
use super::stream::Seen;
use super::upstream::Case;
use crate::support::secs;

#[derive(Debug)]
pub struct Ending {
    pub started: Instant,
    pub ended: Instant,
    /// `None` if the caller left before there was one.
    pub result: Option<(Result<response::Parts, Error>, Report)>,
    pub download: Seen,
    pub hung: bool,
}

pub async fn call(client: Client, case: Arc<Case>, uploads: Arc<Gauge>) -> Ending {
    let plan = &case.plan;
    sleep(plan.start).await;
    let started = Instant::now();
    let (mut result, mut download) = (None, Seen::default());
    let finished = {
        let mut whole = pin!(async {
            let answer = client.oneshot(request(&case, &uploads)).await;
            let report = answer.report();
            match answer.map(|response| response.into_parts()) {
                Ok((head, mut body)) => {
                    result = Some((Ok(head), report));
                    Seen::read(&mut body, plan.frames_wanted, |seen| {
                        download = seen.clone()
                    })
                    .await;
                }
                Err(error) => result = Some((Err(error), report)),
            }
        });
        let mut polls = 0..plan.patience_in_polls.unwrap_or(u32::MAX);
        let impatient = poll_fn(|cx| match polls.next() {
            Some(_) => whole.as_mut().poll(cx),
            None => Poll::Ready(()),
        });
        timeout(plan.patience.unwrap_or(secs(120)), impatient).await
    };
    let ended = Instant::now();
    Ending {
        started,
        ended,
        result,
        download,
        // A lost wake-up is ended by the last poll that the timeout makes, so look at the time too.
        hung: (finished.is_err() && plan.patience.is_none()) || ended - started >= secs(120),
    }
}

fn request(case: &Arc<Case>, uploads: &Arc<Gauge>) -> Request<Body> {
    let plan = &case.plan;
    let mut secret = HeaderValue::from_static("Bearer secret");
    secret.set_sensitive(true);
    let mut policy = RequestPolicy::new();
    if plan.repeatable {
        policy = policy.repeatable();
    }
    if plan.never_retry {
        policy = policy.never_retry();
    }
    let mut request = Request::builder()
        .method(&plan.method)
        .uri(format!("http://{}/secret/path?secret", HOSTS[plan.host]))
        .header("authorization", secret)
        .header("x-tag", "one")
        .header("x-tag", "twö".as_bytes())
        .extension(case.clone())
        .extension(policy);
    if plan.grpc {
        request = request.header("content-type", "application/grpc");
    }
    if plan.own_key {
        request = request.header("idempotency-key", "secret-key");
    }
    if let Some(limit) = plan.deadline {
        request = request.extension(Deadline::after(limit));
    }
    let body = match plan.in_memory {
        true => plan.upload.bytes().into(),
        false => plan.upload.play(uploads.hold()),
    };
    request.body(body).unwrap()
}
