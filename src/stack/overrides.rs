//! Finds the settings for a call: those of its route, else of its dependency, else the layer's own.

use std::sync::Arc;

use http::request::Parts;

use super::layer::ResilienceLayer;
use super::pattern::{Pattern, Target};
use super::route::Route;
use crate::call::Call;
use crate::dependency::Selector;
use crate::state::Derived;

#[derive(Clone, Debug, Default)]
pub(super) struct Overrides {
    /// The last match wins.
    pub(super) dependencies: Vec<(Selector, ResilienceLayer, Resolved)>,
    /// The narrowest comes first.
    routes: Vec<(Arc<Route>, Resolved)>,
}

/// An override together with what it inherits.
pub(super) type Resolved = Derived<Box<ResilienceLayer>>;

impl Overrides {
    pub(super) fn add_route(&mut self, route: Route) {
        (self.routes).retain(|(other, _)| other.pattern != route.pattern);
        let narrowness = route.pattern.narrowness();
        let place =
            (self.routes).partition_point(|(other, _)| other.pattern.narrowness() > narrowness);
        (self.routes).insert(place, (Arc::new(route), Resolved::default()));
    }

    pub(super) fn route(&self, pattern: &Pattern) -> Option<&Route> {
        let mut routes = self.routes.iter().map(|(route, _)| &**route);
        routes.find(|route| route.pattern == *pattern)
    }
}

impl ResilienceLayer {
    /// Picks the call's route or dependency override, or else `self`, and applies its classifiers
    /// and hooks to the call.
    #[inline(always)]
    pub(super) fn settings_for(&self, call: &mut Call, head: &Parts) -> &Self {
        if self.overrides.dependencies.is_empty() && self.overrides.routes.is_empty() {
            return self;
        }
        self.find_override(call, head)
    }

    #[inline(never)]
    fn find_override(&self, call: &mut Call, head: &Parts) -> &Self {
        let layer = self.of_dependency(call).of_route(call, head);
        if !std::ptr::eq(layer, self) {
            call.apply_rules(&layer.shared, head);
            call.observer.clone_from(&layer.shared.observer);
        }
        layer
    }

    fn of_dependency(&self, call: &Call) -> &Self {
        let mut all = self.overrides.dependencies.iter();
        let Some((_, own, resolved)) = all.rfind(|(key, ..)| key.matches(&call.dependency)) else {
            return self;
        };
        resolved.get(|| {
            let mut layer = Box::new(own.clone());
            layer.shared.observer = self.shared.observer.clone();
            layer.shared.observer.extend(own.shared.observer.clone());
            layer
        })
    }

    fn of_route(&self, call: &Call, head: &Parts) -> &Self {
        if self.overrides.routes.is_empty() {
            return self;
        }
        let target = Target::new(&head.method, head.uri.path(), call.request.grpc);
        let mut all = self.overrides.routes.iter();
        let found = all.find(|(route, _)| route.pattern.matches(&target));
        found.map_or(self, |(route, resolved)| {
            resolved.get(|| route.over(self).into())
        })
    }
}
