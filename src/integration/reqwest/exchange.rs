//! One attempt through reqwest, told in the terms that the layers understand.

use std::future::poll_fn;
use std::pin::pin;

use http::{Request, Response};
use http_body::Body as _;
use reqwest::{ResponseBuilderExt, Url};

use super::error;
use super::redirect::{RedirectsOff, Witness};
use crate::error::{Error, Fault};
use crate::report::{Report, StopReason};

/// `send` gets an empty body as an absent one.
pub(super) async fn exchange<F, E>(
    mut request: Request<reqwest::Body>,
    redirects_off: bool,
    send: impl FnOnce(reqwest::Request) -> F,
) -> Result<Response<reqwest::Body>, Error>
where
    F: Future<Output = Result<reqwest::Response, E>>,
    E: Into<reqwest_middleware::Error>,
{
    let redirects_off = redirects_off || request.extensions().get::<RedirectsOff>().is_some();
    let witness = Witness::attach(&mut request, redirects_off);
    let mut request = reqwest::Request::try_from(request)
        .map_err(|error| Error::new(Fault::Unsupported).with_source(error.into()))?;
    request.body_mut().take_if(|body| body.is_end_stream());
    let asked = request.url().clone();
    let mut sending = pin!(send(request));
    let (response, same_method) = poll_fn(|cx| {
        let same_method = witness.method_is_unchanged();
        sending.as_mut().poll(cx).map(|sent| (sent, same_method))
    })
    .await;
    let response = response.map_err(|failed| error::read(failed.into(), redirects_off))?;
    let direct = same_method && asked == *response.url();
    let url = response.url().clone();
    let mut response = or_url(Response::from(response), url);
    // A layer of ours further down has had a closer look.
    if !direct && response.extensions().get::<Report>().is_none() {
        let stop = if response.status().as_u16() < 400 {
            StopReason::Succeeded
        } else {
            StopReason::RetryDisabled
        };
        response.extensions_mut().insert(Report {
            stop,
            processed_earlier: true,
            ..Report::FIRST_TRY
        });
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
