use reqwest_middleware::ClientBuilder;
use tokio::time::{Instant, sleep};
use tower_steady::testing::Reply;
use tower_steady::{
    CircuitBreakerLayer, CircuitState, Deadline, Phase, ReportExt, ResilienceLayer, StopReason,
};

use crate::scene::{Scene, each_request, on_each_wire, ours, quick};
use crate::support::{ms, secs};
use crate::wire::Wire;

#[tokio::test]
async fn a_requests_timeout_ends_the_whole_call() {
    on_each_wire([Reply::hang()], async |scene| {
        let (client, started) = (scene.client(), Instant::now());
        let request = client.get(&scene.url).timeout(ms(100));
        let error = request.send().await.unwrap_err();

        assert!(started.elapsed() >= ms(100));
        assert!(error.is_timeout() && !error.is_connect());
        assert_eq!(ours(&error).phase(), Some(Phase::Deadline));
        assert_eq!(error.report().attempts(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_requests_timeout_covers_the_waits_between_attempts() {
    let scene = Scene::new(
        Wire::Http1,
        [Reply::status(503).header("retry-after", "30")],
    )
    .await;
    let request = scene.client().get(&scene.url).timeout(secs(20));
    let response = request.send().await.unwrap();

    assert_eq!(response.report().stop_reason(), StopReason::Deadline);
}

#[tokio::test]
async fn a_requests_timeout_covers_its_body_and_is_not_held_against_the_server() {
    on_each_wire([Reply::ok().body("start").then_stall()], async |scene| {
        let layer = quick().circuit_breaker(CircuitBreakerLayer::new().consecutive_failures(1));
        let request = scene.client_with(layer.clone()).get(&scene.url);
        let response = request.timeout(secs(100)).send().await.unwrap();

        tokio::time::pause();
        sleep(secs(101)).await;
        assert!(response.text().await.unwrap_err().is_timeout());
        tokio::time::resume();
        assert_eq!(layer.circuits().state(), CircuitState::Closed);
    })
    .await;
}

/// Lets `time` pass on the clock once the server has a request.
async fn skip_ahead(scene: &Scene, time: std::time::Duration) {
    while scene.server.request_count() == 0 {
        sleep(ms(5)).await;
    }
    sleep(ms(50)).await;
    tokio::time::pause();
    sleep(time).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_long_timeout_outlasts_the_default_limits_and_the_clients_own() {
    let slow = [
        Reply::ok().body("done").delay(secs(100)),
        Reply::ok().body("do").pause(secs(100)).body("ne"),
    ];
    for reply in slow {
        let scene = Scene::new(Wire::Http1, [reply]).await;
        let client = scene.wire.builder().timeout(secs(10)).build().unwrap();
        let client = ClientBuilder::new(client).with(ResilienceLayer::new());
        let request = client.build().post(&scene.url).timeout(secs(300));

        let call = async { request.send().await.unwrap().text().await.unwrap() };
        let (text, ()) = tokio::join!(call, skip_ahead(&scene, secs(100)));
        assert_eq!(text, "done");
    }
}

#[tokio::test]
async fn without_a_timeout_the_default_attempt_limit_ends_a_post_once() {
    let scene = Scene::new(Wire::Http1, [Reply::ok().delay(secs(100))]).await;
    let call = scene.client().post(&scene.url).send();
    let (result, ()) = tokio::join!(call, skip_ahead(&scene, secs(31)));

    let error = result.unwrap_err();
    assert!(error.is_timeout());
    assert_eq!(ours(&error).phase(), Some(Phase::Attempt));
    assert_eq!(scene.server.processed_count(), 1);
}

#[tokio::test]
async fn an_attempt_limit_that_was_set_holds_inside_a_requests_timeout() {
    let scene = Scene::new(Wire::Http2, [Reply::hang(), Reply::ok()]).await;
    let client = scene.client_with(quick().attempt_timeout(ms(500)));
    let request = client.get(&scene.url).timeout(std::time::Duration::MAX);

    assert_eq!(request.send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn the_earlier_of_a_deadline_and_a_timeout_holds() {
    let scene = Scene::new(Wire::Http1, [Reply::hang()]).await;
    for (deadline, timeout) in [(ms(50), secs(600)), (secs(600), ms(50))] {
        let request = scene.client().get(&scene.url).timeout(timeout);
        let call = request.with_extension(Deadline::after(deadline)).send();
        let result = tokio::time::timeout(secs(20), call).await.unwrap();

        assert_eq!(ours(&result.unwrap_err()).phase(), Some(Phase::Deadline));
    }
}

#[tokio::test]
async fn a_silent_body_ends_in_a_timeout_that_names_the_phase() {
    on_each_wire([Reply::ok().body("event").then_stall()], async |scene| {
        let client = scene.client_with(quick().idle_timeout(ms(50)));
        let response = client.get(&scene.url).send().await.unwrap();
        let error = response.text().await.unwrap_err();

        assert!(error.is_timeout());
        assert_eq!(ours(&error).phase(), Some(Phase::Idle));
    })
    .await;
}

#[tokio::test]
async fn reused_extensions_carry_no_timeout_into_the_next_request() {
    let scene = Scene::new(Wire::Http1, [Reply::ok()]).await;
    let check = each_request(|request, extensions| {
        let timed = request.url().path() == "/timed";
        assert_eq!(request.timeout().is_some(), timed);
        assert_eq!(extensions.get::<Deadline>().is_some(), timed);
    });
    let client = ClientBuilder::new(scene.wire.client());
    let client = client.with(quick()).with(check).build();
    let mut extensions = http::Extensions::new();

    let timed = client.get(format!("{}/timed", scene.url)).timeout(secs(60));
    for request in [timed, client.get(&scene.url)] {
        let call = client.execute_with_extensions(request.build().unwrap(), &mut extensions);
        call.await.unwrap();
    }
}
