//! What the error of a layer below proves about a write, over real sockets.

use std::{fmt, io};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::Full;
use tokio::time::sleep;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_http::set_header::SetRequestHeaderLayer;
use tower_http::trace::TraceLayer;
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{Failover, FallbackLayer, Pool, ReportExt, ResilienceLayer};

use crate::fixtures::*;
use crate::support::net::{closed_port, serve_connections};

type Post = Request<Full<Bytes>>;

fn stack() -> ResilienceLayer {
    ResilienceLayer::new().retry(quick_retry())
}

#[derive(Debug)]
struct Wrapped(BoxError);

impl fmt::Display for Wrapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the audit failed")
    }
}

impl std::error::Error for Wrapped {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0)
    }
}

#[derive(Clone, Copy, Debug)]
enum Audit {
    Socket,
    Hyper,
    WrappedHyper,
    Stack,
}

async fn audit(how: Audit, address: std::net::SocketAddr) -> BoxError {
    let request = get(format!("http://{address}/"));
    let by_hyper = http1_client().request(request.clone());
    match how {
        Audit::Socket => tokio::net::TcpStream::connect(address)
            .await
            .unwrap_err()
            .into(),
        Audit::Hyper => by_hyper.await.unwrap_err().into(),
        Audit::WrappedHyper => Wrapped(by_hyper.await.unwrap_err().into()).into(),
        Audit::Stack => (stack()
            .layer(http1_client())
            .oneshot(request)
            .await
            .unwrap_err())
        .into(),
    }
}

#[tokio::test]
async fn a_layer_that_fails_on_its_own_socket_after_the_write_does_not_repeat_it() {
    let (_held, closed) = closed_port();
    for how in [
        Audit::Socket,
        Audit::Hyper,
        Audit::WrappedHyper,
        Audit::Stack,
    ] {
        let (till, backup) = (
            Upstream::new([200]).serve().await.unwrap(),
            Upstream::new([200]),
        );
        let audited = service_fn(move |request: Post| async move {
            http1_client().request(request).await?;
            Err::<Response<String>, _>(audit(how, closed).await)
        });
        let fallback = FallbackLayer::new().fail_over(Failover::to(backup.clone()));
        let client = stack().fallback(fallback).layer(audited);

        let report = call(&client, post(till.url("/"), "pay")).await.report();
        assert_eq!(
            (till.request_count(), backup.request_count()),
            (1, 0),
            "{how:?}"
        );
        assert!(report.may_have_been_processed(), "{how:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_a_layers_own_call_after_the_write_does_not_repeat_it() {
    let open = stack();
    open.circuits().force_open();
    let throttled = ResilienceLayer::proxy().layer(Upstream::new([429]));
    for audit in [open.layer(Upstream::new([200])), throttled] {
        for answer in [Reply::ok(), Reply::ok().delay(ms(5))] {
            let (till, backup) = (Upstream::new([answer]), Upstream::new([200]));
            let services = (till.clone(), audit.clone());
            let audited = service_fn(move |request: Post| {
                let (till, audit) = services.clone();
                async move {
                    till.oneshot(request).await?;
                    Ok::<_, BoxError>(audit.oneshot(post(URL, "paid")).await?)
                }
            });
            let fallback = FallbackLayer::new().fail_over(Failover::to(backup.clone()));
            let client = stack().fallback(fallback).layer(audited);

            let report = call(&client, post(URL, "pay")).await.report();
            assert_eq!((till.request_count(), backup.request_count()), (1, 0));
            assert!(report.may_have_been_processed());
        }
    }
}

#[tokio::test]
async fn an_error_kind_or_an_unknown_wrapper_proves_nothing() {
    let (_held, closed) = closed_port();
    let by_kind = service_fn(async |_: Post| {
        Err::<Response<String>, _>(io::Error::from(io::ErrorKind::ConnectionRefused))
    });
    let wrapped = http1_client().map_err(|error| Wrapped(error.into()));
    let url = format!("http://{closed}/");
    let (by_kind, wrapped) = (stack().layer(by_kind), stack().layer(wrapped));

    for report in [
        call(&by_kind, post(&url, "pay")).await.report(),
        call(&wrapped, post(&url, "pay")).await.report(),
    ] {
        assert_eq!(report.attempts(), 1);
        assert!(report.may_have_been_processed());
    }
    assert_eq!(call(&by_kind, get(&url)).await.report().attempts(), 4);
    assert_eq!(call(&wrapped, get(&url)).await.report().attempts(), 4);
}

#[tokio::test]
async fn tracing_headers_and_signing_below_keep_a_plain_refusal_retried() {
    let (_held, closed) = closed_port();
    for http in clients() {
        let signed = service_fn(move |request: Post| {
            let http = http.clone();
            async move {
                let (mut head, body) = request.into_parts();
                sleep(ms(1)).await;
                head.uri = format!("{}?signature=1", head.uri).parse().unwrap();
                head.headers.insert(header::CONTENT_LENGTH, 3.into());
                http.request(Request::from_parts(head, body)).await
            }
        });
        let agent = HeaderValue::from_static("shop");
        let client = ServiceBuilder::new()
            .layer(stack())
            .layer(TraceLayer::new_for_http())
            .layer(SetRequestHeaderLayer::overriding(header::USER_AGENT, agent))
            .buffer(8)
            .service(signed);
        let pay = |url| with_header(post(url, "pay"), "content-length", "3");

        let report = call(&client, pay(format!("http://{closed}/")))
            .await
            .report();
        assert_eq!(report.attempts(), 4);
        assert!(!report.may_have_been_processed());

        let server = Upstream::new([429, 200]).serve().await.unwrap();
        assert_eq!(status(&client, pay(server.url("/"))).await, 200);
    }
}

#[tokio::test]
async fn a_cancelled_http2_request_is_repeated_only_if_the_connection_never_took_it_apart() {
    use hyper_util::rt::{TokioExecutor, TokioIo};

    let address = serve_connections(async |_socket| std::future::pending().await).await;
    let socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (sender, connection) = handshake.await.unwrap();
    drop(connection);
    for taken_apart in [true, false] {
        let sender = sender.clone();
        let cancelled = service_fn(move |mut request: Post| {
            if taken_apart {
                // h2 does this as it queues the headers, which may then leave.
                request.extensions_mut().clear();
            }
            let sending = sender.clone().send_request(request);
            async {
                sending
                    .await
                    .inspect_err(|error| assert!(error.is_canceled()))
            }
        });
        let client = stack().layer(cancelled);

        let request = with_header(post(URL, "pay"), "content-type", "text/plain");
        let report = call(&client, request).await.report();
        assert_eq!(report.attempts() == 1, taken_apart);
        assert_eq!(report.may_have_been_processed(), taken_apart);
        assert!(call(&client, get(URL)).await.report().attempts() > 1);
    }
}

#[tokio::test]
async fn a_conditional_put_that_meets_its_own_write_says_so() {
    for (script, earlier) in [
        (vec![Reply::lose_answer(), Reply::status(412)], true),
        (vec![Reply::status(429), Reply::status(412)], false),
        (vec![Reply::status(412)], false),
    ] {
        let server = Upstream::new(script).serve().await.unwrap();
        let put = Request::put(server.url("/")).header("if-none-match", "*");
        let client = stack().layer(http1_client());
        let report = call(&client, put.body(String::from("tea")).unwrap())
            .await
            .report();

        assert_eq!(report.earlier_attempt_may_have_been_processed(), earlier);
        let shown = format!("earlier_attempt_may_have_been_processed: {earlier}");
        assert!(format!("{report:?}").contains(&shown));
    }
}

#[tokio::test]
async fn a_redirect_is_seen_when_the_first_poll_already_has_its_answer() {
    let follower = service_fn(|request: Post| {
        let uri = request.into_parts().0.uri;
        async {
            // The thread loses its core for as long as the first hop takes.
            std::thread::sleep(ms(2));
            drop(uri);
            tokio::task::yield_now().await;
            http::Response::builder().status(429).body(String::new())
        }
    });
    let once = stack().retry(quick_retry().max_retries(0));
    for layer in [stack(), once.idempotency_keys()] {
        let (direct, pooled) = (layer.layer(follower), layer.layer(Pool::new([follower])));
        for report in [
            call(&direct, post(URL, "pay")).await.report(),
            call(&pooled, post(URL, "pay")).await.report(),
        ] {
            assert_eq!(report.attempts(), 1);
            assert!(report.may_have_been_processed());
        }
    }
}
