//! GitHub throttles with 403 too, and keeps several quotas on one host.

use jiff::Timestamp;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{ErrorKind, ResilienceLayer};

use crate::support::{get, post, secs, text};

const API: &str = "https://api.github.test";

/// The server's clock is years from ours, which must not matter.
fn answer(status: u16, resource: &str, remaining: u32, reset_in: i64) -> Reply {
    let now: Timestamp = "2020-01-01T00:00:00Z".parse().unwrap();
    Reply::status(status)
        .header("date", "Wed, 01 Jan 2020 00:00:00 GMT")
        .header("x-ratelimit-limit", "5000")
        .header("x-ratelimit-remaining", remaining.to_string())
        .header(
            "x-ratelimit-reset",
            (now.as_second() + reset_in).to_string(),
        )
        .header("x-ratelimit-resource", resource)
}

#[tokio::test(start_paused = true)]
async fn a_throttling_403_is_retried_when_the_server_said() {
    let secondary = r#"{"message":"You have exceeded a secondary rate limit."}"#;
    for (refusal, wait) in [
        (answer(403, "core", 0, 45), 45),
        (answer(429, "core", 0, 45), 45),
        (
            answer(403, "core", 4000, 3000).header("retry-after", "20"),
            20,
        ),
        (answer(403, "core", 4000, 3000).body(secondary), 60),
    ] {
        let upstream = Upstream::new([refusal, answer(201, "core", 4999, 3600)]);
        let response = ResilienceLayer::new()
            .layer(upstream.clone())
            .oneshot(post(API, "issue"))
            .await
            .unwrap();
        assert_eq!(response.status(), 201);
        assert!(
            (secs(wait)..secs(wait * 3 / 2)).contains(&upstream.gaps()[0]),
            "{:?}",
            upstream.gaps()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_403_is_final() {
    for denial in [
        answer(403, "core", 4000, 3000),
        Reply::status(403),
        Reply::status(403).header("retry-after", "1"),
    ] {
        let upstream = Upstream::new([denial.body("no access"), Reply::ok()]);
        let response = ResilienceLayer::new()
            .layer(upstream.clone())
            .oneshot(get(API))
            .await
            .unwrap();
        assert_eq!(
            (text(response).await.as_str(), upstream.request_count()),
            ("no access", 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_resource_leaves_the_others_alone() {
    let resources = [
        ("core", "/repos/a/search"),
        ("search", "/search/issues"),
        ("code_search", "/search/code"),
        ("graphql", "/graphql"),
    ];
    for base in [API.to_owned(), format!("{API}/api/v3")] {
        for (spent, spent_path) in resources {
            let client = ResilienceLayer::new().layer(Upstream::from_fn(move |request| {
                let (resource, _) = resources
                    .iter()
                    .find(|(_, path)| request.uri.path().ends_with(path))
                    .unwrap();
                if *resource == spent {
                    answer(403, resource, 0, 1800)
                } else {
                    answer(200, resource, 4000, 1800)
                }
            }));
            let call = |path| client.clone().oneshot(get(format!("{base}{path}")));
            let started = Instant::now();
            assert_eq!(call(spent_path).await.unwrap().status(), 403);
            for (resource, path) in resources {
                let outcome = call(path)
                    .await
                    .map(|response| response.status().as_u16())
                    .map_err(|error| error.kind());
                assert_eq!(
                    outcome,
                    if resource == spent {
                        Err(ErrorKind::RateLimited)
                    } else {
                        Ok(200)
                    },
                    "{spent} {path}"
                );
            }
            assert_eq!(started.elapsed(), secs(0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_secondary_limit_pauses_every_resource_and_a_rare_resource_pauses_none() {
    let secondary = answer(403, "search", 20, 60).header("retry-after", "600");
    for (refusal, path, is_paused) in [
        (secondary, "/search/issues", true),
        (answer(403, "scim", 0, 600), "/scim/v2", false),
    ] {
        let fine = answer(200, "core", 4000, 1800);
        let client = ResilienceLayer::new().layer(Upstream::new([fine.clone(), refusal, fine]));
        let call = |path| client.clone().oneshot(get(format!("{API}{path}")));
        call("/user").await.unwrap();
        assert_eq!(call(path).await.unwrap().status(), 403);
        assert_eq!(call("/user").await.is_err(), is_paused);
    }
}
