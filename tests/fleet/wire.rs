//! The layer on real servers.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Notify,
    time::sleep,
};
use tower::ServiceBuilder;
use tower_steady::Body;

use crate::support::net::listen;
use crate::{
    shop::*,
    support::{clients, ms, text},
};

#[tokio::test]
async fn a_plain_hyper_server_passes_on_and_replays_trailers() {
    let echo = async |request: Request<Body>| {
        let echo = Response::builder()
            .header("trailer", "x-sum")
            .body(request.into_body());
        Ok::<_, Infallible>(echo.unwrap())
    };
    let service = TowerToHyperService::new(ServiceBuilder::new().layer(layer()).service_fn(echo));
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let server = auto::Builder::new(TokioExecutor::new());
            tokio::spawn(
                server
                    .serve_connection(TokioIo::new(socket), service.clone())
                    .into_owned(),
            );
        }
    });

    let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), "7".parse().unwrap())]);
    let [http1, http2] = clients();
    for (client, key, replay) in [
        (&http1, "a", false),
        (&http2, "a", true),
        (&http2, "b", false),
        (&http1, "b", true),
    ] {
        let frames = [
            Frame::data(Bytes::from("hello")),
            Frame::trailers(trailers.clone()),
        ];
        let body = StreamBody::new(tokio_stream::iter(frames.map(Ok::<_, Infallible>)));
        let request = keyed(key)
            .uri(format!("http://{address}/"))
            .header("te", "trailers")
            .header("trailer", "x-sum");
        let response = client.request(request.body(body).unwrap()).await.unwrap();

        assert_eq!(is_replay(&response), replay);
        let body = response.into_body().collect().await.unwrap();
        assert_eq!(body.trailers(), Some(&trailers));
        assert_eq!(body.to_bytes(), "hello");
    }
}

#[tokio::test]
async fn a_handler_finishes_after_its_client_hangs_up() {
    let (started, proceed) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals = (Arc::clone(&started), Arc::clone(&proceed));
    let shop = Shop::new(layer(), move |_, _| {
        let (started, proceed) = signals.clone();
        async move {
            started.notify_one();
            proceed.notified().await;
            "charged"
        }
    });
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, shop.app.clone()).into_future());

    let mut socket = TcpStream::connect(address).await.unwrap();
    let request = "POST /charges HTTP/1.1\r\nHost: shop\r\nX-Account: ann\r\nIdempotency-Key: k\r\nContent-Length: 4\r\n\r\n9.99";
    socket.write_all(request.as_bytes()).await.unwrap();
    started.notified().await;
    socket.shutdown().await.unwrap();
    let unanswered = socket.read(&mut [0]).await.unwrap();
    assert_eq!(unanswered, 0, "the server has given up on the connection");

    proceed.notify_one();
    for _ in 0..1000 {
        if shop.charge("k").await.status() != 409 {
            break;
        }
        sleep(ms(10)).await;
    }
    assert_eq!(
        (text(shop.charge("k").await).await.as_str(), shop.runs()),
        ("charged", 1)
    );
}
