use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{future, io};

use bytes::Bytes;
use futures_util::future::{Either, select};
use http::header::TRAILER;
use http::{HeaderValue, Request, Response, Version};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use super::fault::Fault;
use super::{ReplyBody, Upstream};

/// How long hyper gets to write out the start of a body before the connection is broken.
const FLUSH_TIME: Duration = Duration::from_millis(20);

/// An [`Upstream`] on a loopback port, speaking HTTP/1.1 and HTTP/2 without TLS.
///
/// It dereferences to its upstream, and stops when dropped. Sockets need the real clock: Tokio's
/// paused clock skips ahead while they wait.
#[derive(Debug)]
pub struct Server {
    upstream: Upstream,
    address: SocketAddr,
    connection_count: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Upstream {
    /// Serves this upstream on a free port of 127.0.0.1.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
    /// use tower_steady::testing::Upstream;
    ///
    /// let server = Upstream::new([503, 200]).serve().await?;
    /// let client = Client::builder(TokioExecutor::new()).build_http::<String>();
    ///
    /// assert_eq!(client.get(server.url("/orders").parse()?).await?.status(), 503);
    /// assert_eq!(server.requests()[0].uri, "/orders");
    /// # Ok(()) }
    /// ```
    pub async fn serve(&self) -> io::Result<Server> {
        self.serve_on_port(0).await
    }

    /// Serves this upstream on the given port of 127.0.0.1, to bring a stopped server back.
    pub async fn serve_on_port(&self, port: u16) -> io::Result<Server> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let connection_count = Arc::<AtomicUsize>::default();
        Ok(Server {
            upstream: self.clone(),
            address: listener.local_addr()?,
            connection_count: connection_count.clone(),
            task: tokio::spawn(accept(listener, self.clone(), connection_count)),
        })
    }
}

impl Server {
    /// The address it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of a path on this server.
    pub fn url(&self, path: &str) -> String {
        let path = path.strip_prefix('/').unwrap_or(path);
        format!("http://{}/{path}", self.address)
    }

    /// How many connections it has accepted.
    pub fn connection_count(&self) -> usize {
        self.connection_count.load(Ordering::Relaxed)
    }

    /// Stops the server as dropping it does, and waits until its port refuses connections.
    pub async fn stop(mut self) {
        self.task.abort();
        _ = (&mut self.task).await;
    }
}

impl Deref for Server {
    type Target = Upstream;

    fn deref(&self) -> &Upstream {
        &self.upstream
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, upstream: Upstream, count: Arc<AtomicUsize>) {
    // Dropped with this task, which ends every connection.
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                count.fetch_add(1, Ordering::Relaxed);
                connections.spawn(serve_connection(stream, upstream.clone()));
            }
            // Out of file descriptors, most likely; closing connections give some back.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn serve_connection(stream: TcpStream, upstream: Upstream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // hyper cannot be told to break a connection, so faults use a second handle to its socket.
    let stream = stream.into_std()?;
    let socket = stream.try_clone()?;
    let stream = TokioIo::new(TcpStream::from_std(stream)?);

    let (faults, mut next_fault) = mpsc::channel(1);
    let service = service_fn(move |request| answer(upstream.clone(), request, faults.clone()));
    let fault = {
        let http = auto::Builder::new(TokioExecutor::new());
        let mut connection = pin!(http.serve_connection(stream, service));
        let Either::Left((Some(fault), _)) = select(pin!(next_fault.recv()), &mut connection).await
        else {
            return Ok(());
        };
        if matches!(fault, Fault::CutOff | Fault::Malformed) {
            _ = timeout(FLUSH_TIME, connection).await;
        }
        fault
    };

    let mut socket = TcpStream::from_std(socket)?;
    match fault {
        Fault::Refused | Fault::Reset => socket.set_zero_linger(),
        Fault::LostAnswer | Fault::CutOff => socket.shutdown().await,
        Fault::Malformed => {
            socket
                .write_all(b"no chunk or frame starts like this\r\n")
                .await
        }
    }
}

async fn answer(
    upstream: Upstream,
    request: Request<Incoming>,
    faults: mpsc::Sender<Fault>,
) -> Result<Response<WireBody>, h2::Error> {
    let version = request.version();
    match upstream.answer(request).await {
        Ok(response) => {
            let (mut head, body) = response.into_parts();
            if version != Version::HTTP_2 {
                // hyper sends only the trailers that the head announces.
                for name in body
                    .trailers()
                    .into_iter()
                    .flat_map(|trailers| trailers.keys())
                {
                    head.headers
                        .append(TRAILER, HeaderValue::from(name.clone()));
                }
            }
            Ok(Response::from_parts(head, WireBody { body, faults }))
        }
        Err(error) => match Fault::inside(&error) {
            None => Err(h2::Reason::CANCEL.into()),
            Some(Fault::Refused) if version == Version::HTTP_2 => {
                Err(h2::Reason::REFUSED_STREAM.into())
            }
            Some(fault) => {
                _ = faults.try_send(fault);
                future::pending().await
            }
        },
    }
}

/// Hands a body's fault to the connection instead of to hyper, which would drop unsent chunks.
struct WireBody {
    body: ReplyBody,
    faults: mpsc::Sender<Fault>,
}

impl Body for WireBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(Err(error)) = &frame
            && let Some(fault) = Fault::inside(error)
        {
            _ = self.faults.try_send(fault);
            return Poll::Pending;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
