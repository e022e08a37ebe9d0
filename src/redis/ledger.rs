use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use redis::aio::ConnectionLike;

use super::connection::{Connection, Script, key_name};
use crate::BoxError;
use crate::check::{self, setting};
use crate::rate_limit::fleet::{Delivery, Fleet, Ledger, Order};

static BUCKET: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("bucket.lua")));

impl Fleet {
    /// The processes that give the same `name` to the same Redis.
    ///
    /// The name appears in Redis keys. Everything else that tells limits apart is hashed.
    ///
    /// # Panics
    ///
    /// If `name` is empty.
    #[track_caller]
    pub fn redis(
        connection: impl ConnectionLike + Clone + Send + Sync + 'static,
        name: &str,
    ) -> Self {
        let name = setting("name", check::name(name));
        Self::new(Arc::new(RedisLedger {
            connection: Connection::new(connection),
            buckets: format!("steady:rate:{name}:"),
        }))
    }
}

struct RedisLedger {
    connection: Connection,
    buckets: String,
}

impl Ledger for RedisLedger {
    fn order(&self, order: &Order) -> BoxFuture<'_, Result<Delivery, BoxError>> {
        let key = key_name(&self.buckets, &order.bucket.0);
        let bucket = (order.per_second, order.capacity, order.correction);
        let wanted = (order.lowest_level, order.at_least, order.at_most);
        Box::pin(async move {
            let (tokens, level) = self.connection.run(&BUCKET, &key, (bucket, wanted)).await?;
            Ok(Delivery { tokens, level })
        })
    }
}
