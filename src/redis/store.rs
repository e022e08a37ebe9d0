use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::{FromRedisValue, RedisResult, ToRedisArgs};
use tokio::time::sleep;

use super::durability;
use super::script::{AnyConnection, Script, key_name, millis};
use crate::deduplication::{Answer, Claim, Key, Record, Resolution, State, Store};
use crate::error::BoxError;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("store.lua")));
/// The wait before a timed-out command is sent again, in case the connection times out at once.
const RESEND_DELAY: Duration = Duration::from_millis(10);

/// A [`Store`] that many processes share. Leases and expiry follow the Redis server's clock.
///
/// A key that Redis loses can run again, so the server must keep what it has acknowledged:
/// `appendonly yes`, `appendfsync always` and `maxmemory-policy noeviction`.
#[derive(Clone)]
pub struct RedisStore {
    connection: AnyConnection,
    prefix: Arc<str>,
}

impl RedisStore {
    /// A store on `connection`, after checking that every server behind it keeps its keys.
    ///
    /// Give it a [`Connection`](super::Connection), or a `ClusterConnection` for a cluster.
    ///
    /// # Errors
    ///
    /// If a server has no append-only file, or a `maxmemory` with a policy other than `noeviction`,
    /// or if `INFO` fails.
    pub async fn new(
        connection: impl ConnectionLike + Clone + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let store = Self::new_unchecked(connection);
        for server in durability::servers(&store.connection).await? {
            server.never_evicts()?;
            server.survives_a_restart()?;
        }
        Ok(store)
    }

    /// As [`new`](Self::new), for a server without an append-only file. When it restarts, it loses
    /// keys, and a repeat of their requests runs again.
    ///
    /// # Errors
    ///
    /// If a server has a `maxmemory` with a policy other than `noeviction`, or `INFO` fails.
    pub async fn accepting_lost_keys(
        connection: impl ConnectionLike + Clone + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let store = Self::new_unchecked(connection);
        for server in durability::servers(&store.connection).await? {
            server.never_evicts()?;
        }
        Ok(store)
    }

    /// As [`new`](Self::new) without the checks, for a user that may not run `INFO` or a process that
    /// must start while Redis is down. Check the server's settings yourself.
    pub fn new_unchecked(connection: impl ConnectionLike + Clone + Send + Sync + 'static) -> Self {
        Self {
            connection: AnyConnection::new(connection),
            prefix: "steady:key:".into(),
        }
    }

    /// Starts key names with this in place of `steady:key:`. Services that share a Redis need one
    /// each, or a key used with one of them counts as used with all.
    pub fn prefix(mut self, prefix: impl Into<Arc<str>>) -> Self {
        self.prefix = prefix.into();
        self
    }

    async fn run<T: FromRedisValue>(
        &self,
        key: &Key,
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let name = key_name(&self.prefix, key.as_bytes());
        self.connection.run(&SCRIPT, &name, arguments).await
    }

    /// Repeats the call whenever the connection times out, since its timeout may be shorter than
    /// the layer's `store_timeout`, which ends the wait. The scripts are safe to repeat.
    async fn run_until_answered<T: FromRedisValue>(
        &self,
        key: &Key,
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        loop {
            match self.run(key, &arguments).await {
                Err(error) if error.is_timeout() => {}
                reply => return reply,
            }
            sleep(RESEND_DELAY).await;
        }
    }
}

impl Store for RedisStore {
    async fn write(
        &self,
        key: &Key,
        claim: &Claim,
        state: &State,
    ) -> Result<Option<Record>, BoxError> {
        let (letter, answer) = match state {
            State::Running => ("R", &[][..]),
            State::Unknown => ("U", &[][..]),
            State::Answered(answer) => ("A", answer.as_bytes()),
        };
        let times = (millis(claim.lease()), millis(claim.lifetime(state)));
        let arguments = (
            "write",
            claim.owner(),
            claim.fingerprint(),
            times,
            letter,
            answer,
        );
        let found: Option<(Vec<u8>, String, Vec<u8>)> =
            self.run_until_answered(key, arguments).await?;
        let Some((fingerprint, letter, answer)) = found else {
            return Ok(None);
        };
        let state = match letter.as_str() {
            "R" => State::Running,
            "A" => State::Answered(Answer::from_bytes(answer)),
            _ => State::Unknown,
        };
        let fingerprint = fingerprint[..].try_into()?;
        Ok(Some(Record { fingerprint, state }))
    }

    async fn release(&self, key: &Key, claim: &Claim) -> Result<(), BoxError> {
        Ok(self
            .run_until_answered(key, ("release", claim.owner()))
            .await?)
    }

    async fn resolve(&self, key: &Key, resolution: Resolution) -> Result<bool, BoxError> {
        Ok(match resolution {
            Resolution::DidNotAct => self.run(key, "resolve").await?,
            Resolution::Answered(answer) => self.run(key, ("resolve", answer.as_bytes())).await?,
        })
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
