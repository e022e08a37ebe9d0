//! Runs the current test again in another process, with a job in its environment.

use std::{
    io::Read,
    process::{Child, Command, Stdio},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::support::json_lines;

const JOB: &str = "TOWER_STEADY_TEST_JOB";

/// Killed when dropped.
pub struct Process(Child);

impl Process {
    /// Call this on the test's own thread, which is named for the test.
    pub fn start(job: &impl Serialize) -> Self {
        let child = Command::new(std::env::current_exe().unwrap())
            .args([
                std::thread::current().name().unwrap(),
                "--exact",
                "--include-ignored",
                "--nocapture",
            ])
            .env(JOB, serde_json::to_string(job).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn();
        Self(child.unwrap())
    }

    /// Whether it has ended, which it must do without a failure.
    pub fn has_succeeded(&mut self) -> bool {
        let status = self.0.try_wait().unwrap();
        status.inspect(|status| assert!(status.success())).is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The job of this process, if it is one that a test started. It then ends when its parent does.
pub fn job<T: DeserializeOwned>() -> Option<T> {
    let job = std::env::var(JOB).ok()?;
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(0);
    });
    Some(serde_json::from_str(&job).unwrap())
}

/// A file of lines that several processes add to. Each line is one write, so a kill loses none.
#[derive(Clone, Serialize, serde::Deserialize)]
pub struct Log(std::path::PathBuf);

impl Log {
    pub fn new(directory: &tempfile::TempDir, name: &str) -> Self {
        let path = directory.path().join(name);
        std::fs::write(&path, "").unwrap();
        Self(path)
    }

    pub fn add(&self, entry: &impl Serialize) {
        let line = serde_json::to_string(entry).unwrap() + "\n";
        let mut file = std::fs::File::options().append(true).open(&self.0).unwrap();
        std::io::Write::write_all(&mut file, line.as_bytes()).unwrap();
    }

    pub fn read<T: DeserializeOwned>(&self) -> Vec<T> {
        json_lines(&self.0)
    }
}
