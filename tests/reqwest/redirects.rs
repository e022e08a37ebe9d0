use reqwest::redirect::Policy;
use reqwest::{Body, Method, multipart::Form};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next, RequestBuilder};
use tower_steady::testing::Reply;
use tower_steady::{ErrorKind, RedirectsOff, ReportExt, StopReason};

use crate::scene::{Scene, on_each_wire, ours, quick, redirect, throttle};
use crate::support::net::closed_port;
use crate::wire::Wire;

type Fill = fn(RequestBuilder) -> RequestBuilder;

const SIZED_BODIES: [Fill; 4] = [
    |request| request,
    |request| request.body(""),
    |request| request.json("order"),
    |request| request.multipart(Form::new().text("item", "tea")),
];

fn unsized_body(request: RequestBuilder) -> RequestBuilder {
    let chunks = futures_util::stream::iter([std::io::Result::Ok("order")]);
    request.body(Body::wrap_stream(chunks))
}

fn without_redirects(wire: Wire) -> ClientWithMiddleware {
    let client = wire.builder().redirect(Policy::none()).build().unwrap();
    let client = ClientBuilder::new(client).with_init(RedirectsOff);
    client.with(quick()).build()
}

fn posts(scene: &Scene) -> usize {
    let requests = scene.server.requests().into_iter();
    requests.filter(|sent| sent.method == Method::POST).count()
}

#[tokio::test]
async fn a_307_or_308_is_followed_with_the_body_on_every_attempt() {
    for status in [307, 308] {
        let moved = redirect(status, "/new?page=2");
        let script = [moved.clone(), 503.into(), moved, 200.into()];
        on_each_wire(script, async |scene| {
            let request = scene.client().put(format!("{}/old", scene.url));
            let response = request.body("tea").send().await.unwrap();

            assert_eq!(response.status(), 200);
            assert_eq!(response.url().as_str(), format!("{}/new?page=2", scene.url));
            assert_eq!(response.report().stop_reason(), StopReason::Succeeded);
            assert_eq!(scene.bodies(), ["tea"; 4]);
        })
        .await;
    }
}

#[tokio::test]
async fn a_redirected_post_whose_next_hop_fails_to_connect_is_not_sent_again() {
    let (_held, closed) = closed_port();
    for status in [303, 307] {
        on_each_wire(
            [redirect(status, &format!("http://{closed}/"))],
            async |scene| {
                let request = scene.client().post(&scene.url).json("order");
                let error = request.send().await.unwrap_err();

                assert_eq!(scene.server.request_count(), 1);
                assert_eq!(ours(&error).kind(), ErrorKind::Connect);
                assert!(error.report().may_have_been_processed());
                assert_eq!(error.report().stop_reason(), StopReason::NotSafeToRepeat);
            },
        )
        .await;
    }
}

#[tokio::test]
async fn a_redirected_post_whose_next_hop_asks_for_a_repeat_is_not_sent_again() {
    let invitation = Reply::status(503).header("x-should-retry", "true");
    for refusal in [throttle(), Reply::status(425), invitation] {
        let script = [redirect(303, "/receipt"), refusal, Reply::ok()];
        on_each_wire(script, async |scene| {
            let request = scene.client().post(&scene.url).json("order");
            let report = request.send().await.report();

            assert_eq!(scene.server.request_count(), 2);
            assert!(report.may_have_been_processed());
            assert_eq!(report.stop_reason(), StopReason::NotSafeToRepeat);
        })
        .await;
    }
}

#[tokio::test]
async fn a_post_redirected_to_its_own_url_and_then_throttled_is_not_sent_again() {
    for status in [301, 302, 303] {
        on_each_wire([200], async |scene| {
            let fills = SIZED_BODIES.into_iter().chain([unsized_body as Fill]);
            for (earlier, fill) in fills.enumerate() {
                let script = [redirect(status, "/orders"), throttle(), Reply::ok()];
                scene.server.set_script(script);
                let request = fill(scene.client().post(format!("{}/orders", scene.url)));
                let response = request.send().await.unwrap();

                assert_eq!(response.status(), 429);
                assert!(response.report().may_have_been_processed());
                assert_eq!(posts(&scene), earlier + 1);
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_post_redirected_to_a_refused_stream_is_not_sent_again() {
    let scene = Scene::new(Wire::Http2, [redirect(303, "/receipt"), Reply::refuse()]).await;
    let result = scene.client().post(&scene.url).send().await;

    assert!(result.is_err() && result.report().may_have_been_processed());
    assert_eq!(posts(&scene), 1);
}

#[tokio::test]
async fn a_throttled_post_that_was_not_redirected_is_retried() {
    on_each_wire([200], async |scene| {
        for fill in SIZED_BODIES {
            scene.server.set_script([throttle(), Reply::ok()]);
            let request = scene.client().post(format!("{}/a b?c=é#part", scene.url));
            let response = fill(request).send().await.unwrap();

            assert_eq!(response.status(), 200);
            assert_eq!(response.report().attempts(), 2);
        }
    })
    .await;
}

#[tokio::test]
async fn a_throttled_post_of_unknown_length_is_retried_only_with_redirects_off() {
    on_each_wire([throttle(), throttle(), Reply::ok()], async |scene| {
        let response = unsized_body(scene.client().post(&scene.url)).send().await;
        assert_eq!(response.unwrap().status(), 429);

        let request = without_redirects(scene.wire).post(&scene.url);
        assert_eq!(unsized_body(request).send().await.unwrap().status(), 200);
        assert_eq!(scene.bodies(), ["order"; 3]);
    })
    .await;
}

#[tokio::test]
async fn with_redirects_off_a_post_that_never_connected_is_retried() {
    let (_held, closed) = closed_port();
    let request = without_redirects(Wire::Http1).post(format!("http://{closed}/"));
    let report = request.send().await.report();

    assert_eq!(report.attempts(), 4);
    assert!(!report.may_have_been_processed());
}

#[tokio::test]
async fn with_redirects_off_a_lost_answer_is_still_not_retried() {
    on_each_wire([Reply::lose_answer(), Reply::ok()], async |scene| {
        let result = without_redirects(scene.wire).post(&scene.url).send().await;

        assert!(result.is_err() && result.report().may_have_been_processed());
        assert_eq!(scene.server.request_count(), 1);
    })
    .await;
}

/// Keeps a copy of each request, as middleware that refreshes a token does.
struct KeepsACopy;

#[async_trait::async_trait]
impl Middleware for KeepsACopy {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let _copy = request.try_clone();
        next.run(request, extensions).await
    }
}

#[tokio::test]
async fn a_copy_kept_by_later_middleware_does_not_hide_a_redirect() {
    let scene = Scene::new(Wire::Http1, [redirect(303, "/"), throttle(), Reply::ok()]).await;
    let client = ClientBuilder::new(scene.wire.client()).with(quick());
    let request = client
        .with(KeepsACopy)
        .build()
        .post(&scene.url)
        .json("order");

    assert_eq!(request.send().await.unwrap().status(), 429);
    assert_eq!(posts(&scene), 1);
}

/// Makes the write, and then fails on a call of its own.
struct Audits {
    address: std::net::SocketAddr,
    through_reqwest: bool,
}

#[async_trait::async_trait]
impl Middleware for Audits {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        next.run(request, extensions).await?;
        if self.through_reqwest {
            let audit = Wire::Http1
                .client()
                .get(format!("http://{}/", self.address));
            return Ok(audit.send().await?);
        }
        let refused = tokio::net::TcpStream::connect(self.address).await;
        Err(reqwest_middleware::Error::middleware(refused.unwrap_err()))
    }
}

#[tokio::test]
async fn later_middleware_that_fails_after_the_write_does_not_repeat_it() {
    let (_held, address) = closed_port();
    for (through_reqwest, redirects_off) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let scene = Scene::new(Wire::Http1, [200]).await;
        let mut client = ClientBuilder::new(scene.wire.client());
        if redirects_off {
            client = client.with_init(RedirectsOff);
        }
        let audits = Audits {
            address,
            through_reqwest,
        };
        let client = client.with(quick()).with(audits).build();

        let report = client.post(&scene.url).json("order").send().await.report();
        assert_eq!(posts(&scene), 1);
        assert!(report.may_have_been_processed());
    }
}

/// Makes the write, and then a call through a stack whose circuit is open.
struct AuditsThrough(ClientWithMiddleware);

#[async_trait::async_trait]
impl Middleware for AuditsThrough {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let url = request.url().clone();
        next.run(request, extensions).await?;
        self.0.post(url).send().await
    }
}

#[tokio::test]
async fn later_middleware_whose_own_call_is_refused_does_not_hide_the_write() {
    let scene = Scene::new(Wire::Http1, [200]).await;
    let open = quick();
    open.circuits().force_open();
    let audits = AuditsThrough(scene.client_with(open));
    let client = ClientBuilder::new(scene.wire.client());
    let client = client.with(quick()).with(audits).build();

    let report = client.post(&scene.url).json("order").send().await.report();
    assert_eq!((posts(&scene), report.attempts()), (1, 1));
    assert!(report.may_have_been_processed());
}

/// Waits for a token, and adds it.
struct Signs;

#[async_trait::async_trait]
impl Middleware for Signs {
    async fn handle(
        &self,
        mut request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        tokio::time::sleep(crate::support::ms(1)).await;
        request.headers_mut().insert("x-signature", 1.into());
        next.run(request, extensions).await
    }
}

#[tokio::test]
async fn later_middleware_that_signs_keeps_a_plain_refusal_retried() {
    let scene = Scene::new(Wire::Http1, [throttle(), Reply::ok()]).await;
    let client = ClientBuilder::new(scene.wire.client())
        .with(quick())
        .with(Signs);
    let response = client.build().post(&scene.url).json("order").send().await;
    assert_eq!(response.unwrap().status(), 200);

    let (_held, closed) = closed_port();
    let client = scene
        .wire
        .builder()
        .redirect(Policy::none())
        .build()
        .unwrap();
    let client = ClientBuilder::new(client)
        .with_init(RedirectsOff)
        .with(quick());
    let request = client.with(Signs).build().post(format!("http://{closed}/"));
    assert_eq!(request.json("order").send().await.report().attempts(), 4);
}
