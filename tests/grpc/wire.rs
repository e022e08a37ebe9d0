//! Channels to a loopback server, with and without TLS.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use rcgen::{CertifiedKey, KeyPair};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{body::Body, client::GrpcService};
use tower::Layer;
use tower_steady::testing::{Reply, Server, Upstream};
use tower_steady::{BoxError, ResponseBody};

use crate::shop::{self, Echo, ShopClient, ShopServer};

#[derive(Clone, Copy, Debug)]
pub enum Wire {
    Plain,
    Tls,
}

pub const WIRES: [Wire; 2] = [Wire::Plain, Wire::Tls];

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());

impl Wire {
    /// A lazy channel to exactly this address.
    pub fn channel(self, address: SocketAddr) -> Channel {
        let endpoint = match self {
            Self::Plain => Endpoint::try_from(format!("http://{address}")),
            Self::Tls => {
                let root = Certificate::from_pem(IDENTITY.cert.pem());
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
            Self::Tls => terminate_tls(server).await,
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

/// Relays TLS connections to a plain server until the test's runtime ends.
pub async fn terminate_tls(server: SocketAddr) -> SocketAddr {
    let key = IDENTITY.signing_key.serialize_der().try_into().unwrap();
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, which no test needs"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![IDENTITY.cert.der().clone()], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let acceptor = acceptor.clone();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(server).await?;
                client.set_nodelay(true)?;
                server.set_nodelay(true)?;
                copy_bidirectional(&mut acceptor.accept(client).await?, &mut server).await
            });
        }
    });
    address
}

/// A port that refuses connections, and that no other test can take while the socket lives.
pub fn closed_port() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
