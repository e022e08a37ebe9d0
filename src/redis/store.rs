use std::fmt;
use std::sync::{Arc, LazyLock};

use redis::aio::ConnectionLike;
use redis::{FromRedisValue, InfoDict, ToRedisArgs, Value};

use super::connection::{Connection, Script, key_name, millis};
use crate::deduplication::{Answer, Claim, Key, Record, Resolution, State, Store};
use crate::error::BoxError;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("store.lua")));

/// A [`Store`] that many processes share. Leases and expiry follow the Redis server's clock.
///
/// A key that Redis loses can run again, so the server must keep what it has acknowledged:
/// `appendonly yes`, `appendfsync always` and `maxmemory-policy noeviction`.
#[derive(Clone)]
pub struct RedisStore {
    connection: Connection,
    prefix: Arc<str>,
}

impl RedisStore {
    /// A store on `connection`, after checking that no server behind it evicts keys to make room.
    ///
    /// # Errors
    ///
    /// If a server has a `maxmemory` with a policy other than `noeviction`, or `INFO` fails.
    pub async fn new(
        connection: impl ConnectionLike + Clone + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let store = Self::new_unchecked(connection);
        let reports = match store
            .connection
            .query(redis::cmd("INFO").arg("memory"))
            .await?
        {
            Value::Map(nodes) => nodes.into_iter().map(|(_, report)| report).collect(),
            report => vec![report],
        };
        for report in reports {
            let memory: InfoDict = redis::from_redis_value(report)?;
            if let Some(policy) = memory.get::<String>("maxmemory_policy")
                && policy != "noeviction"
                && memory.get::<u64>("maxmemory") != Some(0)
            {
                return Err(format!(
                    "Redis has `maxmemory-policy {policy}`, so it would drop live idempotency keys \
                     and let their requests run again; set `maxmemory-policy noeviction`"
                )
                .into());
            }
        }
        Ok(store)
    }

    /// As [`new`](Self::new) without the check, for a user that may not run `INFO` or a process that
    /// must start while Redis is down.
    pub fn new_unchecked(connection: impl ConnectionLike + Clone + Send + Sync + 'static) -> Self {
        Self {
            connection: Connection::new(connection),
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
    ) -> Result<T, BoxError> {
        let name = key_name(&self.prefix, key.as_bytes());
        Ok(self.connection.run(&SCRIPT, &name, arguments).await?)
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
        let found: Option<(Vec<u8>, String, Vec<u8>)> = self.run(key, arguments).await?;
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
        self.run(key, ("release", claim.owner())).await
    }

    async fn resolve(&self, key: &Key, resolution: Resolution) -> Result<bool, BoxError> {
        match resolution {
            Resolution::DidNotAct => self.run(key, "resolve").await,
            Resolution::Answered(answer) => self.run(key, ("resolve", answer.as_bytes())).await,
        }
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
