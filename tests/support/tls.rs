//! TLS with a self-signed certificate, in front of any loopback server.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use rcgen::{Certificate, CertifiedKey, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::net::serve_connections;

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());

pub fn certificate() -> &'static Certificate {
    &IDENTITY.cert
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds quickly"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Relays TLS connections to a plain server, until the test's runtime ends.
pub async fn in_front_of(server: SocketAddr) -> SocketAddr {
    let key = IDENTITY.signing_key.serialize_der().try_into().unwrap();
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate().der().clone()], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    serve_connections(move |client| decrypt(acceptor.clone(), client, server)).await
}

async fn decrypt(
    acceptor: TlsAcceptor,
    client: TcpStream,
    server: SocketAddr,
) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    let mut client = acceptor.accept(client).await?;
    let mut server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
