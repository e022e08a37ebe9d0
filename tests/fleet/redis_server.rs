//! Real `redis-server` processes on loopback, which end when their value is dropped.

#![allow(dead_code, reason = "the benchmark uses only some of this")]

use std::{
    net::TcpListener,
    process::{Child, Command, Stdio},
    time::Duration,
};

use redis::{
    Client, FromRedisValue, RedisResult, cluster::ClusterClient, cluster_async::ClusterConnection,
};
use tempfile::TempDir;
use tower_steady::redis::Connection;

/// Settings under which Redis keeps all that it has acknowledged.
pub const DURABLE: &str = "--appendonly yes --appendfsync always";
/// The least that `RedisStore::new` accepts, which spares a test the wait for the disk.
pub const APPEND_ONLY: &str = "--appendonly yes --appendfsync no";
/// Long, so that a busy test machine does not look like an outage.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Redis {
    process: Child,
    port: u16,
    settings: String,
    directory: TempDir,
}

impl Redis {
    pub async fn start(settings: &str) -> Self {
        Self::start_with(|| settings.into()).await
    }

    async fn start_with(mut settings: impl FnMut() -> String) -> Self {
        // Another test can take a free port before the server does.
        for _ in 0..10 {
            let (port, settings, directory) = (free_port(), settings(), TempDir::new().unwrap());
            let process = spawn(port, &settings, &directory);
            let mut redis = Self {
                process,
                port,
                settings,
                directory,
            };
            if redis.came_up().await {
                return redis;
            }
        }
        panic!("redis-server does not start");
    }

    /// Waits on the server's own log, so that no other process on that port is spoken to.
    async fn came_up(&mut self) -> bool {
        let log = self.directory.path().join("log");
        let ready =
            || std::fs::read_to_string(&log).is_ok_and(|log| log.contains("Ready to accept"));
        eventually(async || ready() || self.process.try_wait().unwrap().is_some()).await;
        ready() && std::fs::remove_file(&log).is_ok()
    }

    /// Ends the server with no chance to save.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    pub async fn start_again(&mut self) {
        self.process = spawn(self.port, &self.settings, &self.directory);
        assert!(self.came_up().await, "redis-server does not start again");
    }

    /// Starts a replica, and waits until it has all of this server's data and gets what comes next.
    pub async fn start_replica(&self) -> Self {
        self.run::<()>("CONFIG SET repl-diskless-sync-delay 0")
            .unwrap();
        let replica = Self::start(&self.settings).await;
        let follow = format!("REPLICAOF 127.0.0.1 {}", self.port);
        replica.run::<()>(&follow).unwrap();
        eventually(async || {
            replica.reports("master_link_status:up") && self.reports("state=online")
        })
        .await;
        replica
    }

    /// Swaps roles with `replica` once that has caught up, and leaves clients connected.
    pub async fn switch_over_to(&self, replica: &Self) {
        self.run::<()>("FAILOVER").unwrap();
        eventually(async || replica.reports("role:master") && self.reports("role:slave")).await;
    }

    fn reports(&self, text: &str) -> bool {
        let info: String = self.run("INFO replication").unwrap();
        info.contains(text)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub async fn connect(&self) -> Connection {
        connect(&self.url()).await
    }

    /// Runs a command whose words are separated by spaces.
    pub fn run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let words: Vec<_> = command.split(' ').collect();
        redis::Cmd::new()
            .arg(words)
            .query(&mut Client::open(self.url())?)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Three primaries, each with a third of the slots.
pub async fn start_cluster(settings: &str) -> Vec<Redis> {
    let mut nodes: Vec<Redis> = Vec::new();
    for slots in ["0 5460", "5461 10922", "10923 16383"] {
        let mut bus = 0;
        let node = Redis::start_with(|| {
            bus = free_port();
            format!("{settings} --cluster-enabled yes --cluster-port {bus}")
        })
        .await;
        node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"))
            .unwrap();
        for other in &nodes {
            other
                .run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port))
                .unwrap();
        }
        nodes.push(node);
    }
    await_cluster(&nodes).await;
    nodes
}

pub async fn await_cluster(nodes: &[Redis]) {
    let is_up = |node: &Redis| {
        node.run::<String>("CLUSTER INFO")
            .unwrap()
            .contains("cluster_state:ok")
    };
    eventually(async || nodes.iter().all(is_up)).await;
}

pub fn urls(nodes: &[Redis]) -> Vec<String> {
    nodes.iter().map(Redis::url).collect()
}

pub async fn connect(url: &str) -> Connection {
    Connection::new(Client::open(url).unwrap())
}

pub async fn connect_cluster(urls: Vec<String>) -> ClusterConnection {
    let client = ClusterClient::builder(urls).connection_timeout(PATIENCE);
    client
        .build()
        .unwrap()
        .get_async_connection()
        .await
        .unwrap()
}

#[track_caller]
pub fn eventually(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let polls = async {
            while !holds().await {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let in_time = tokio::time::timeout(PATIENCE, polls).await.is_ok();
        assert!(in_time, "the condition at {caller} never held");
    }
}

/// Below the ports that the system gives to outgoing connections, which could otherwise take the
/// port of a server that is being restarted.
fn free_port() -> u16 {
    let ports = std::iter::repeat_with(|| rand::random_range(20_000..32_000));
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    ports.take(100).find(is_free).expect("no free port")
}

fn spawn(port: u16, settings: &str, directory: &TempDir) -> Child {
    Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--save", "", "--logfile", "log"])
        .args(["--port", &port.to_string()])
        .args(settings.split_whitespace())
        .current_dir(directory)
        .stdin(Stdio::null())
        .spawn()
        .expect("redis-server is not installed")
}
