use std::sync::Arc;

use super::event::{Event, EventKind};
use super::stats::StatsCounters;
use super::{log, metrics};
use crate::dependency::Dependency;

pub(crate) type Hook = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

/// Sends each event to the log, the metrics, the counters and the user's hook.
#[derive(Clone, Default)]
pub(crate) struct Observer {
    hook: Option<Hook>,
    stats: Option<Arc<StatsCounters>>,
}

impl Observer {
    pub(crate) fn counting(stats: Arc<StatsCounters>) -> Self {
        Self {
            hook: None,
            stats: Some(stats),
        }
    }

    pub(crate) fn without_hooks(&self) -> Self {
        Self {
            hook: None,
            stats: self.stats.clone(),
        }
    }

    pub(crate) fn add_hook(&mut self, hook: Hook) {
        self.hook = Some(match self.hook.take() {
            Some(earlier) => Arc::new(move |event| {
                earlier(event);
                hook(event);
            }),
            None => hook,
        });
    }

    pub(crate) fn extend(&mut self, other: Self) {
        if let Some(hook) = other.hook {
            self.add_hook(hook);
        }
    }

    /// Runs the user's hook, so never call it under a lock.
    #[inline(always)]
    pub(crate) fn emit(&self, dependency: &Dependency, kind: EventKind) {
        self.emit_to(self.hook(), dependency, kind);
    }

    #[inline(always)]
    pub(crate) fn hook(&self) -> Option<&Hook> {
        self.hook.as_ref()
    }

    /// Like [`emit`](Self::emit), with another layer's hook in place of this one's.
    #[inline(always)]
    pub(crate) fn emit_to(&self, hook: Option<&Hook>, dependency: &Dependency, kind: EventKind) {
        let event = Event { dependency, kind };
        if let Some(stats) = &self.stats {
            stats.count(kind);
        }
        log::write(&event);
        metrics::record(&event);
        if let Some(hook) = hook {
            hook(&event);
        }
    }
}
