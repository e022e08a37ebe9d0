//! A client or layer below that follows redirects, over real sockets.

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::Full;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_http::follow_redirect::FollowRedirectLayer;
use tower_steady::testing::{Reply, Server, Upstream};
use tower_steady::{
    Body, CircuitBreakerLayer, Failover, FallbackLayer, ReportExt, ResilienceLayer, TimeoutLayer,
};

use crate::fixtures::*;
use crate::support::net::closed_port;

type Post = Request<Full<Bytes>>;
type Client = BoxCloneSyncService<Post, Response<Body>, BoxError>;

fn boxed<S, R>(service: S) -> Client
where
    S: tower::Service<Post, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    let service = service.map_response(|response| response.map(Body::new));
    Client::new(service.map_err(Into::into))
}

/// Follows one 303, after sending the request itself or a copy of it.
fn by_hand(sends_a_copy: bool) -> Client {
    let client = http1_client();
    boxed(service_fn(move |request: Post| {
        let client = client.clone();
        async move {
            let (request, _kept) = match sends_a_copy {
                true => (request.clone(), Some(request)),
                false => (request, None),
            };
            let response = client.request(request).await?;
            match response.headers().get("location") {
                Some(next) => client.request(get(next.to_str().unwrap())).await,
                None => Ok(response),
            }
        }
    }))
}

/// reqwest without this crate's adapter, as another version of it would be.
fn unknown_reqwest() -> Client {
    _ = tls::provider().install_default();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    boxed(service_fn(move |request: Post| {
        let sending = client.execute(request.map(|_| "pay").try_into().unwrap());
        async move { sending.await.map(Response::from) }
    }))
}

fn followers() -> [(&'static str, Client); 6] {
    let follow = FollowRedirectLayer::new();
    let without_extensions = FollowRedirectLayer::new().preserve_extensions(false);
    [
        ("HTTP/1.1", boxed(follow.layer(http1_client()))),
        ("HTTP/2", boxed(follow.layer(http2_client()))),
        (
            "no extensions",
            boxed(without_extensions.layer(http1_client())),
        ),
        ("by hand", by_hand(false)),
        ("by hand, with a copy", by_hand(true)),
        ("reqwest", unknown_reqwest()),
    ]
}

fn stack() -> ResilienceLayer {
    ResilienceLayer::new().retry(quick_retry())
}

/// Charges each POST and sends the client on to `next`, or else back to the same URL for a 429.
async fn till(next: Option<String>) -> Server {
    let till = Upstream::from_fn(move |request| match request.method {
        Method::POST => {
            let host = request.uri.authority().map(|authority| authority.as_str());
            let own = || format!("http://{}/", request.header("host").or(host).unwrap());
            Reply::status(303).header("location", next.clone().unwrap_or_else(own))
        }
        _ => Reply::status(429),
    });
    till.serve().await.unwrap()
}

fn charges(till: &Server) -> usize {
    let requests = till.requests().into_iter();
    requests.filter(|sent| sent.method == Method::POST).count()
}

#[tokio::test]
async fn a_later_hop_that_is_refused_or_throttled_does_not_repeat_the_write() {
    let (_held, closed) = closed_port();
    for next in [Some(format!("http://{closed}/")), None] {
        for (name, follower) in followers() {
            let separate = ServiceBuilder::new()
                .layer(quick_retry())
                .layer(CircuitBreakerLayer::new())
                .layer(TimeoutLayer::default());
            let stacks = [
                boxed(stack().layer(follower.clone())),
                boxed(separate.service(follower.clone())),
                boxed(stack().layer(stack().layer(follower))),
            ];
            for (client, content_type) in stacks.iter().flat_map(|it| [(it, true), (it, false)]) {
                let till = till(next.clone()).await;
                let mut request = post(till.url("/"), "pay");
                if content_type {
                    request = with_header(request, "content-type", "text/plain");
                }
                let result = call(client, request)
                    .await
                    .map_err(tower_steady::Error::from);
                assert_eq!(charges(&till), 1, "{name} to {next:?}");
                assert!(
                    result.report().may_have_been_processed(),
                    "{name} to {next:?}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_follower_between_two_layers_does_not_repeat_the_write() {
    let (_held, closed) = closed_port();
    for next in [Some(format!("http://{closed}/")), None] {
        let till = till(next).await;
        let client = ServiceBuilder::new()
            .layer(quick_retry())
            .layer(FollowRedirectLayer::new())
            .layer(TimeoutLayer::default())
            .service(http1_client());
        let report = call(&client, post(till.url("/"), "pay")).await.report();
        assert_eq!(charges(&till), 1);
        assert!(report.may_have_been_processed());
    }
}

#[tokio::test]
async fn a_redirected_write_does_not_fail_over_and_is_reported_even_with_a_key() {
    let (_held, closed) = closed_port();
    let till = till(Some(format!("http://{closed}/"))).await;
    let backup = Upstream::new([200]);
    let fallback = FallbackLayer::new().fail_over(Failover::to(backup.clone()));
    let keyed = stack().idempotency_keys();
    for layer in [keyed.clone(), keyed.fallback(fallback)] {
        let client = layer.layer(FollowRedirectLayer::new().layer(http1_client()));
        let report = call(&client, post(till.url("/"), "pay")).await.report();
        assert!(report.may_have_been_processed());
    }
    assert_eq!(backup.request_count(), 0);
}

#[tokio::test]
async fn a_first_hop_that_is_refused_or_throttled_is_still_retried() {
    let (_held, closed) = closed_port();
    for (name, follower) in followers().into_iter().take(4) {
        let client = stack().layer(follower);
        let report = call(&client, post(format!("http://{closed}/"), "pay"))
            .await
            .report();
        assert_eq!(report.attempts(), 4, "{name}");
        assert!(!report.may_have_been_processed(), "{name}");

        let server = Upstream::new([429, 200]).serve().await.unwrap();
        assert_eq!(
            status(&client, post(server.url("/"), "pay")).await,
            200,
            "{name}"
        );
    }
}

#[tokio::test]
async fn an_unknown_client_is_believed_only_where_a_redirect_would_show() {
    let (_held, closed) = closed_port();
    let client = stack().layer(unknown_reqwest());
    let typed = |url| with_header(post(url, "pay"), "content-type", "text/plain");
    let report = call(&client, typed(format!("http://{closed}/")))
        .await
        .report();
    assert_eq!(report.attempts(), 1);
    assert!(report.may_have_been_processed());

    let server = Upstream::new([429, 200]).serve().await.unwrap();
    assert_eq!(status(&client, typed(server.url("/"))).await, 200);
}
