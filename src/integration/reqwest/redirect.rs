//! reqwest follows redirects inside one call and reports only the last hop. A refusal by that hop
//! says nothing about an earlier one, which may have acted.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderValue, Method};
use http_body::Body as _;
use reqwest::{Request, Url};
use reqwest_middleware::{RequestBuilder, RequestInitialiser};

/// Says that a reqwest client follows no redirects, so that a failed connection proves that the
/// request was never processed, and even a POST is then retried.
///
/// ```
/// # let _ = rustls::crypto::ring::default_provider().install_default();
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

/// Looks for proof that a response answers the request itself, and not a redirect from it.
///
/// The URL is not enough: a server may act on a POST and send the client back to the same URL
/// with a GET. But reqwest then drops its copy of `Content-Length`, so we lend it that header's
/// bytes and see whether it still holds them when the answer comes.
pub(super) struct Trail {
    url: Url,
    witness: Witness,
}

enum Witness {
    Needless,
    Lent(Bytes),
    /// The request has no length to state.
    Missing,
}

impl Trail {
    pub(super) fn lay(request: &mut Request, redirects_off: bool) -> Self {
        let witness = if redirects_off || request.method().is_safe() {
            Witness::Needless
        } else {
            lend_length(request).map_or(Witness::Missing, Witness::Lent)
        };
        Self {
            url: request.url().clone(),
            witness,
        }
    }

    /// Only meaningful while the call is in flight: reqwest drops every header at its end.
    pub(super) fn method_is_unchanged(&self) -> bool {
        match &self.witness {
            Witness::Needless => true,
            Witness::Lent(length) => !length.is_unique(),
            Witness::Missing => false,
        }
    }

    pub(super) fn started_at(&self, url: &Url) -> bool {
        self.url == *url
    }
}

fn lend_length(request: &mut Request) -> Option<Bytes> {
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
fn length_to_state(request: &Request) -> Option<u64> {
    if request
        .headers()
        .contains_key(http::header::TRANSFER_ENCODING)
    {
        return None;
    }
    let length = request
        .body()
        .map_or(Some(0), |body| body.size_hint().exact())?;
    let expects_content = matches!(
        *request.method(),
        Method::POST | Method::PUT | Method::PATCH
    );
    (length > 0 || expects_content).then_some(length)
}
