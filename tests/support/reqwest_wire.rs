//! reqwest clients for each protocol, with TLS put in front of any loopback server.
//!
//! Include with `#[path = "../support/reqwest_wire.rs"] mod wire;`.

#![allow(dead_code, reason = "each test area uses only some of the helpers")]

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Http1,
    Http2,
    TlsHttp1,
    TlsHttp2,
}

pub const WIRES: [Wire; 4] = [Wire::Http1, Wire::Http2, Wire::TlsHttp1, Wire::TlsHttp2];

static IDENTITY: LazyLock<(CertificateDer, TlsAcceptor)> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let mut config = rustls::ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    (made.cert.der().clone(), Arc::new(config).into())
});

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds quickly"
)]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A client that trusts no certificate.
pub fn untrusting() -> reqwest::ClientBuilder {
    _ = provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

impl Wire {
    pub fn builder(self) -> reqwest::ClientBuilder {
        let builder = untrusting();
        let ours = reqwest::Certificate::from_der(&IDENTITY.0).unwrap();
        let builder = builder.tls_certs_only([ours]);
        match self {
            Self::Http1 | Self::TlsHttp1 => builder.http1_only(),
            Self::Http2 => builder.http2_prior_knowledge(),
            Self::TlsHttp2 => builder,
        }
    }

    pub fn client(self) -> reqwest::Client {
        self.builder().build().unwrap()
    }

    pub fn version(self) -> http::Version {
        match self {
            Self::Http1 | Self::TlsHttp1 => http::Version::HTTP_11,
            Self::Http2 | Self::TlsHttp2 => http::Version::HTTP_2,
        }
    }

    /// The origin by which this wire reaches `server`, until the test's runtime ends.
    pub async fn origin(self, server: SocketAddr) -> String {
        if matches!(self, Self::Http1 | Self::Http2) {
            return format!("http://{server}");
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let origin = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(decrypt(client, server));
            }
        });
        origin
    }
}

async fn decrypt(client: TcpStream, server: SocketAddr) -> std::io::Result<(u64, u64)> {
    client.set_nodelay(true)?;
    let mut client = IDENTITY.1.accept(client).await?;
    let mut server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await
}

/// A port that refuses connections, and that nothing else can take while this lives.
pub struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address())
    }
}
