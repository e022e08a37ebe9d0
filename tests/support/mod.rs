//! Clients, requests and bodies shared by the test areas.
//!
//! Include with `#[path = "../support/mod.rs"] mod support;`.

#![allow(dead_code, reason = "each test area uses only some of the helpers")]

pub mod net;
pub mod tls;

use std::{error::Error, fmt::Debug, path::Path, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde::de::DeserializeOwned;

pub type BoxError = Box<dyn Error + Send + Sync>;

/// A URL for in-memory upstreams, which never resolve it.
pub const URL: &str = "http://upstream.test/";

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn get(url: impl AsRef<str>) -> Request<Full<Bytes>> {
    Request::get(url.as_ref()).body(Full::default()).unwrap()
}

pub fn post(url: impl AsRef<str>, body: impl Into<Bytes>) -> Request<Full<Bytes>> {
    Request::post(url.as_ref())
        .body(Full::new(body.into()))
        .unwrap()
}

pub async fn text<B: Body<Error: Debug>>(response: Response<B>) -> String {
    let bytes = response.into_body().collect().await.unwrap().to_bytes();
    String::from_utf8(bytes.into()).unwrap()
}

/// The JSON lines that another process has finished writing to a file.
pub fn json_lines<T: DeserializeOwned>(path: &Path) -> Vec<T> {
    let text = std::fs::read_to_string(path).unwrap();
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub fn http1_client<B: Body<Data: Send> + Send>() -> Client<HttpConnector, B> {
    Client::builder(TokioExecutor::new()).build_http()
}

pub fn http2_client<B: Body<Data: Send> + Send>() -> Client<HttpConnector, B> {
    Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http()
}

/// A client for each protocol that the kit's server speaks.
pub fn clients<B: Body<Data: Send> + Send>() -> [Client<HttpConnector, B>; 2] {
    [http1_client(), http2_client()]
}
