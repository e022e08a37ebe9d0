//! The call that is timed: its request, the service that answers, and the caller.

use std::future::{Future, poll_fn};
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, StatusCode, Uri};
use http_body::Body;
use http_body_util::Full;
use tower::{BoxError, Service, ServiceExt};

use crate::message::{Client, Request, Response};

/// What an API client keeps between calls.
///
/// The URI, credential and body are on the heap, as they are when read at run time, so copies pay
/// for reference counts. Each task has its own, so threads do not fight over those counts.
pub struct Caller {
    uri: Uri,
    headers: [(HeaderName, HeaderValue); 5],
    body: Bytes,
}

impl Caller {
    pub fn new() -> Self {
        let token = "Bearer 0123456789abcdefghijklmnopqrstuvwxyzABCD";
        Self {
            uri: "https://api.example.com/v1/charges?expand=customer"
                .parse()
                .unwrap(),
            headers: [
                (AUTHORIZATION, token.parse().unwrap()),
                (CONTENT_TYPE, HeaderValue::from_static("application/json")),
                (ACCEPT, HeaderValue::from_static("application/json")),
                (USER_AGENT, HeaderValue::from_static("shop/1.4.2")),
                (
                    HeaderName::from_static("x-tenant"),
                    "acme-eu-1".parse().unwrap(),
                ),
            ],
            body: vec![b'x'; 256].into(),
        }
    }

    /// A POST with five headers and a 256-byte body.
    pub fn request(&self) -> Request {
        let mut request = Request::new(Full::new(self.body.clone()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        for (name, value) in &self.headers {
            request.headers_mut().insert(name, value.clone());
        }
        request
    }
}

/// Sends the request and reads the answer to its end. True for a whole 200.
pub async fn succeeds(client: &mut impl Client, request: Request) -> bool {
    let Ok(client) = client.ready().await else {
        return false;
    };
    let Ok(response) = client.call(black_box(request)).await else {
        return false;
    };
    let status = response.status();
    let mut body = pin!(response.into_body());
    while let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await {
        if black_box(frame).is_err() {
            return false;
        }
    }
    status == StatusCode::OK
}

/// An in-memory service that yields once and answers 200.
#[derive(Clone, Copy)]
pub struct Bare;

impl Service<Request> for Bare {
    type Response = Response;
    type Error = BoxError;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Answer {
        black_box(request);
        Answer { yielded: false }
    }
}

/// Pending once, so that no contender can skip arming its timers.
pub struct Answer {
    yielded: bool,
}

impl Future for Answer {
    type Output = Result<Response, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !std::mem::replace(&mut self.yielded, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let body = Bytes::from_static(br#"{"id":"ch_1042","amount":1999,"status":"paid"}"#);
        Poll::Ready(Ok(black_box(Response::new(Full::new(body)))))
    }
}
