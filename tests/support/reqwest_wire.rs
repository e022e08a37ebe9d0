//! reqwest clients for each protocol, with TLS put in front of any loopback server.
//!
//! Include with `#[path = "../support/reqwest_wire.rs"] mod wire;`, beside `support`.

#![allow(dead_code, reason = "each test area uses only some of the helpers")]

use std::io;
use std::net::SocketAddr;

use futures_util::{StreamExt, stream};

use crate::support::tls;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Http1,
    Http2,
    TlsHttp1,
    TlsHttp2,
}

pub const WIRES: [Wire; 4] = [Wire::Http1, Wire::Http2, Wire::TlsHttp1, Wire::TlsHttp2];

/// A client that trusts no certificate.
pub fn untrusting() -> reqwest::ClientBuilder {
    _ = tls::provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

impl Wire {
    pub fn builder(self) -> reqwest::ClientBuilder {
        let builder = untrusting();
        let ours = reqwest::Certificate::from_der(tls::certificate().der()).unwrap();
        let builder = builder.tls_certs_only([ours]);
        match self {
            Self::Http1 | Self::TlsHttp1 => builder.http1_only(),
            Self::Http2 => builder.http2_prior_knowledge(),
            Self::TlsHttp2 => builder,
        }
    }

    pub fn client(self) -> reqwest::Client {
        self.builder().build().unwrap()
    }

    pub fn version(self) -> http::Version {
        match self {
            Self::Http1 | Self::TlsHttp1 => http::Version::HTTP_11,
            Self::Http2 | Self::TlsHttp2 => http::Version::HTTP_2,
        }
    }

    /// The origin by which this wire reaches `server`, until the test's runtime ends.
    pub async fn origin(self, server: SocketAddr) -> String {
        if matches!(self, Self::Http1 | Self::Http2) {
            return format!("http://{server}");
        }
        format!("https://{}", tls::in_front_of(server).await)
    }
}

/// A streamed body of `count` different chunks, and all its bytes.
pub fn chunks(count: usize, size: usize) -> (reqwest::Body, Vec<u8>) {
    let chunks: Vec<_> = (0..count).map(|index| vec![index as u8; size]).collect();
    let whole = chunks.concat();
    let chunks = stream::iter(chunks).map(io::Result::Ok);
    (reqwest::Body::wrap_stream(chunks), whole)
}
