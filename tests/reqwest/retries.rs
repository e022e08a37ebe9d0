use std::sync::atomic::{AtomicU32, Ordering};

use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tower_steady::testing::Reply;
use tower_steady::{CircuitState, RedirectsOff, ReportExt, RequestPolicy, StopReason};

use crate::scene::{Scene, each_request, on_each_wire, quick};
use crate::support::ms;
use crate::wire::Wire;

#[tokio::test]
async fn the_last_answer_comes_back_whole() {
    let failure = Reply::status(500).header("x-trace", "7").body("reason");
    on_each_wire([failure], async |scene| {
        let url = format!("{}/orders?id=1", scene.url);
        let response = scene.client().get(&url).send().await.unwrap();

        assert_eq!(response.report().attempts(), 4);
        assert_eq!(response.url().as_str(), url);
        assert_eq!(response.headers()["x-trace"], "7");
        assert!(response.error_for_status_ref().is_err());
        assert_eq!(response.text().await.unwrap(), "reason");
    })
    .await;
}

#[tokio::test]
async fn a_broken_connection_is_retried_for_a_get_and_a_keyed_post_only() {
    for fault in [Reply::lose_answer(), Reply::reset()] {
        on_each_wire([200], async |scene| {
            let fail_once = || scene.server.set_script([fault.clone(), Reply::ok()]);
            let (client, keyed) = (
                scene.client(),
                scene.client_with(quick().idempotency_keys()),
            );

            fail_once();
            assert_eq!(client.get(&scene.url).send().await.unwrap().status(), 200);
            fail_once();
            let report = client.post(&scene.url).send().await.unwrap_err().report();
            assert_eq!(report.stop_reason(), StopReason::NotSafeToRepeat);
            fail_once();
            let response = keyed.post(&scene.url).send().await.unwrap();

            let requests = scene.server.requests();
            assert_eq!(requests.len(), 5);
            let key = response.report().idempotency_key().unwrap().clone();
            assert_eq!(requests[3].headers["idempotency-key"], key);
            assert_eq!(requests[4].headers["idempotency-key"], key);
        })
        .await;
    }
}

#[tokio::test]
async fn a_policy_in_the_extensions_rules_one_request() {
    let scene = Scene::new(Wire::Http1, [503, 200, 503]).await;
    let client = scene.client();

    let search = client.post(&scene.url);
    let search = search.with_extension(RequestPolicy::new().repeatable());
    assert_eq!(search.send().await.unwrap().status(), 200);

    let once = client.get(&scene.url);
    let once = once.with_extension(RequestPolicy::new().never_retry());
    assert_eq!(once.send().await.report().attempts(), 1);
    assert_eq!(scene.server.request_count(), 3);
}

#[tokio::test]
async fn the_servers_delay_is_kept_or_handed_back() {
    let script = [
        Reply::status(429).header("retry-after", "0.2"),
        Reply::status(429).header("retry-after", "3600"),
    ];
    let scene = Scene::new(Wire::Http1, script).await;
    let report = scene.client().post(&scene.url).send().await.report();

    assert!(scene.server.gaps()[0] >= ms(200));
    assert_eq!(report.stop_reason(), StopReason::DelayTooLong);
    assert!(!report.may_have_been_processed());
}

#[tokio::test]
async fn a_refused_stream_is_retried_for_a_post_with_redirects_off() {
    let scene = Scene::new(Wire::Http2, [Reply::refuse(), Reply::ok()]).await;
    let client = scene.wire.builder().retry(reqwest::retry::never());
    let client = client.redirect(reqwest::redirect::Policy::none());
    let client = ClientBuilder::new(client.build().unwrap()).with(quick());
    let request = client.build().post(&scene.url).with_extension(RedirectsOff);

    assert_eq!(request.send().await.unwrap().report().attempts(), 2);
    assert_eq!(scene.server.processed_count(), 1);
}

#[tokio::test]
async fn later_middleware_signs_each_attempt_from_the_untouched_request() {
    let scene = Scene::new(Wire::Http1, [503, 503, 200]).await;
    let nonce = AtomicU32::new(0);
    let signer = each_request(move |request, extensions| {
        assert_eq!(extensions.get(), Some(&"account"));
        let nonce = nonce.fetch_add(1, Ordering::Relaxed);
        request.headers_mut().append("nonce", nonce.into());
        extensions.insert(nonce);
    });
    let client = ClientBuilder::new(scene.wire.client());
    let client = client.with(quick()).with(signer).build();
    let mut extensions = http::Extensions::new();
    extensions.insert("account");

    let request = client.get(&scene.url).build().unwrap();
    let response = client.execute_with_extensions(request, &mut extensions);
    assert_eq!(response.await.unwrap().status(), 200);

    assert_eq!(extensions.get(), Some(&2_u32));
    for (nonce, request) in scene.server.requests().iter().enumerate() {
        let nonces: Vec<_> = request.headers.get_all("nonce").iter().collect();
        assert_eq!(nonces, [&nonce.to_string()]);
    }
}

#[tokio::test]
async fn two_retrying_layers_do_not_multiply() {
    for failure in [Reply::status(503), Reply::reset(), Reply::hang()] {
        let scene = Scene::new(Wire::Http1, [failure]).await;
        let client = ClientBuilder::new(scene.wire.client()).with(quick());
        let client = client.with(quick().attempt_timeout(ms(200))).build();

        assert_eq!(client.get(&scene.url).send().await.report().attempts(), 4);
        assert!(scene.server.request_count() <= 4);
    }
}

#[tokio::test]
async fn every_attempt_has_the_callers_url_however_it_is_written() {
    for (written, sent) in [
        ("/a%2Fb/é?q=a b&x=[1]", "/a%2Fb/%C3%A9?q=a%20b&x=[1]"),
        ("/menu?", "/menu?"),
        ("/menu?page=2#desserts", "/menu?page=2"),
    ] {
        let scene = Scene::new(Wire::Http1, [429, 200]).await;
        let request = scene.client().post(format!("{}{written}", scene.url));
        let response = request.body("pay").send().await.unwrap();

        assert_eq!(response.status(), 200, "{written}");
        assert_eq!(response.url().as_str(), format!("{}{sent}", scene.url));
        let requests = scene.server.requests();
        let targets = requests.iter().map(|it| it.uri.to_string());
        assert_eq!(Vec::from_iter(targets), [sent, sent]);
    }
}

struct ErrorForStatus;

#[async_trait::async_trait]
impl Middleware for ErrorForStatus {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        Ok(next.run(request, extensions).await?.error_for_status()?)
    }
}

#[tokio::test]
async fn later_middleware_that_makes_errors_of_statuses_opens_the_circuit_only_for_5xx() {
    for (status, opens) in [(404, false), (429, false), (500, true)] {
        let scene = Scene::new(Wire::Http1, [status]).await;
        let layer = quick();
        let circuits = layer.circuits();
        let client = ClientBuilder::new(scene.wire.client());
        let client = client.with(layer).with(ErrorForStatus).build();

        for _ in 0..20 {
            let error = client.get(&scene.url).send().await.unwrap_err();
            assert!(error.report().may_have_been_processed());
        }
        assert_eq!(circuits.state() != CircuitState::Closed, opens, "{status}");
    }
}
