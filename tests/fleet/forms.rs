//! A multipart body is the same request under any boundary.

use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    shop::*,
    support::{net::listen, tls},
};

fn form(boundary: &str, parts: &[(&str, &str)]) -> String {
    let part =
        |(headers, content): &(&str, &str)| format!("--{boundary}\r\n{headers}\r\n{content}\r\n");
    parts.iter().map(part).collect::<String>() + &format!("--{boundary}--\r\n")
}

const AMOUNT: &str = "Content-Disposition: form-data; name=\"amount\"\r\n";
const RECEIPT: &str = "Content-Disposition: form-data; name=\"receipt\"; filename=\"a.txt\"\r\nContent-Type: text/plain\r\n";
const PARTS: [(&str, &str); 2] = [(AMOUNT, "9.99"), (RECEIPT, "thanks")];

async fn send(shop: &Shop, content_type: &str, body: String) -> u16 {
    let request = keyed("k").header("content-type", content_type);
    shop.send(request, body).await.status().as_u16()
}

#[tokio::test]
async fn a_form_that_reqwest_builds_again_is_a_replay() {
    let shop = Shop::counting(layer());
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, shop.app.clone()).into_future());
    _ = tls::provider().install_default();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for (amount, status) in [("9.99", 200), ("9.99", 200), ("19.99", 422)] {
        let request = (client.post(format!("http://{address}/charges")))
            .header("x-account", "ann")
            .header("idempotency-key", "k")
            .multipart(reqwest::multipart::Form::new().text("amount", amount));
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert_eq!(shop.runs(), 1);
}

#[tokio::test]
async fn the_boundary_may_be_given_in_any_way() {
    let shop = Shop::counting(layer());
    for (content_type, boundary) in [
        ("multipart/form-data; boundary=a", "a"),
        ("multipart/form-data;boundary=----Web7MA4", "----Web7MA4"),
        ("Multipart/Form-Data; BOUNDARY=MixedCase", "MixedCase"),
        ("multipart/form-data; boundary=\"a b:c\"", "a b:c"),
        ("multipart/form-data; charset=utf-8; boundary=d", "d"),
        ("multipart/form-data; boundary=e; charset=utf-8", "e"),
        ("multipart/form-data; boundary=f;", "f"),
        ("multipart/form-data; boundary=a'b+c_d.e", "a'b+c_d.e"),
        ("multipart/mixed; boundary=g", "g"),
        (" multipart/form-data ;\tboundary=h ; charset=utf-8 ", "h"),
    ] {
        let status = send(&shop, content_type, form(boundary, &PARTS)).await;
        assert_eq!((status, shop.runs()), (200, 1), "{content_type}");
    }
}

#[tokio::test]
async fn any_other_difference_is_another_request() {
    let shop = Shop::counting(layer());
    send(&shop, "multipart/form-data; boundary=a", form("a", &PARTS)).await;
    let changed = |from, to| form("b", &PARTS).replace(from, to);
    for other in [
        changed("9.99", "9.98"),
        changed("amount", "refund"),
        changed("a.txt", "b.txt"),
        changed("text/plain", "text/html"),
        changed("--b--\r\n", ""),
        form("b", &PARTS[..1]),
        form("b", &[PARTS[1], PARTS[0]]),
        form("b", &[(AMOUNT, "9.99t"), (RECEIPT, "hanks")]),
    ] {
        let status = send(&shop, "multipart/form-data; boundary=b", other.clone()).await;
        assert_eq!(status, 422, "{other}");
    }
}

#[tokio::test]
async fn a_body_that_is_no_form_is_compared_byte_for_byte() {
    let bodies: [fn(&str) -> String; 2] = [
        |text| text.to_owned(),
        |text| form("a", &[("", &format!("{text}\r\n\r\nthe same end"))]),
    ];
    for body in bodies {
        let shop = Shop::counting(layer());
        for (text, status) in [("one", 200), ("one", 200), ("two", 422)] {
            let sent = send(&shop, "multipart/mixed; boundary=a", body(text)).await;
            assert_eq!((sent, shop.runs()), (status, 1));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_mangled_form_runs_once(
        parameters in r#"([; =",\\a]|boundary|; boundary=a){0,6}"#,
        body in "(--a|--|\r\n|\r\n--a\r\n|a: b\r\n\r\n| |é){0,12}",
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (shop, content_type) = (Shop::counting(layer()), format!("multipart/form-data{parameters}"));
        for _ in 0..2 {
            prop_assert_eq!(runtime.block_on(send(&shop, &content_type, body.clone())), 200);
        }
        prop_assert_eq!(shop.runs(), 1);
    }
}
