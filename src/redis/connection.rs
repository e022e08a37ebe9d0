//! A connection that replaces its socket when the server closes it, is demoted or stops replying.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Client, Cmd, Pipeline, RedisError, RedisFuture, RedisResult,
    RetryMethod, Value,
};
use tokio::time::{Instant, sleep_until, timeout};

/// A socket is replaced when a reply takes this long. A replacement opened just before a fault ends
/// can time out too, so recovery takes up to twice this, which is within the target of 5 s.
const REPLY_TIMEOUT: Duration = Duration::from_millis(1500);
/// The least time between two sockets, so that an outage causes no storm of connections.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(50);
/// Ends the wait of a caller that has no timeout of its own.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// A connection to one Redis endpoint that follows it through restarts and switchovers.
///
/// It connects on first use, and looks the host up and connects again after its socket closes, its
/// server is demoted to a replica, or a command goes unanswered. The `redis` crate's
/// `ConnectionManager` does so only for the first of these. Clones share the socket.
#[derive(Clone)]
pub struct Connection {
    client: Arc<Client>,
    socket: Arc<Mutex<Option<Arc<Socket>>>>,
}

impl Connection {
    /// A connection with the address, credentials and TLS settings of `client`.
    pub fn new(client: Client) -> Self {
        Self {
            client: Arc::new(client),
            socket: Arc::default(),
        }
    }

    fn socket(&self) -> Arc<Socket> {
        let mut current = self.socket.lock();
        let now = Instant::now();
        let start = match &*current {
            Some(socket) if !socket.retired.load(Relaxed) => return Arc::clone(socket),
            Some(socket) => now.max(socket.opened + RECONNECT_INTERVAL),
            None => now,
        };
        Arc::clone(current.insert(Socket::open(Arc::clone(&self.client), start)))
    }

    /// Sends a request on the current socket, and retires that socket if the request fails, times
    /// out, or gets an error about the server's state.
    async fn send<T, F>(
        &self,
        request: impl FnOnce(MultiplexedConnection) -> F,
        values: fn(&T) -> &[Value],
    ) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let socket = self.socket();
        let mut reply = pin!(async {
            let connection = socket.connection.clone().await;
            request(connection.inspect_err(|_| socket.retire())?).await
        });
        let guard = RetireOnDrop(&socket);
        let early = timeout(REPLY_TIMEOUT, &mut reply).await;
        std::mem::forget(guard);
        let Ok(reply) = early else {
            // The server may only be slow, so this request keeps waiting on the old socket.
            socket.retire();
            return reply.await;
        };
        let should_retire = match &reply {
            Ok(reply) => values(reply).iter().any(is_server_state_error),
            Err(_) => true,
        };
        if should_retire {
            socket.retire();
        }
        reply
    }
}

/// Whether the error is about the server's role or state, as `READONLY` is, and not about the command.
fn is_server_state_error(reply: &Value) -> bool {
    let Value::ServerError(error) = reply else {
        return false;
    };
    let method = RedisError::from(error.clone()).retry_method();
    !matches!(method, RetryMethod::NoRetry)
}

/// It closes once it is retired and its last request has ended.
struct Socket {
    connection: Shared<BoxFuture<'static, RedisResult<MultiplexedConnection>>>,
    opened: Instant,
    retired: AtomicBool,
}

impl Socket {
    fn open(client: Arc<Client>, at: Instant) -> Arc<Self> {
        let connect = async move {
            sleep_until(at).await;
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(MAX_WAIT))
                .set_response_timeout(Some(MAX_WAIT));
            (client.get_multiplexed_async_connection_with_config(&config)).await
        };
        let connection = connect.boxed().shared();
        // Connecting can take longer than any one caller waits.
        tokio::spawn(connection.clone().map(drop));
        Arc::new(Self {
            connection,
            opened: at,
            retired: AtomicBool::new(false),
        })
    }

    fn retire(&self) {
        self.retired.store(true, Relaxed);
    }
}

/// Retires the socket if the caller drops its request. Otherwise callers whose timeout is shorter
/// than [`REPLY_TIMEOUT`] would never replace a dead socket.
struct RetireOnDrop<'a>(&'a Socket);

impl Drop for RetireOnDrop<'_> {
    fn drop(&mut self) {
        // A new socket is given time to connect.
        if self.0.opened.elapsed() >= REPLY_TIMEOUT {
            self.0.retire();
        }
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let request = move |mut connection: MultiplexedConnection| async move {
            connection.send_packed_command(command).await
        };
        self.send(request, std::slice::from_ref).boxed()
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        let request = move |mut connection: MultiplexedConnection| async move {
            (connection.send_packed_commands(pipeline, offset, count)).await
        };
        self.send(request, Vec::as_slice).boxed()
    }

    fn get_db(&self) -> i64 {
        self.client.get_connection_info().redis_settings().db()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
