//! reqwest follows redirects inside one call and reports only the last hop. A refusal by that hop
//! says nothing about an earlier one, which may have acted.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request};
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

/// Proof that reqwest has not turned a request into a GET.
///
/// The URL is not enough: a server may act on a POST and send the client back to the same URL.
/// But reqwest then drops its copy of `Content-Length`, so we lend it that header's bytes and see
/// whether it still holds them when the answer comes.
pub(super) enum Witness {
    Needless,
    Lent {
        length: Bytes,
        copies: Copies,
    },
    /// The request has no length to state.
    Missing,
}

/// Counts the copies of a request that middleware keeps, which would hold the lent bytes too.
/// reqwest itself drops a request's extensions when it sends it.
#[derive(Clone, Default)]
pub(super) struct Copies(Arc<()>);

impl Witness {
    pub(super) fn attach(request: &mut Request<Body>, redirects_off: bool) -> Self {
        if redirects_off || request.method().is_safe() {
            return Self::Needless;
        }
        let Some(length) = lend_length(request) else {
            return Self::Missing;
        };
        let copies = Copies::default();
        request.extensions_mut().insert(copies.clone());
        Self::Lent { length, copies }
    }

    /// Only meaningful while the call is in flight: reqwest drops every header at its end.
    pub(super) fn method_is_unchanged(&self) -> bool {
        match self {
            Self::Needless => true,
            Self::Lent { length, copies } => {
                !length.is_unique() && Arc::strong_count(&copies.0) == 1
            }
            Self::Missing => false,
        }
    }
}

fn lend_length(request: &mut Request<Body>) -> Option<Bytes> {
    let length = match request.headers().get(CONTENT_LENGTH) {
        Some(stated) => Bytes::copy_from_slice(stated.as_bytes()),
        None => length_to_state(request)?.to_string().into(),
    };
    let header = HeaderValue::from_maybe_shared(length.clone()).ok()?;
    request
        .headers_mut()
        .try_insert(CONTENT_LENGTH, header)
        .ok()?;
    Some(length)
}

/// The length that HTTP expects this request to state, if any.
fn length_to_state(request: &Request<Body>) -> Option<u64> {
    if request.headers().contains_key(TRANSFER_ENCODING) {
        return None;
    }
    let length = request.body().size_hint().exact()?;
    let expects_content = matches!(
        *request.method(),
        Method::POST | Method::PUT | Method::PATCH
    );
    (length > 0 || expects_content).then_some(length)
}
