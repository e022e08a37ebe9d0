//! A server that stops lets its running handlers finish.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    runtime::Builder,
    sync::oneshot,
    time::{Instant, sleep},
};
use tower_steady::deduplication::MemoryStore;

use crate::{
    shop::*,
    support::{ms, net::listen, secs, text},
};

#[test]
fn a_handler_whose_client_hung_up_is_finished_and_recorded_before_the_runtime_ends() {
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    let store = MemoryStore::new();
    runtime().block_on(async {
        let layer = layer().store(store.clone());
        let shop = Shop::new(layer.clone(), async |_, _| {
            sleep(secs(1)).await;
            "charged"
        });
        let (listener, address) = listen().await;
        let (stop, stopped) = oneshot::channel();
        let server = axum::serve(listener, shop.app.clone())
            .with_graceful_shutdown(async { stopped.await.unwrap() });
        let server = tokio::spawn(server.into_future());

        let mut socket = TcpStream::connect(address).await.unwrap();
        let request = "POST /charges HTTP/1.1\r\nHost: shop\r\nX-Account: ann\r\nIdempotency-Key: k\r\nContent-Length: 4\r\n\r\n9.99";
        socket.write_all(request.as_bytes()).await.unwrap();
        while shop.runs() == 0 {
            sleep(ms(1)).await;
        }
        socket.shutdown().await.unwrap();
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);

        stop.send(()).unwrap();
        server.await.unwrap().unwrap();
        layer.drain().await;
    });
    runtime().block_on(async {
        let next = Shop::counting(layer().store(store));
        assert_eq!(text(next.charge("k").await).await, "charged");
    });
}

#[tokio::test(start_paused = true)]
async fn a_draining_layer_starts_no_handler_and_leaves_the_key_free() {
    let store = MemoryStore::new();
    let draining = layer().store(store.clone());
    let shop = Shop::new(draining.clone().require_key(), async |_, _| {
        sleep(secs(10)).await;
    });
    shop.start("early");
    let start = Instant::now();
    sleep(secs(1)).await;
    let late = async {
        sleep(secs(1)).await;
        shop.charge("late").await
    };
    let ((), refusal) = tokio::join!(draining.drain(), late);

    assert_eq!((start.elapsed(), shop.runs()), (secs(10), 1));
    assert_eq!(refusal.headers()["retry-after"], "1");
    assert_eq!(problem(refusal).await, "503 shutting_down");
    let next = Shop::counting(layer().store(store));
    assert_eq!(text(next.charge("late").await).await, "charge 1");
}
