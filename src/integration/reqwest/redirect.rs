//! reqwest follows redirects inside one call and reports only the last hop. A refusal by that hop
//! says nothing about an earlier one, which may have acted.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Method, Request};
use http_body::Body as _;
use reqwest::Body;
use reqwest_middleware::{RequestBuilder, RequestInitialiser};

/// Says that a reqwest client follows no redirects, so that a failed connection proves that the
/// request was never processed, and even a POST is then retried.
///
/// ```no_run
/// use reqwest::{Client, redirect::Policy};
/// use reqwest_middleware::ClientBuilder;
/// use tower_steady::{RedirectsOff, ResilienceLayer};
///
/// let client = ClientBuilder::new(Client::builder().redirect(Policy::none()).build()?)
///     .with_init(RedirectsOff)
///     .with(ResilienceLayer::new())
///     .build();
/// # Ok::<(), reqwest::Error>(())
/// ```
///
/// It also works as the extension of one request. It does not turn redirects off, and saying it
/// of a client that follows them can repeat a POST.
#[derive(Clone, Copy, Debug, Default)]
pub struct RedirectsOff;

impl RequestInitialiser for RedirectsOff {
    fn init(&self, request: RequestBuilder) -> RequestBuilder {
        request.with_extension(Self)
    }
}

/// Sets the `Content-Length` that reqwest would send, so that the `RedirectDetector` has a header
/// to watch.
pub(super) fn state_length(request: &mut Request<Body>) {
    let expects_content = matches!(
        *request.method(),
        Method::POST | Method::PUT | Method::PATCH
    );
    let length = request.body().size_hint().exact();
    let headers = request.headers_mut();
    if let Some(length) = length.filter(|length| *length > 0 || expects_content)
        && !headers.contains_key(TRANSFER_ENCODING)
        && !headers.contains_key(CONTENT_LENGTH)
    {
        _ = headers.try_insert(CONTENT_LENGTH, length.into());
    }
}
