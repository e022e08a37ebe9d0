//! Runs Lua scripts, on any kind of connection.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::ConnectionLike;
use redis::{Cmd, ErrorKind, FromRedisValue, RedisResult, ServerErrorKind, ToRedisArgs, Value};

type Query = dyn for<'a> Fn(&'a Cmd) -> BoxFuture<'a, RedisResult<Value>> + Send + Sync;

/// Any of the `redis` crate's async connections, so that its type stays out of the layers' types.
#[derive(Clone)]
pub(super) struct AnyConnection(Arc<Query>);

impl AnyConnection {
    pub(super) fn new(connection: impl ConnectionLike + Clone + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |command| {
            let mut connection = connection.clone();
            Box::pin(async move { command.query_async(&mut connection).await })
        }))
    }

    pub(super) async fn query(&self, command: &Cmd) -> RedisResult<Value> {
        match (self.0)(command).await {
            // A connection only finds out that it was closed, or its server demoted, when it is used.
            Err(error)
                if error.is_connection_dropped()
                    || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly) =>
            {
                (self.0)(command).await
            }
            reply => reply,
        }
    }

    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        key: &str,
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let command = |name, script| {
            let mut command = redis::cmd(name);
            command.arg(script).arg(1).arg(key).arg(&arguments);
            command
        };
        let reply = match self.query(&command("EVALSHA", script.hash.as_str())).await {
            // `redis::Script` would load it on every node of a cluster, and fail while one is down.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.query(&command("EVAL", script.source)).await
            }
            reply => reply,
        };
        Ok(redis::from_redis_value(reply?)?)
    }
}

pub(super) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub(super) fn new(source: &'static str) -> Self {
        let hash = redis::Script::new(source).get_hash().to_owned();
        Self { source, hash }
    }
}

/// The name of a Redis key: the prefix, then the digest in hexadecimal.
pub(super) fn key_name(prefix: &str, digest: &[u8]) -> String {
    let mut name = String::with_capacity(prefix.len() + 2 * digest.len());
    name.push_str(prefix);
    for byte in digest {
        let _ = write!(name, "{byte:02x}");
    }
    name
}

/// Rounded up, since Redis refuses an expiry of zero.
pub(super) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}
