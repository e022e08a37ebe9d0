//! Failing over from one channel to another.

use tonic::Code;
use tonic::transport::Channel;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Server, Upstream};
use tower_steady::{Body, Failover, FallbackLayer, ReportExt};

use crate::script::{answers, fails, framed, preset, repeatable, within};
use crate::shop::{ShopClient, item};
use crate::support::secs;

fn channel(server: &Server) -> Channel {
    Channel::from_shared(server.url("")).unwrap().connect_lazy()
}

#[tokio::test]
async fn only_a_repeatable_method_fails_over_with_its_deadline_and_no_credential() {
    let primary = Upstream::new([fails(Code::Unavailable)])
        .serve()
        .await
        .unwrap();
    let backup = Upstream::new([answers("spare")]).serve().await.unwrap();
    let alternative = channel(&backup)
        .map_request(|request: http::Request<Body>| request.map(tonic::body::Body::new));
    let fallback = FallbackLayer::new().fail_over(Failover::to(preset().layer(alternative)));

    let mut client = ShopClient::new(preset().fallback(fallback.clone()).layer(channel(&primary)));
    let status = client.get_item(item("tea")).await.unwrap_err();
    assert_eq!(
        (status.code(), backup.request_count()),
        (Code::Unavailable, 0)
    );

    let mut client = ShopClient::new(repeatable().fallback(fallback).layer(channel(&primary)));
    let mut request = within(secs(60), item("tea"));
    request
        .metadata_mut()
        .insert("authorization", "secret".parse().unwrap());
    let response = client.get_item(request).await.unwrap();
    assert_eq!(response.get_ref().name, "spare");
    assert_eq!(response.report().attempts(), 4 + 1);

    let received = &backup.requests()[0];
    assert_eq!(received.body, framed(&item("tea")));
    assert!(received.header("grpc-timeout").is_some());
    assert_eq!(received.header("authorization"), None);
}
