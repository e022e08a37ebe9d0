//! grpcio and nginx as child processes, which stop when dropped.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};

use serde::Deserialize;
use tempfile::{NamedTempFile, TempDir};
use tokio::io::{AsyncBufReadExt, BufReader};
use tonic::transport::{Channel, Endpoint};

use crate::support::{json_lines, ms, secs};

pub fn channel(port: u16) -> Channel {
    let endpoint = Endpoint::try_from(format!("http://127.0.0.1:{port}"));
    endpoint.unwrap().connect_lazy()
}

/// Waits for something that another process or task is about to do.
pub async fn until(what: &str, mut done: impl FnMut() -> bool) {
    let poll = async {
        while !done() {
            tokio::time::sleep(ms(10)).await;
        }
    };
    let waited = tokio::time::timeout(secs(60), poll).await;
    waited.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// A request that reached one of `shop.py`'s handlers.
#[derive(Debug, Deserialize)]
pub struct Entry {
    pub name: String,
    pub previous_attempts: u32,
    pub at: f64,
    pub time_left: f64,
}

pub struct Grpcio {
    pub port: u16,
    process: Option<tokio::process::Child>,
    journal: NamedTempFile,
}

impl Grpcio {
    pub async fn start() -> Self {
        let mut server = Self {
            port: 0,
            process: None,
            journal: NamedTempFile::new().unwrap(),
        };
        server.restart().await;
        server
    }

    /// Serves on the same port, and adds to the same journal.
    pub async fn restart(&mut self) {
        // The system's Python is the one that sees the system's grpcio.
        let mut process = tokio::process::Command::new("/usr/bin/python3")
            .args(["-c", include_str!("shop.py"), &self.port.to_string()])
            .arg(self.journal.path())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("Python is installed");
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let port = lines.next_line().await.unwrap().expect("grpcio starts");
        (self.port, self.process) = (port.parse().unwrap(), Some(process));
    }

    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    pub fn journal(&self) -> Vec<Entry> {
        json_lines(self.journal.path())
    }
}

/// A cleartext HTTP/2 proxy: `/shop.Shop/` goes to the backend as gRPC, the rest as HTTP/1.1.
pub struct Nginx {
    pub port: u16,
    master: std::process::Child,
    home: TempDir,
}

impl Nginx {
    pub async fn start(backend_port: u16) -> Self {
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let address: SocketAddr = free.unwrap().local_addr().unwrap();
        let home = TempDir::new().unwrap();
        let config = include_str!("nginx.conf")
            .replace("@LISTEN@", &address.to_string())
            .replace("@BACKEND@", &format!("127.0.0.1:{backend_port}"));
        std::fs::write(home.path().join("nginx.conf"), config).unwrap();
        let nginx = Self {
            port: address.port(),
            master: command(home.path()).spawn().expect("nginx is installed"),
            home,
        };
        until("nginx starts", || nginx.workers_started() == 1).await;
        nginx
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Returns once a new worker has taken over and the old one has finished its calls.
    pub async fn reload(&self) {
        let replaced = self.workers_started();
        assert!(self.signal("reload"));
        until("the old worker exits", || {
            self.logged("exited with code 0") == replaced
        })
        .await;
    }

    fn workers_started(&self) -> usize {
        self.logged("start worker process ")
    }

    fn logged(&self, text: &str) -> usize {
        let log = std::fs::read_to_string(self.home.path().join("error.log"));
        log.unwrap_or_default().matches(text).count()
    }

    fn signal(&self, name: &str) -> bool {
        let status = command(self.home.path()).args(["-s", name]).status();
        status.is_ok_and(|status| status.success())
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        // Killing the master would orphan its worker, so that is the last resort.
        if !self.signal("stop") {
            _ = self.master.kill();
        }
        _ = self.master.wait();
    }
}

fn command(home: &Path) -> Command {
    let mut nginx = Command::new("nginx");
    nginx
        .arg("-p")
        .arg(home)
        .args(["-c", "nginx.conf", "-e", "error.log"]);
    nginx
}
