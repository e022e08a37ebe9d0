//! A slot is passed on only once the client has let go of the attempt that held it. Otherwise
//! another thread could send while that attempt still has its connection.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};

use bytes::Bytes;
use futures_util::{StreamExt, poll, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::time::{sleep, timeout};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_steady::{
    Body, ConcurrencyLimitLayer, Deadline, RequestPolicy, ResilienceLayer, TimeoutLayer,
};

use crate::support::{URL, get, ms, secs};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    AttemptTimeout,
    Deadline,
    CallerLeaves,
    Error,
    EmptyAnswer,
    IdleBody,
    BrokenBody,
    DroppedBody,
}

/// Stands for a client's connections. A clone is one that is open.
type Connections = Arc<()>;

/// The future and the response body each keep a connection open until they are dropped.
fn answer(
    ending: Ending,
    connections: &Connections,
) -> impl Future<Output = io::Result<Response<Body>>> + use<> {
    let connection = connections.clone();
    let mut result = Box::pin(async move {
        sleep(ms(1)).await;
        match ending {
            Ending::AttemptTimeout | Ending::Deadline | Ending::CallerLeaves => pending().await,
            Ending::Error => Err(io::Error::other("no answer")),
            _ => Ok(()),
        }
    });
    poll_fn(move |cx| {
        (result.as_mut().poll(cx)).map_ok(|()| Response::new(body(ending, connection.clone())))
    })
}

fn body(ending: Ending, connection: Connections) -> Body {
    if ending == Ending::EmptyAnswer {
        return Body::empty();
    }
    let error = (ending == Ending::BrokenBody).then(|| io::Error::other("cut off"));
    let frames = stream::iter(error)
        .chain(stream::pending())
        .map(move |error| {
            let _open = &connection;
            Err::<Frame<Bytes>, _>(error)
        });
    Body::new(StreamBody::new(frames))
}

/// Notes how many clones of the connections there are when the next call is woken.
struct Waiter {
    connections: Connections,
    clones_when_woken: OnceLock<usize>,
}

impl Wake for Waiter {
    fn wake(self: Arc<Self>) {
        (self.clones_when_woken).get_or_init(|| Arc::strong_count(&self.connections));
    }
}

async fn assert_closed_at_handover<S, B>(ending: Ending, client: S, connections: Connections)
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone,
    B: http_body::Body,
{
    let waiter = Arc::new(Waiter {
        connections,
        clones_when_woken: OnceLock::new(),
    });
    let with_none_open = Arc::strong_count(&waiter.connections);

    let mut request = get(URL);
    (request.extensions_mut()).insert(RequestPolicy::new().never_retry());
    if ending == Ending::Deadline {
        request.extensions_mut().insert(Deadline::after(secs(1)));
    }
    let patience = secs(if ending == Ending::CallerLeaves { 1 } else { 5 });
    let mut first = Box::pin(timeout(patience, async {
        let response = client.clone().oneshot(request).await;
        if let (Ok(response), false) = (response, ending == Ending::DroppedBody) {
            _ = pin!(response.into_body()).frame().await;
        }
    }));
    assert!(poll!(&mut first).is_pending());

    let mut next = pin!(client.clone().oneshot(get(URL)));
    let waker = Waker::from(waiter.clone());
    let queued = next.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(queued.is_pending());

    assert_eq!(first.await.is_err(), ending == Ending::CallerLeaves);
    let clones = waiter.clones_when_woken.get();
    assert_eq!(clones, Some(&with_none_open), "{ending:?}");
}

#[tokio::test(start_paused = true)]
async fn an_attempt_is_dropped_before_the_next_call_gets_its_slot() {
    for ending in [
        Ending::AttemptTimeout,
        Ending::Deadline,
        Ending::CallerLeaves,
        Ending::Error,
        Ending::EmptyAnswer,
        Ending::IdleBody,
        Ending::BrokenBody,
        Ending::DroppedBody,
    ] {
        let connections = Connections::default();
        let pool = Arc::downgrade(&connections);
        let upstream = service_fn(move |_| answer(ending, &pool.upgrade().unwrap()));

        let preset = ResilienceLayer::new()
            .concurrency_limit(ConcurrencyLimitLayer::new(1))
            .attempt_timeout(secs(2))
            .idle_timeout(secs(2))
            .layer(upstream.clone());
        assert_closed_at_handover(ending, preset, connections.clone()).await;

        let stacked = ServiceBuilder::new()
            .layer(ConcurrencyLimitLayer::new(1))
            .layer(TimeoutLayer::new(secs(2)).idle_timeout(secs(2)))
            .service(upstream);
        assert_closed_at_handover(ending, stacked, connections).await;
    }
}
