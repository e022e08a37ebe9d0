//! Sends one attempt through reqwest, converting from and to the `http` crate's types.

use std::borrow::Cow;
use std::future::poll_fn;
use std::pin::pin;

use http::{Request, Response, Uri};
use http_body::Body as _;
use reqwest::{ResponseBuilderExt, Url};

use super::redirect::{RedirectsOff, state_length};
use super::{error, final_url};
use crate::call::Watch;
use crate::error::{Error, Fault};
use crate::report::Report;
use crate::service::{RedirectDetector, WatchedParts};

/// Keeps alive the parts that a `RedirectDetector` above watches, since reqwest drops them early
/// and [`exchange`] has its own detector. Hold the second value until `exchange` returns.
pub(super) fn take_over(request: Request<reqwest::Body>) -> (Request<reqwest::Body>, impl Send) {
    let (mut head, body) = request.into_parts();
    let watched = (WatchedParts::take_from(&mut head), head.uri.clone());
    (Request::from_parts(head, body), watched)
}

/// `send` gets an empty body as an absent one.
///
/// Parsing a URL takes longer than all the layers do, so a caller that has one passes it as
/// `callers_url`. It must then give that to a response which comes back with [none](or_url).
pub(super) async fn exchange<F, E>(
    mut request: Request<reqwest::Body>,
    callers_url: Option<&Url>,
    redirects_off: bool,
    send: impl FnOnce(reqwest::Request) -> F,
) -> Result<Response<reqwest::Body>, Error>
where
    F: Future<Output = Result<reqwest::Response, E>>,
    E: Into<reqwest_middleware::Error>,
{
    let redirects_off = redirects_off || request.extensions().get::<RedirectsOff>().is_some();
    let watch = if request.method().is_safe() {
        Watch::Nothing
    } else {
        state_length(&mut request);
        Watch::Everything
    };
    let (mut head, body) = request.into_parts();
    // reqwest reports a URL without its fragment, which would look like a redirect.
    let callers_url =
        callers_url.filter(|url| url.fragment().is_none() && head.uri == url.as_str());
    if callers_url.is_some() {
        // Only reqwest's `TryFrom` keeps the extensions, and it parses the URI. Give it a short
        // one, and set the real URL afterwards.
        head.uri = Uri::from_static("x://x");
    }
    let mut detector = RedirectDetector::attach(&mut head, watch, tokio::time::Instant::now());
    let mut request = detector
        .run(|| reqwest::Request::try_from(Request::from_parts(head, body)))
        .map_err(|error| Error::new(Fault::Unsupported).with_source(error.into()))?;
    request.body_mut().take_if(|body| body.is_end_stream());
    let asked = match callers_url {
        Some(url) => {
            request.url_mut().clone_from(url);
            Cow::Borrowed(url)
        }
        None => Cow::Owned(request.url().clone()),
    };
    let mut sending = pin!(detector.run(|| send(request)));
    let response = poll_fn(|cx| detector.poll(cx, |cx| sending.as_mut().poll(cx))).await;
    let response = response.map_err(|failed| {
        // reqwest's error names the first URL, whichever hop failed.
        let first_hop = (redirects_off && !detector.ended_early()).then_some(&*asked);
        let mut error = error::read(failed.into(), first_hop);
        if detector.ended_early() {
            error.report_mut().follow_earlier_request();
        }
        error
    })?;
    let moved = *asked != *response.url();
    let resource = moved.then(|| final_url::resource(&asked, response.url()));
    let url = (moved || callers_url.is_none()).then(|| response.url().clone());
    let mut response = Response::from(response);
    if let Some(url) = url {
        response = or_url(response, url);
    }
    if let Some(resource) = resource {
        response.extensions_mut().get_or_insert(resource);
    }
    let redirected = match redirects_off {
        true => detector.ended_early(),
        false => detector.may_be_redirected(&response) || detector.was_copied(),
    };
    // A report means that one of our layers further down has already checked for a redirect.
    let is_checked = || response.extensions().get::<Report>().is_some();
    if detector.ended_early() || ((moved || redirected) && !is_checked()) {
        Report::note_earlier_request(&mut response);
    }
    Ok(response)
}

/// Gives the response a URL unless it has one. reqwest's conversions lose it otherwise.
pub(super) fn or_url<B>(mut response: Response<B>, url: Url) -> Response<B> {
    if let Some(with_url) = Response::builder().url(url).extensions_mut() {
        with_url.extend(std::mem::take(response.extensions_mut()));
        std::mem::swap(with_url, response.extensions_mut());
    }
    response
}
