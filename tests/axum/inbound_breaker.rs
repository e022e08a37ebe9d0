use std::future::pending;
use std::io;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::post;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_steady::{CircuitBreakerLayer, InboundLayer, TimeoutLayer};

use crate::app::{App, allowance, hair_trigger, refused_for, stalled_upload};
use crate::support::{ms, secs};
use crate::wire::WIRES;

/// `/work` takes two seconds after the upload, and answers 500 if the upload breaks.
fn routes() -> Router {
    let work = async |body: Body| {
        let uploaded = body.collect().await;
        uploaded.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        sleep(secs(2)).await;
        Ok::<_, StatusCode>(())
    };
    Router::new()
        .route("/ok", post("ok"))
        .route("/fail", post(StatusCode::INTERNAL_SERVER_ERROR))
        .route("/hang", post(async |_: Bytes| pending::<()>().await))
        .route("/impatient", post(StatusCode::REQUEST_TIMEOUT))
        .route("/echo", post(async |body: Body| body))
        .route("/work", post(work))
}

async fn status(router: &Router, path: &str, body: Body) -> u16 {
    let request = Request::post(path).body(body).unwrap();
    let response = router.clone().oneshot(request).await.unwrap();
    let status = response.status().as_u16();
    _ = response.into_body().collect().await;
    status
}

/// An upload whose chunks each come after a pause of this many milliseconds.
fn paced(pauses: Vec<u64>) -> Body {
    Body::from_stream(stream::iter(pauses).then(async |pause| {
        sleep(ms(pause)).await;
        io::Result::Ok("x")
    }))
}

fn broken() -> Body {
    Body::from_stream(stream::iter([Ok("x"), Err(io::Error::other("reset"))]))
}

#[tokio::test]
async fn a_failing_or_hanging_handler_opens_the_circuit_for_all_routes() {
    for wire in WIRES {
        for (path, failure) in [("/fail", 500), ("/hang", 504)] {
            let layer = InboundLayer::new().timeout(TimeoutLayer::new(ms(100)));
            let app = App::start(wire, layer.circuit_breaker(hair_trigger()), routes()).await;
            let response = app.post(path).body("order").send().await.unwrap();
            assert_eq!(response.status(), failure);

            let response = app.post("/ok").send().await.unwrap();
            assert_eq!(response.status(), 503);
            assert!(refused_for(&response).unwrap() > 500);
            assert_eq!(app.handled(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_missed_deadline_opens_the_circuit_and_a_good_probe_closes_it() {
    let layer = InboundLayer::new().deadline(secs(5));
    let router = routes().layer(layer.circuit_breaker(hair_trigger()));

    assert_eq!(status(&router, "/hang", "order".into()).await, 504);
    assert_eq!(status(&router, "/ok", Body::empty()).await, 503);
    sleep(secs(601)).await;
    for _ in 0..2 {
        assert_eq!(status(&router, "/ok", Body::empty()).await, 200);
    }
}

#[tokio::test]
async fn a_stalled_upload_times_out_and_leaves_the_circuit_closed() {
    let stall_limit = TimeoutLayer::default().upload_stall_timeout(ms(300));
    for wire in WIRES {
        for layer in [
            InboundLayer::new().deadline(ms(300)),
            InboundLayer::new().timeout(stall_limit.clone()),
        ] {
            let app = App::start(wire, layer.circuit_breaker(hair_trigger()), routes()).await;
            let response = app
                .post("/work")
                .body(stalled_upload())
                .send()
                .await
                .unwrap();

            assert_eq!(response.status(), 504);
            assert_eq!(refused_for(&response), None);
            assert_eq!(app.status("/ok").await, 200);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_that_a_client_does_with_its_upload_opens_the_circuit() {
    let breaker = hair_trigger().window_calls(1).slow_calls(ms(2500), 0.5);
    let layer = InboundLayer::new().deadline(secs(5));
    let router = routes().layer(layer.circuit_breaker(breaker));

    for (path, upload, expected) in [
        ("/work", paced(vec![30; 1000]), 504),
        ("/work", paced(vec![0, 4990]), 504),
        ("/work", paced(vec![2000]), 200),
        ("/work", broken(), 500),
        ("/echo", broken(), 200),
        ("/echo", paced(vec![0, 60_000]), 200),
        ("/impatient", Body::empty(), 408),
    ] {
        assert_eq!(status(&router, path, upload).await, expected);
        assert_eq!(status(&router, "/ok", Body::empty()).await, 200, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_by_a_limit_or_an_inner_circuit_leave_the_circuit_closed() {
    let forced = CircuitBreakerLayer::new();
    forced.handle().force_open();
    let behind = |layer: InboundLayer| post("ok").layer(layer);
    let router = routes()
        .route(
            "/limited",
            behind(InboundLayer::new().rate_limit(allowance(1))),
        )
        .route("/off", behind(InboundLayer::new().circuit_breaker(forced)))
        .layer(InboundLayer::new().circuit_breaker(hair_trigger()));

    for (path, expected) in [
        ("/limited", 200),
        ("/limited", 429),
        ("/off", 503),
        ("/ok", 200),
    ] {
        assert_eq!(status(&router, path, Body::empty()).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn names_give_routes_their_own_circuits() {
    let by_route = hair_trigger().dependency_by(|head| {
        let route = head.extensions.get::<axum::extract::MatchedPath>()?;
        Some(route.as_str().to_owned())
    });
    let router = routes().layer(InboundLayer::new().circuit_breaker(by_route));

    for (path, expected) in [("/fail", 500), ("/fail", 503), ("/ok", 200)] {
        assert_eq!(status(&router, path, Body::empty()).await, expected);
    }
}
