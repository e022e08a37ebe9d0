//! Asks for the rest of a download whose body has broken.
//!
//! Each resumption is a call of its own, which the body makes while it is being read. It starts at
//! the retry layer, so it is retried, admitted and timed like any other.

mod download;
mod owner;
mod range;

use std::sync::Arc;
use std::time::Duration;

use http::{Extensions, Method, Response};
use http_body::Body as _;

use self::download::Download;
pub(super) use self::owner::{Borrowed, Owned, Owner};
pub(crate) use self::owner::{Resend, resend};
use self::range::Remainder;
use crate::body::ResponseBody;
use crate::call::{Call, CallResult, RequestCopy, Resource, Resumption};
use crate::error::BoxError;
use crate::report::Report;

/// For this long after a download breaks, a server that fails may only be restarting. A whole
/// download is at stake, so the retries go on for longer than those of a call.
const RESTART_TIME: Duration = Duration::from_secs(10);

/// Where a response came from. An `ETag` or `Last-Modified` can be compared only within one source.
struct Source {
    resource: Resource,
    member: Option<Arc<str>>,
}

impl Source {
    fn of(extensions: &Extensions) -> Option<Self> {
        Some(Self {
            resource: Resource::of(extensions)?,
            member: (extensions.get::<Report>()).and_then(|report| report.member.clone()),
        })
    }
}

/// Lets the body of a successful call resume, if it is a download that can.
#[inline(always)]
pub(super) fn prepare<S, B: Send + 'static, R>(
    owner: &impl Owner<S, B>,
    below: &S,
    call: &Call,
    copy: &mut Option<RequestCopy<B>>,
    result: &mut CallResult<R>,
) where
    R: http_body::Body<Error: Into<BoxError>> + 'static,
{
    if call.request.method == Method::GET
        && owner.resumes_downloads()
        && let Ok(response) = result
        && !response.body().is_end_stream()
    {
        prepare_download(owner, below, call, copy, response);
    }
}

#[inline(never)]
fn prepare_download<S, B: Send + 'static, R>(
    owner: &impl Owner<S, B>,
    below: &S,
    call: &Call,
    copy: &mut Option<RequestCopy<B>>,
    response: &mut Response<ResponseBody<R>>,
) where
    R: http_body::Body<Error: Into<BoxError>> + 'static,
{
    if let Some(remainder) = Remainder::of(response.status(), response.headers())
        && (response.body().size_hint().exact()).is_none_or(|length| length == remainder.len())
        && let Some(source) = Source::of(response.extensions())
        && let Some(copy) = copy.take_if(|copy| is_first_request(copy))
        && let Some(resend) = owner.resend(call, below)
    {
        let download = Download::new(owner, call, copy, source, remainder, resend);
        let resume = move |bytes_read, error| download.rest(bytes_read, error);
        response.body_mut().resume_with(Box::new(resume));
    }
}

/// Whether the request is not itself a resumption, whose breaks its `Download` handles, and has its
/// body in memory.
fn is_first_request<B>(copy: &RequestCopy<B>) -> bool {
    Resumption::of(&copy.extensions).is_none() && copy.body.len_in_memory().is_some()
}
