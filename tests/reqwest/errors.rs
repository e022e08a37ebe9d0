use std::error::Error as StdError;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest_middleware::ClientBuilder;
use tower_steady::testing::Reply;
use tower_steady::{ErrorKind, ReportExt};

use crate::scene::{Scene, ours, quick, redirect};
use crate::support::ms;
use crate::support::net::closed_port;
use crate::wire::{Wire, untrusting};

/// All that a logger could print of an error and its sources.
fn whole_text(error: &(dyn StdError + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .map(|error| format!("{error} {error:#} {error:?} {error:#?}"))
        .collect()
}

#[tokio::test]
async fn a_refused_connection_is_retried_and_is_still_a_connect_error() {
    let (_held, closed) = closed_port();
    let client = ClientBuilder::new(Wire::Http1.client()).with(quick());
    let error = client
        .build()
        .get(format!("http://{closed}/"))
        .send()
        .await
        .unwrap_err();

    assert!(error.is_connect() && !error.is_timeout());
    assert_eq!(ours(&error).kind(), ErrorKind::Connect);
    assert_eq!(error.report().attempts(), 4);
}

#[tokio::test]
async fn an_untrusted_certificate_is_shown_and_not_retried() {
    let scene = Scene::new(Wire::TlsHttp2, [200]).await;
    let client = ClientBuilder::new(untrusting().build().unwrap()).with(quick());
    let error = client.build().get(&scene.url).send().await.unwrap_err();

    assert!(error.is_connect());
    assert_eq!(error.report().attempts(), 1);
    assert!(ours(&error).to_string().contains("certificate"));
}

#[tokio::test]
async fn a_redirect_loop_is_not_retried_and_reqwests_error_is_the_source() {
    let scene = Scene::new(Wire::Http1, [redirect(302, "/")]).await;
    let error = scene.client().get(&scene.url).send().await.unwrap_err();

    assert_eq!(error.report().attempts(), 1);
    let source = ours(&error).source().unwrap();
    assert!(
        source
            .downcast_ref::<reqwest::Error>()
            .unwrap()
            .is_redirect()
    );
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn no_part_of_a_url_reaches_events_or_errors() {
    let log = Log::default();
    let writer = log.clone();
    // Global, because a subscriber for one thread races with other tests over tracing's cache.
    tracing_subscriber::fmt()
        .with_env_filter("tower_steady=trace")
        .with_writer(move || writer.clone())
        .init();
    let events = log.clone();
    let layer = quick().attempt_timeout(ms(300)).on_event(move |event| {
        events.0.lock().extend(format!("{event:?}").bytes());
    });
    let (_held, closed) = closed_port();
    let scene = Scene::new(Wire::TlsHttp1, [200]).await;
    let client = scene.wire.builder().https_only(true).timeout(ms(200));
    let client = ClientBuilder::new(client.build().unwrap());
    let client = client.with(layer).build();
    let (open, closed) = (&scene.url[8..], closed.to_string());
    let long_path = "MARKER".repeat(20_000);
    let downgrade = format!("http://{closed}/MARKER");

    for (host, path, reply) in [
        (&*closed, "MARKER", Reply::ok()),
        (open, "MARKER", Reply::reset()),
        (open, "MARKER", Reply::hang()),
        (open, "MARKER", redirect(302, "/MARKER")),
        (open, "MARKER", redirect(302, &downgrade)),
        (open, &long_path, Reply::ok()),
    ] {
        scene.server.set_script([reply]);
        let url = format!("https://MARKER:MARKER@{host}/{path}?key=MARKER");
        let error = client.get(url).send().await.unwrap_err();
        assert!(!whole_text(&error).contains("MARKER"), "{error:?}");
    }

    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    assert!(log.contains("tower_steady") && log.contains("GaveUp"));
    assert!(!log.contains("MARKER"));
}
