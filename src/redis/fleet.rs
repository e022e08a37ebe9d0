use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::ConnectionLike;

use super::script::{AnyConnection, Script, key_name, millis};
use crate::check::{self, setting};
use crate::error::BoxError;
use crate::fleet::{Fleet, FleetStore, Name, Pause, TokenGrant, TokenRequest};

static BUCKET: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("bucket.lua")));
static PAUSE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("pause.lua")));

impl Fleet {
    /// The processes that give the same `name` to the same Redis.
    ///
    /// Give it a [`Connection`](super::Connection), or a `ClusterConnection` for a cluster.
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
        Self::new(Arc::new(RedisFleetStore {
            connection: AnyConnection::new(connection),
            buckets: format!("steady:rate:{name}:"),
            pauses: format!("steady:pause:{name}:"),
        }))
    }
}

struct RedisFleetStore {
    connection: AnyConnection,
    buckets: String,
    pauses: String,
}

impl FleetStore for RedisFleetStore {
    fn order(&self, order: &TokenRequest) -> BoxFuture<'_, Result<TokenGrant, BoxError>> {
        let key = key_name(&self.buckets, &order.bucket.0);
        let bucket = (order.per_second, order.capacity, order.correction);
        let wanted = (order.lowest_level, order.at_least, order.at_most);
        Box::pin(async move {
            let (tokens, level) = self.connection.run(&BUCKET, &key, (bucket, wanted)).await?;
            Ok(TokenGrant { tokens, level })
        })
    }

    fn pause(
        &self,
        name: Name,
        delay: Duration,
        keep: Duration,
    ) -> BoxFuture<'_, Result<Option<Pause>, BoxError>> {
        Box::pin(async move {
            let (key, times) = (
                key_name(&self.pauses, &name.0),
                (millis(delay), millis(keep)),
            );
            let pause: Option<(u64, u64)> = self.connection.run(&PAUSE, &key, times).await?;
            Ok(pause.map(|(id, left)| Pause {
                id,
                left: Duration::from_millis(left),
            }))
        })
    }
}
