//! What the test kit does not speak: single HTTP/2 frames, and the client's side of TLS.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use h2::Reason;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::{ClientConfig, RootCertStore};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::net::serve_connections;
use crate::support::tls;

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
    let address =
        serve_connections(move |stream| play_h2(stream, script.clone(), seen.clone())).await;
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

pub fn tls_connector(roots: RootCertStore) -> HttpsConnector<HttpConnector> {
    let config = ClientConfig::builder_with_provider(tls::provider().into())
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
