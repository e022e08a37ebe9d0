//! The settings that mean the same on every layer that classifies or keeps state.

use std::fmt;
use std::sync::Arc;

use http::request::Parts;

use super::repeat::RepeatRules;
use crate::classify::Classifier;
use crate::telemetry::Observer;

#[derive(Clone, Default)]
pub(crate) struct Shared {
    /// `None` for the default rules.
    pub(crate) classifier: Option<Arc<Classifier>>,
    pub(crate) naming: Naming,
    pub(crate) observer: Observer,
    pub(crate) repeat: RepeatRules,
    /// The settings that were merged into the fields above, in order, each with the slot of the
    /// layer that it came from. Replacing a layer merges them again.
    parts: Vec<(Option<Slot>, Shared)>,
}

type NameFn = Arc<dyn Fn(&Parts) -> Option<String> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) enum Naming {
    #[default]
    ByOrigin,
    Fixed(Arc<str>),
    By(NameFn),
}

impl Naming {
    #[inline]
    pub(super) fn name(&self, head: &Parts) -> Option<Arc<str>> {
        match self {
            Self::ByOrigin => None,
            Self::Fixed(name) => Some(name.clone()),
            Self::By(name_of) => name_of(head).map(Into::into),
        }
    }
}

/// A place for one layer in the preset or the inbound adapter.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Slot {
    Retry,
    Breaker,
    RateLimit,
    ConcurrencyLimit,
    Hedge,
    Fallback,
}

impl Shared {
    pub(crate) fn observed_by(observer: Observer) -> Self {
        Self {
            observer,
            ..Self::default()
        }
    }

    /// Whether it names, classifies and repeats requests by the default rules alone.
    pub(crate) fn has_default_rules(&self) -> bool {
        self.classifier.is_none()
            && matches!(self.naming, Naming::ByOrigin)
            && self.repeat.is_empty()
    }

    pub(crate) fn classifier_mut(&mut self) -> &mut Classifier {
        Arc::make_mut(self.classifier.get_or_insert_default())
    }

    /// Changes the settings that were made on this layer itself.
    pub(crate) fn change(&mut self, change: impl FnOnce(&mut Self)) {
        let mut part = Self::default();
        change(&mut part);
        self.extend(part.clone());
        self.parts.push((None, part));
    }

    /// Merges in the settings of a layer that is added to the preset, where they apply to every
    /// layer. Removes those of the layer that had `slot` before.
    pub(crate) fn take_from_layer(&mut self, slot: Slot, other: &mut Self) {
        let mut parts = std::mem::take(&mut self.parts);
        parts.retain(|(owner, _)| *owner != Some(slot));
        parts.push((Some(slot), std::mem::take(other)));
        *self = Self {
            observer: self.observer.without_hooks(),
            ..Self::default()
        };
        for (_, part) in &parts {
            self.extend(part.clone());
        }
        self.parts = parts;
    }

    /// Forgets which requests were declared repeatable.
    pub(crate) fn clear_repeatable(&mut self) {
        self.repeat = RepeatRules::default();
        for (_, part) in &mut self.parts {
            part.clear_repeatable();
        }
    }

    fn extend(&mut self, other: Self) {
        if let Some(classifier) = other.classifier {
            (self.classifier_mut()).extend(Arc::unwrap_or_clone(classifier));
        }
        self.observer.extend(other.observer);
        self.repeat.extend(other.repeat);
        if !matches!(other.naming, Naming::ByOrigin) {
            self.naming = other.naming;
        }
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").finish_non_exhaustive()
    }
}

/// The setters of [`Shared`], for a layer with a field `shared`. `unnamed` leaves out those that
/// name the dependency.
macro_rules! shared_setters {
    () => {
        $crate::call::shared_setters!(unnamed);

        /// Treats every request as a call to one [`Dependency`](crate::Dependency) of this name.
        ///
        /// # Panics
        ///
        /// If the name is empty.
        #[track_caller]
        pub fn dependency(mut self, name: &str) -> Self {
            let name = $crate::check::setting("dependency", $crate::check::name(name));
            let naming = $crate::call::Naming::Fixed(name.into());
            self.shared.change(|shared| shared.naming = naming);
            self
        }

        /// Names each request's [`Dependency`](crate::Dependency); `None` leaves it to the origin.
        ///
        /// The name appears in events and metrics, so it must not be a secret.
        pub fn dependency_by<F>(mut self, name_of: F) -> Self
        where
            F: Fn(&http::request::Parts) -> Option<String> + Send + Sync + 'static,
        {
            let naming = $crate::call::Naming::By(std::sync::Arc::new(name_of));
            self.shared.change(|shared| shared.naming = naming);
            self
        }
    };
    (unnamed) => {
        /// Refines the verdict on each response with a closure. It sees the start of error bodies.
        pub fn classify_response<F>(self, classify: F) -> Self
        where
            F: Fn(
                &$crate::classify::ResponseView<'_>,
                $crate::classify::Verdict,
            ) -> $crate::classify::Verdict,
            F: Send + Sync + 'static,
        {
            self.response_classifier(classify)
        }

        /// Refines the verdict on each error with a closure.
        pub fn classify_error<F>(self, classify: F) -> Self
        where
            F: Fn(&$crate::Error, $crate::classify::Verdict) -> $crate::classify::Verdict,
            F: Send + Sync + 'static,
        {
            self.error_classifier(classify)
        }

        /// Adds a classifier of responses, which runs after those already added.
        pub fn response_classifier(
            mut self,
            classifier: impl $crate::classify::ClassifyResponse,
        ) -> Self {
            let classifier = std::sync::Arc::new(classifier);
            (self.shared).change(|shared| shared.classifier_mut().responses.push(classifier));
            self
        }

        /// Adds a classifier of errors, which runs after those already added.
        pub fn error_classifier(
            mut self,
            classifier: impl $crate::classify::ClassifyError,
        ) -> Self {
            let classifier = std::sync::Arc::new(classifier);
            (self.shared).change(|shared| shared.classifier_mut().errors.push(classifier));
            self
        }

        /// Calls `hook` with each [`Event`](crate::telemetry::Event). It runs inside the call, so
        /// keep it quick.
        pub fn on_event(
            mut self,
            hook: impl Fn(&$crate::telemetry::Event<'_>) + Send + Sync + 'static,
        ) -> Self {
            let hook = std::sync::Arc::new(hook);
            self.shared.change(|shared| shared.observer.add_hook(hook));
            self
        }
    };
}

pub(crate) use shared_setters;
