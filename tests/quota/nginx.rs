//! Against nginx's `limit_req`, which answers a bare 429.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};

use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_steady::ResilienceLayer;

use crate::support::{http1_client, ms, secs};
use crate::workload::{self, BY_FEEDBACK, Target};

struct Nginx {
    process: Child,
    port: u16,
    folder: TempDir,
}

impl Nginx {
    async fn start(per_second: u32, burst: &str) -> Self {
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
                limit_req_status 429;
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
        log.lines().filter(|&status| status == "429").count() as u32
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

async fn keeps_to(target: Target, per_second: u32, burst: &str, workers: u32, jobs: u32) {
    let nginx = Nginx::start(per_second, burst).await;
    let client = ResilienceLayer::new().layer(http1_client());
    let url = format!("http://127.0.0.1:{}/", nginx.port);
    let run = timeout(secs(180), workload::workers(&client, &url, workers, jobs))
        .await
        .unwrap();
    assert!(nginx.refusals() > 0, "the limit is in force");
    target.check(
        &format!("nginx, {per_second} a second {burst}"),
        &run,
        nginx.refusals(),
        per_second.into(),
    );
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_limit_with_a_burst_is_found() {
    keeps_to(BY_FEEDBACK, 100, "burst=20 nodelay", 200, 5000).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_limit_with_no_burst_is_found() {
    // Any two calls that a busy machine bunches up are refused, so use varies with the load.
    let target = Target {
        used: 65.0,
        ..BY_FEEDBACK
    };
    keeps_to(target, 20, "", 40, 1000).await;
}
