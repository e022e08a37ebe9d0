//! Channels to a loopback server, with and without TLS.

use std::net::SocketAddr;

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{body::Body, client::GrpcService};
use tower::Layer;
use tower_steady::testing::{Reply, Server, Upstream};
use tower_steady::{BoxError, ResponseBody};

use crate::shop::{self, Echo, ShopClient, ShopServer};
use crate::support::tls;

#[derive(Clone, Copy, Debug)]
pub enum Wire {
    Plain,
    Tls,
}

pub const WIRES: [Wire; 2] = [Wire::Plain, Wire::Tls];

impl Wire {
    /// A lazy channel to exactly this address.
    pub fn channel(self, address: SocketAddr) -> Channel {
        let endpoint = match self {
            Self::Plain => Endpoint::try_from(format!("http://{address}")),
            Self::Tls => {
                let root = Certificate::from_pem(tls::certificate().pem());
                Endpoint::try_from(format!("https://{address}"))
                    .unwrap()
                    .tls_config(ClientTlsConfig::new().ca_certificate(root))
            }
        };
        endpoint.unwrap().connect_lazy()
    }

    /// A channel to a plain server, through a TLS terminator if need be.
    pub async fn reach(self, server: SocketAddr) -> Channel {
        self.channel(match self {
            Self::Plain => server,
            Self::Tls => tls::in_front_of(server).await,
        })
    }

    /// A channel to a tonic server that echoes.
    pub async fn echo(self) -> Channel {
        let (incoming, _) = shop::listen().await;
        let address = incoming.local_addr().unwrap();
        let shop = ShopServer::new(Echo);
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(shop, incoming));
        self.reach(address).await
    }

    /// A server that follows a script, and a client that calls it through `layer`.
    pub async fn scripted<L, R>(
        self,
        layer: &L,
        script: impl IntoIterator<Item = Reply>,
    ) -> (Server, ShopClient<L::Service>)
    where
        L: Layer<Channel>,
        L::Service: GrpcService<Body, ResponseBody = ResponseBody<R>>,
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let server = Upstream::new(script).serve().await.unwrap();
        let channel = self.reach(server.address()).await;
        (server, ShopClient::new(layer.layer(channel)))
    }
}
