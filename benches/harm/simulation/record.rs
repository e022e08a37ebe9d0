//! What happened in a run. Times are seconds from its start.

use std::fmt::{self, Display, Formatter};

use tower_steady::{ErrorKind, StopReason};

#[derive(Default)]
pub struct Run {
    /// When the trouble started.
    pub onset: Option<f64>,
    pub requests: Vec<Received>,
    /// `None` for a job that never ended.
    pub jobs: Vec<Option<Job>>,
}

impl Run {
    pub fn new(jobs: usize) -> Self {
        Self {
            jobs: vec![None; jobs],
            ..Self::default()
        }
    }

    pub fn is_done(&self, job: usize) -> bool {
        self.jobs[job].is_some_and(|job| job.result.is_ok())
    }

    pub fn ended(&self) -> bool {
        self.jobs.iter().all(Option::is_some)
    }
}

/// A request that reached the upstream.
#[derive(Clone, Copy)]
pub struct Received {
    pub job: usize,
    pub at: f64,
    pub answered: f64,
    pub failed: bool,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub started: f64,
    pub ended: f64,
    pub result: Result<(), Loss>,
}

impl Job {
    pub fn latency(&self) -> f64 {
        self.ended - self.started
    }
}

/// Why a job failed. The stop reason has a meaning only for the subject.
#[derive(Clone, Copy)]
pub enum Loss {
    Status(u16, StopReason),
    Error(ErrorKind, StopReason),
    /// An error that is not the subject's own type.
    Other,
}

impl Display for Loss {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status, stop) => write!(f, "{status}, {stop}"),
            Self::Error(kind, stop) => write!(f, "{kind:?}, {stop}"),
            Self::Other => f.write_str("another error"),
        }
    }
}
