//! No write is made twice.

use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_steady::testing::Reply;
use tower_steady::{
    ErrorKind, HedgeLayer, IdempotencyKeyLayer, Member, Pool, ReportExt, RequestPolicy,
    ResilienceLayer, RetryLayer, StopReason, TimeoutLayer,
};

use crate::fixtures::*;
use crate::support::{URL, ms, post, secs};

fn keyed() -> ResilienceLayer {
    ResilienceLayer::new().idempotency_keys()
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_certainly_not_processed_moves_on_at_once() {
    let all = upstreams([
        Reply::refuse(),
        Reply::status(429).header("retry-after", "60"),
        Reply::ok(),
    ]);
    let start = tokio::time::Instant::now();
    let report = write(&preset(Pool::new(in_order(&all)))).await.report();
    assert_eq!((report.member(), report.attempts()), (Some("2"), 3));
    assert!(!report.earlier_attempt_may_have_been_processed());
    assert_eq!(
        (start.elapsed(), &all[2].requests()[0].body[..]),
        (ms(0), &b"pay"[..])
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_been_processed_stays_where_it_is() {
    let late = Reply::status(503).header("retry-after", "1");
    for reply in [Reply::status(500), late, Reply::reset(), Reply::hang()] {
        let all = upstreams([reply, Reply::ok()]);
        let report = write(&preset(Pool::new(in_order(&all)))).await.report();
        assert_eq!((counts(&all), report.member()), ([1, 0], Some("0")));
        assert_eq!(report.stop_reason(), StopReason::NotSafeToRepeat);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_must_be_sent_once_does_not_move_on() {
    let all = upstreams([429, 200]);
    let mut request = post(URL, "pay");
    request
        .extensions_mut()
        .insert(RequestPolicy::new().never_retry());
    send(&preset(Pool::new(in_order(&all))), request)
        .await
        .unwrap();
    assert_eq!(counts(&all), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_keyed_write_is_retried_only_at_the_member_that_may_have_it() {
    let all = upstreams([200, 200]);
    all[0].set_script([
        Reply::lose_answer(),
        Reply::refuse(),
        Reply::status(429),
        Reply::ok(),
    ]);
    let answer = write(&keyed().layer(Pool::new(in_order(&all)))).await;
    assert_eq!(
        (answer.unwrap().status().as_u16(), counts(&all)),
        (200, [4, 0])
    );
}

#[tokio::test(start_paused = true)]
async fn a_keyed_write_goes_anywhere_if_members_share_keys_or_none_has_it() {
    let all = upstreams([Reply::lose_answer(), Reply::ok()]);
    write(&keyed().layer(Pool::new(in_order(&all)).shares_idempotency_keys()))
        .await
        .unwrap();
    assert_eq!(counts(&all), [1, 1]);

    let all = upstreams([Reply::refuse(), Reply::ok()]);
    write(&keyed().layer(Pool::new(in_order(&all))))
        .await
        .unwrap();
    assert_eq!(counts(&all), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_hedge_of_a_keyed_write_keeps_to_its_member_and_holds_its_rival_there() {
    let all = upstreams([200, 200]);
    all[0].set_script([
        Reply::status(429).delay(ms(100)),
        Reply::ok().delay(secs(1)),
    ]);
    let stack = keyed().hedge(HedgeLayer::after(ms(50)));
    write(&stack.layer(Pool::new(in_order(&all))))
        .await
        .unwrap();
    assert_eq!(counts(&all), [2, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_to_its_member_across_tasks_and_later_calls() {
    let all = upstreams([Reply::lose_answer(), Reply::ok()]);
    let pool: Pool<Text> = Pool::new(in_order(&all));
    let below = pool.clone();
    let spawning = tower::service_fn(move |request: http::Request<Text>| {
        let call = tokio::spawn(below.clone().oneshot(request));
        async { call.await.unwrap() }
    });
    let stack = ServiceBuilder::new()
        .layer(IdempotencyKeyLayer::new())
        .layer(RetryLayer::new());
    let report = stack
        .service(spawning)
        .oneshot(post(URL, "pay"))
        .await
        .report();
    assert_eq!(counts(&all), [4, 0]);

    let again = || {
        let mut request = post(URL, "pay");
        (request.headers_mut())
            .insert("idempotency-key", report.idempotency_key().unwrap().clone());
        request
    };
    let client = keyed().layer(pool.clone());
    send(&client, again()).await.unwrap_err();
    pool.remove("0");
    let error = send(&client, again()).await.unwrap_err();
    assert_eq!((error.kind(), counts(&all)[1]), (ErrorKind::NoMember, 0));
}

#[tokio::test(start_paused = true)]
async fn a_large_pool_does_not_multiply_an_outage() {
    let all = upstreams([(); 50].map(|()| Reply::refuse()));
    let report = write(&preset(Pool::new(all.clone()))).await.report();
    assert_eq!(
        (counts(&all).iter().sum::<usize>(), report.attempts()),
        (8 + 3, 8 + 3)
    );
    assert!(!report.may_have_been_processed());
}

#[tokio::test(start_paused = true)]
async fn a_call_tries_eight_members_whatever_layers_they_have() {
    let throttled = Reply::status(429).body(r#"{"error":"slow down"}"#);
    let all = upstreams(std::array::from_fn::<_, 9, _>(|_| throttled.clone()));
    let members = (0..).zip(&all).map(|(tier, upstream)| {
        let own_stack = TimeoutLayer::new(secs(5)).layer(upstream.clone());
        let origin = format!("https://replica-{tier}.test");
        Member::new(own_stack).origin(&origin).tier(tier)
    });
    write(
        &ResilienceLayer::new()
            .retry(RetryLayer::new().max_retries(0))
            .layer(Pool::new(members)),
    )
    .await
    .unwrap();
    assert_eq!(counts(&all), [1, 1, 1, 1, 1, 1, 1, 1, 0]);
}
