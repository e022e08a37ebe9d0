//! One address in front of Redis servers, as a DNS name or a virtual IP is.

use std::{future::pending, net::SocketAddr};

use tokio::{io::copy_bidirectional, net::TcpStream, sync::watch};

use crate::{redis_server::Redis, support::net::serve_connections};

pub struct Endpoint {
    address: SocketAddr,
    /// Where new connections go, or `None` while every connection is silent.
    port: watch::Sender<Option<u16>>,
}

impl Endpoint {
    pub async fn of(redis: &Redis) -> Self {
        let (port, watched) = watch::channel(Some(redis.port()));
        let address = serve_connections(move |mut client| {
            let mut watched = watched.clone();
            let port = *watched.borrow();
            async move {
                let Some(port) = port else {
                    return pending().await;
                };
                let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                client.set_nodelay(true)?;
                server.set_nodelay(true)?;
                tokio::select! {
                    ended = copy_bidirectional(&mut client, &mut server) => return ended.map(drop),
                    _ = watched.wait_for(Option::is_none) => {}
                }
                pending().await
            }
        });
        let address = address.await;
        Self { address, port }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Connections that are open stay as they are.
    pub fn move_to(&self, redis: &Redis) {
        self.port.send_replace(Some(redis.port()));
    }

    /// Connections that are open, or are made before the next move, never pass another byte.
    pub async fn go_silent(&self) {
        self.port.send_replace(None);
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}
