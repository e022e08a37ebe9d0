//! Every way of putting the layers under a generated client.

use tokio_stream::iter;
use tonic::service::InterceptorLayer;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tower::limit::ConcurrencyLimitLayer;
use tower::{Layer, ServiceBuilder, buffer::BufferLayer};
use tower_steady::testing::Upstream;
use tower_steady::{
    CircuitBreakerLayer, FallbackLayer, HedgeLayer, IdempotencyKeyLayer, RateLimitLayer,
    Resilience, ResilienceLayer, RetryLayer, TimeoutLayer,
};

use crate::script::{answers, drain, fails, repeatable};
use crate::shop::{ShopClient, item};
use crate::support::secs;
use crate::wire::{WIRES, Wire};

/// A test that makes each kind of call, in a spawned task, through this layer.
macro_rules! every_kind_of_call {
    ($($test:ident: $layer:expr;)*) => {$(
        #[tokio::test]
        async fn $test() {
            for wire in WIRES {
                let mut client = ShopClient::new($layer.layer(wire.echo().await));
                let calls = tokio::spawn(async move {
                    let items = || iter([item("a"), item("b")]);
                    assert_eq!(client.get_item(item("a")).await?.get_ref().name, "a");
                    assert_eq!(client.place_order(items()).await?.get_ref().name, "ab");
                    let (names, error) = drain(client.list_items(item("a")).await?).await;
                    assert_eq!((names.concat().as_str(), error.is_none()), ("aaa", true));
                    let (names, error) = drain(client.haggle(items()).await?).await;
                    assert_eq!((names.concat().as_str(), error.is_none()), ("ab", true));
                    Ok::<_, Status>(())
                });
                calls.await.unwrap().unwrap();
            }
        }
    )*};
}

/// The five layers, one by one.
macro_rules! five {
    ($retry:expr, $breaker:expr, $attempt_timeout:expr) => {
        tower::ServiceBuilder::new()
            .layer(tower_steady::IdempotencyKeyLayer::new())
            .layer($retry)
            .layer($breaker)
            .layer(tower_steady::RateLimitLayer::per_second(1000))
            .layer(tower_steady::TimeoutLayer::new($attempt_timeout))
            .into_inner()
    };
    () => {
        five!(
            tower_steady::RetryLayer::new(),
            tower_steady::CircuitBreakerLayer::new(),
            crate::support::secs(30)
        )
    };
}

pub(crate) use five;

fn sign(mut request: Request<()>) -> Result<Request<()>, Status> {
    let nonce = uuid::Uuid::from_u128(rand::random()).to_string();
    request
        .metadata_mut()
        .append("nonce", nonce.parse().unwrap());
    Ok(request)
}

every_kind_of_call! {
    the_preset_carries_every_kind_of_call: ResilienceLayer::new();
    keys_alone_carry_every_kind_of_call: IdempotencyKeyLayer::new();
    retry_alone_carries_every_kind_of_call: RetryLayer::new();
    the_breaker_alone_carries_every_kind_of_call: CircuitBreakerLayer::new();
    the_rate_limit_alone_carries_every_kind_of_call: RateLimitLayer::per_second(1000);
    the_timeout_alone_carries_every_kind_of_call: TimeoutLayer::new(secs(30));
    hedging_alone_carries_every_kind_of_call: HedgeLayer::new().repeatable();
    fallback_alone_carries_every_kind_of_call: FallbackLayer::new();
    the_concurrency_limit_alone_carries_every_kind_of_call: tower_steady::ConcurrencyLimitLayer::new(1);
    five_layers_carry_every_kind_of_call: five!();
    interceptors_around_the_preset_carry_every_kind_of_call: ServiceBuilder::new()
        .layer(InterceptorLayer::new(sign))
        .layer(ResilienceLayer::new())
        .layer(InterceptorLayer::new(sign))
        .into_inner();
    interceptors_around_five_layers_carry_every_kind_of_call: ServiceBuilder::new()
        .layer(InterceptorLayer::new(sign))
        .layer(five!())
        .layer(InterceptorLayer::new(sign))
        .into_inner();
}

#[tokio::test]
async fn the_client_is_a_nameable_field_that_tasks_can_share() {
    #[derive(Clone)]
    struct App {
        shop: ShopClient<Resilience<Channel>>,
    }

    let app = std::sync::Arc::new(App {
        shop: ShopClient::new(ResilienceLayer::new().layer(Wire::Plain.echo().await)),
    });
    let call = tokio::spawn(async move { app.shop.clone().get_item(item("tea")).await });
    assert_eq!(call.await.unwrap().unwrap().get_ref().name, "tea");
}

#[tokio::test]
async fn an_interceptor_runs_once_a_call_above_and_once_an_attempt_below() {
    let script = Upstream::new([fails(Code::Unavailable), answers("tea")]);
    let server = script.serve().await.unwrap();
    let below = InterceptorLayer::new(sign).layer(Wire::Plain.channel(server.address()));
    let mut client = ShopClient::with_interceptor(repeatable().layer(below), sign);
    client.get_item(item("tea")).await.unwrap();

    let requests = server.requests();
    let nonces = |attempt: usize| Vec::from_iter(requests[attempt].headers.get_all("nonce"));
    let (first, second) = (nonces(0), nonces(1));
    assert_eq!((first.len(), second.len()), (2, 2));
    assert_eq!(first[0], second[0]);
    assert_ne!(first[1], second[1]);
}

#[tokio::test]
async fn an_interceptor_below_can_refuse_with_its_own_status() {
    let refuse = InterceptorLayer::new(|_| Err(Status::unauthenticated("no token")));
    let stack = (repeatable(), refuse).layer(Wire::Plain.echo().await);
    let status = ShopClient::new(stack)
        .get_item(item("tea"))
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (Code::Unauthenticated, "no token")
    );
}

/// `Channel` and `Buffer` panic if called unready, and a leaked permit would hang the second call.
#[tokio::test]
async fn every_attempt_readies_the_service_below_and_returns_its_permit() {
    macro_rules! check {
        ($layer:expr) => {
            for wire in WIRES {
                let stack = ($layer, BufferLayer::new(1), ConcurrencyLimitLayer::new(1));
                let failure = || fails(Code::Unavailable);
                let script = [failure(), answers("a"), failure(), answers("b")];
                let (server, mut client) = wire.scripted(&stack, script).await;
                for name in ["a", "b"] {
                    assert_eq!(
                        client.get_item(item(name)).await.unwrap().get_ref().name,
                        name
                    );
                }
                assert_eq!(server.request_count(), 4);
            }
        };
    }
    check!(repeatable());
    check!(RetryLayer::new().idempotent("shop.Shop"));
    check!(five!());
}
