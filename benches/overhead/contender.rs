//! One entrant, and the ways in which it is driven.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;

use crate::call::{Caller, succeeds};
use crate::message::Client;

/// How the calls are spread over tasks and threads.
#[derive(Clone, Copy)]
pub struct Shape {
    pub label: &'static str,
    tasks: usize,
    threads: usize,
}

pub const SHAPES: [Shape; 3] = [
    Shape {
        label: "1 task",
        tasks: 1,
        threads: 1,
    },
    Shape {
        label: "64 tasks, clone per call",
        tasks: 64,
        threads: 1,
    },
    Shape {
        label: "same, 2 threads",
        tasks: 64,
        threads: 2,
    },
];

/// Makes one task's work, a number of calls, with the client's type erased outside the loop.
type Work = Box<dyn Fn(usize, Shape) -> BoxFuture<'static, ()>>;

pub struct Contender {
    pub name: &'static str,
    build: Box<dyn Fn() -> Work>,
}

impl Contender {
    /// A contender whose every call must succeed.
    pub fn new<C: Client>(name: &'static str, build: fn() -> C) -> Self {
        Self::expecting(true, name, build)
    }

    /// Checks each call's outcome, so that nothing wins by doing the wrong thing quickly.
    pub fn expecting<C: Client>(success: bool, name: &'static str, build: fn() -> C) -> Self {
        let build = move || -> Work {
            let client = build();
            Box::new(move |calls, shape| work(client.clone(), calls, shape, success).boxed())
        };
        Self {
            name,
            build: Box::new(build),
        }
    }

    /// Builds the client on a runtime of its own, where no other's timers or tasks can slow it.
    pub fn start(&self, shape: Shape) -> Running {
        let mut builder = match shape.threads {
            1 => Builder::new_current_thread(),
            _ => Builder::new_multi_thread(),
        };
        let runtime = builder
            .worker_threads(shape.threads)
            .enable_time()
            .build()
            .unwrap();
        let work = runtime.block_on(async { (self.build)() });
        Running {
            work,
            shape,
            runtime,
        }
    }
}

async fn work(mut client: impl Client, calls: usize, shape: Shape, success: bool) {
    let caller = Caller::new();
    for _ in 0..calls {
        let mut clone = (shape.tasks > 1).then(|| client.clone());
        let client = clone.as_mut().unwrap_or(&mut client);
        assert_eq!(succeeds(client, caller.request()).await, success);
    }
}

pub struct Running {
    work: Work,
    shape: Shape,
    runtime: Runtime,
}

impl Running {
    /// Makes about this many calls, and gives the elapsed nanoseconds a call.
    pub fn time(&self, calls: usize) -> f64 {
        let Shape { tasks, .. } = self.shape;
        let each = calls.div_ceil(tasks);
        let elapsed: Duration = self.runtime.block_on(async {
            let start = Instant::now();
            let spawn = |_| tokio::spawn((self.work)(each, self.shape));
            for task in (0..tasks).map(spawn).collect::<Vec<_>>() {
                task.await.unwrap();
            }
            start.elapsed()
        });
        elapsed.as_nanos() as f64 / (each * tasks) as f64
    }
}
