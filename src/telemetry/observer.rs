use std::sync::Arc;

use super::event::{Event, EventKind};
use super::stats::StatsCounters;
use super::{log, metrics};
use crate::dependency::Dependency;

type HookFn = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

/// The user's hooks, in the order that they were added.
pub(crate) type Hook = Arc<[HookFn]>;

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

    pub(crate) fn add_hook(&mut self, hook: HookFn) {
        self.hook = Some(self.hooks().cloned().chain([hook]).collect());
    }

    pub(crate) fn extend(&mut self, other: Self) {
        for hook in other.hooks_missing_from(self) {
            self.add_hook(hook);
        }
    }

    /// This observer, with the hooks of one of its routes too.
    pub(crate) fn with_route(&self, route: &Self) -> Self {
        let mut both = self.clone();
        for hook in route.hooks_missing_from(self) {
            both.add_hook(Arc::new(move |event| {
                // The host's circuit keeps the observer of its first call, which may be this
                // route's. The route's hook must not get that circuit's changes.
                let is_circuit = matches!(event.kind, EventKind::CircuitChanged { .. });
                if !is_circuit || event.dependency.route().is_some() {
                    hook(event);
                }
            }));
        }
        both
    }

    fn hooks(&self) -> impl Iterator<Item = &HookFn> {
        self.hook.as_deref().unwrap_or_default().iter()
    }

    /// The hooks that `other` lacks. An override is often a clone of its host, and a hook that both
    /// have must run once.
    fn hooks_missing_from(&self, other: &Self) -> Vec<HookFn> {
        let is_missing = |own: &&HookFn| !other.hooks().any(|hook| Arc::ptr_eq(hook, own));
        self.hooks().filter(is_missing).cloned().collect()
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
            hook.iter().for_each(|hook| hook(&event));
        }
    }
}
