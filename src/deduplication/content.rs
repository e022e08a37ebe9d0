use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;

use crate::body::Body;
use crate::error::BoxError;

/// A body that has been read to its end.
pub(super) struct Content {
    pub(super) data: Bytes,
    pub(super) trailers: Option<HeaderMap>,
}

impl Content {
    pub(super) fn into_body(self) -> Body {
        let Some(trailers) = self.trailers else {
            return self.data.into();
        };
        // No size hint: HTTP/1 sends trailers only with a chunked body.
        let frames = [Frame::data(self.data), Frame::trailers(trailers)];
        Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, BoxError>))))
    }
}
