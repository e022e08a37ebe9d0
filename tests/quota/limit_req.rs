//! Runs workers against nginx's `limit_req`, for the tests and for the `live` benchmark.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};

use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_steady::ResilienceLayer;

use crate::support::{http1_client, ms, secs};
use crate::workload;

struct Nginx {
    process: Child,
    port: u16,
    folder: TempDir,
}

impl Nginx {
    async fn start(per_second: u32, burst: &str, status: u16) -> Self {
        let folder = TempDir::new().unwrap();
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|use_| format!("{use_}_temp_path temp;"))
            .concat();
        // `return` would answer before `limit_req` had its say.
        let configuration = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                {temp_paths}
                log_format status $status;
                access_log access.log status;
                limit_req_zone $server_port zone=quota:1m rate={per_second}r/s;
                limit_req_status {status};
                server {{ listen 127.0.0.1:{port}; location / {{ limit_req zone=quota {burst}; empty_gif; }} }}
            }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), configuration).unwrap();
        let program = if Path::new("/usr/sbin/nginx").exists() {
            "/usr/sbin/nginx"
        } else {
            "nginx"
        };
        let process = Command::new(program)
            .args(["-c", "nginx.conf", "-e", "error.log", "-p"])
            .arg(folder.path())
            .spawn();
        let nginx = Self {
            process: process.expect("nginx is installed"),
            port,
            folder,
        };
        let listening = async {
            while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
                sleep(ms(20)).await;
            }
        };
        timeout(secs(20), listening).await.expect("nginx starts");
        nginx
    }

    fn refusals(&self) -> u32 {
        let log = std::fs::read_to_string(self.folder.path().join("access.log")).unwrap();
        log.lines().filter(|&status| status != "200").count() as u32
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A limit, the status with which nginx refuses what is over it, and the work to do.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub per_second: u32,
    pub burst: &'static str,
    pub status: u16,
    pub workers: u32,
    pub jobs: u32,
}

pub const WITH_BURST: Scenario = Scenario {
    per_second: 100,
    burst: "burst=20 nodelay",
    status: 429,
    workers: 200,
    jobs: 5000,
};
pub const NO_BURST: Scenario = Scenario {
    per_second: 20,
    burst: "",
    status: 429,
    workers: 40,
    jobs: 1000,
};

#[derive(Debug)]
pub struct Outcome {
    pub failed: usize,
    /// In percent of the requests.
    pub refused: f64,
    /// In percent of the limit.
    #[allow(dead_code, reason = "only the benchmark measures speed")]
    pub used: f64,
}

impl Scenario {
    pub async fn run(self) -> Outcome {
        let nginx = Nginx::start(self.per_second, self.burst, self.status).await;
        let client = ResilienceLayer::new().layer(http1_client());
        let url = format!("http://127.0.0.1:{}/", nginx.port);
        let work = workload::workers(&client, &url, self.workers, self.jobs);
        let run = timeout(secs(180), work).await.expect("the jobs end");
        let (done, refusals) = (run.latencies.len() as f64, f64::from(nginx.refusals()));
        Outcome {
            failed: run.failed,
            refused: 100.0 * refusals / (done + refusals),
            used: 100.0 * done / (f64::from(self.per_second) * run.elapsed.as_secs_f64()),
        }
    }
}
