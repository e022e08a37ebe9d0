//! Failing over from reqwest middleware to another reqwest client.

use reqwest_middleware::ClientBuilder;
use tower::Layer;
use tower_steady::testing::Reply;
use tower_steady::{Failover, FallbackLayer, RedirectsOff, ReportExt, ReqwestService};

use crate::scene::{Scene, quick, redirect, throttle};
use crate::support::net::closed_port;
use crate::support::{ms, secs};
use crate::wire::Wire;

#[tokio::test]
async fn what_is_said_of_the_primarys_redirects_is_not_believed_of_the_alternative() {
    let (wire, (_reserved, closed)) = (Wire::Http1, closed_port());
    let primary = Scene::new(wire, [throttle()]).await;
    let backup = Scene::new(wire, [redirect(303, &format!("http://{closed}/"))]).await;
    let follows_redirects = quick().layer(ReqwestService::new(wire.client()));
    let failover = Failover::to(follows_redirects).origin(&backup.url);
    let no_redirects = wire.builder().redirect(reqwest::redirect::Policy::none());
    let client = ClientBuilder::new(no_redirects.build().unwrap())
        .with_init(RedirectsOff)
        .with(FallbackLayer::new().fail_over(failover))
        .build();

    let result = client.post(&primary.url).body("pay").send().await;
    assert_eq!(backup.bodies(), ["pay"]);
    assert!(result.report().may_have_been_processed());
}

#[tokio::test]
async fn a_bare_reqwest_alternative_that_hangs_gets_the_primarys_timeout() {
    let wire = Wire::Http1;
    let primary = Scene::new(wire, [503]).await;
    let backup = Scene::new(wire, [Reply::hang()]).await;
    let failover = Failover::to(ReqwestService::new(wire.client())).origin(&backup.url);
    let fallback = FallbackLayer::new().fail_over(failover);
    let client = primary.client_with(quick().attempt_timeout(ms(300)).fallback(fallback));

    let call = tokio::time::timeout(secs(20), client.get(&primary.url).send());
    assert!(call.await.expect("it ends").unwrap_err().is_timeout());
}
