//! A nested router sees paths without their prefix.

use axum::{Router, body::Body, http::Request, routing::post};
use tower::ServiceExt;
use tower_steady::deduplication::DeduplicationLayer;

#[tokio::test]
async fn one_key_on_two_nested_routes_is_a_reused_key() {
    let account = Router::new()
        .route("/close", post(async || "closed"))
        .layer(DeduplicationLayer::new(|_| Some("caller")));
    let app = Router::new().nest("/accounts/{id}", account);

    for (id, status) in [(1, 200), (1, 200), (2, 422)] {
        let request = Request::post(format!("/accounts/{id}/close")).header("idempotency-key", "k");
        let response = app.clone().oneshot(request.body(Body::empty()).unwrap());
        assert_eq!(response.await.unwrap().status(), status);
    }
}
