//! Checks that servers neither evict keys nor lose them in a restart.

use redis::{InfoDict, Value};

use super::script::AnyConnection;
use crate::error::BoxError;

/// One server's reply to `INFO`.
pub(super) struct Server(InfoDict);

/// The server behind `connection`, or each primary of a cluster.
pub(super) async fn servers(connection: &AnyConnection) -> Result<Vec<Server>, BoxError> {
    let replies = match connection.query(&redis::cmd("INFO")).await? {
        Value::Map(nodes) => nodes.into_iter().map(|(_, reply)| reply).collect(),
        reply => vec![reply],
    };
    let read = |reply| Ok(Server(redis::from_redis_value(reply)?));
    replies.into_iter().map(read).collect()
}

impl Server {
    pub(super) fn never_evicts(&self) -> Result<(), String> {
        match self.0.get::<String>("maxmemory_policy") {
            Some(policy) if policy != "noeviction" && self.0.get("maxmemory") != Some(0_u64) => {
                Err(format!(
                    "Redis has `maxmemory-policy {policy}`, so it would drop live idempotency keys \
                     and let their requests run again; set `maxmemory-policy noeviction`"
                ))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn survives_a_restart(&self) -> Result<(), &'static str> {
        match self.0.get::<u8>("aof_enabled") {
            Some(1) => Ok(()),
            _ => Err(
                "Redis has no append-only file, so a restart would lose idempotency keys and let \
                 their requests run again; set `appendonly yes`, or use \
                 `RedisStore::accepting_lost_keys`",
            ),
        }
    }
}
