//! Loopback servers for what the test kit does not speak: single HTTP/2 frames, and TLS.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use h2::Reason;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, crypto::CryptoProvider, pki_types::PrivateKeyDer,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

/// Hands each connection to `serve`, until the test's runtime ends.
pub async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    address
}

/// A port that refuses connections, and that no other test can take while the socket is held.
pub fn closed_port() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// What an HTTP/2 server sends on seeing a request's headers.
#[derive(Clone, Copy)]
pub enum H2 {
    Ok,
    Reset(Reason),
    /// GOAWAY with a last stream id of 0.
    GoAway,
    /// GOAWAY that covers this stream, and then the connection ends.
    AcceptAndGoAway,
}

const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

fn frame(kind: u8, flags: u8, stream: [u8; 4], payload: &[u8]) -> Vec<u8> {
    [
        &[0, 0, payload.len() as u8, kind, flags],
        &stream[..],
        payload,
    ]
    .concat()
}

/// Plays `script`, whose last step repeats, and returns its URL.
pub async fn h2_server(script: &[H2]) -> String {
    let (script, seen) = (Arc::<[H2]>::from(script), Arc::new(AtomicUsize::new(0)));
    let address = listen(move |stream| play_h2(stream, script.clone(), seen.clone())).await;
    format!("http://{address}/")
}

async fn play_h2(
    mut socket: TcpStream,
    script: Arc<[H2]>,
    seen: Arc<AtomicUsize>,
) -> io::Result<()> {
    socket.read_exact(&mut [0; 24]).await?;
    socket.write_all(&frame(SETTINGS, 0, [0; 4], &[])).await?;
    loop {
        let mut head = [0; 9];
        socket.read_exact(&mut head).await?;
        let [l0, l1, l2, kind, _, stream @ ..] = head;
        socket
            .read_exact(&mut vec![0; u32::from_be_bytes([0, l0, l1, l2]) as usize])
            .await?;
        if kind != HEADERS {
            continue;
        }
        let step = script[seen.fetch_add(1, Ordering::Relaxed).min(script.len() - 1)];
        let answer = match step {
            // The flags end the headers and the stream; the payload is `:status: 200` in HPACK.
            H2::Ok => frame(HEADERS, 0b101, stream, &[0x88]),
            H2::Reset(reason) => frame(RST_STREAM, 0, stream, &u32::from(reason).to_be_bytes()),
            H2::GoAway => frame(GOAWAY, 0, [0; 4], &[0; 8]),
            H2::AcceptAndGoAway => frame(GOAWAY, 0, [0; 4], &[stream, [0; 4]].concat()),
        };
        socket.write_all(&answer).await?;
        if matches!(step, H2::AcceptAndGoAway) {
            socket.shutdown().await?;
        }
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds quickly"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Puts TLS with a self-signed certificate in front of `backend`. Returns the URL, and the roots
/// that trust it.
pub async fn tls_front(backend: SocketAddr) -> (String, RootCertStore) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.into()], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));

    let address = listen(move |stream| {
        let handshake = acceptor.accept(stream);
        async move {
            let mut client = handshake.await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(backend).await?).await?;
            Ok(())
        }
    });
    (format!("https://{}/", address.await), roots)
}

pub fn tls_connector(roots: RootCertStore) -> HttpsConnector<HttpConnector> {
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    HttpsConnectorBuilder::new()
        .with_tls_config(config)
        .https_only()
        .enable_http1()
        .build()
}
