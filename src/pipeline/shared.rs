//! The settings that mean the same on every layer that classifies or keeps state.

use std::fmt;
use std::sync::Arc;

use http::request::Parts;

use super::repeat::RepeatRules;
use super::timer::SpareTimers;
use crate::classify::Classifier;
use crate::telemetry::Observer;

#[derive(Clone, Default)]
pub(crate) struct Shared {
    pub(crate) classifier: Classifier,
    pub(crate) naming: Naming,
    pub(crate) observer: Observer,
    pub(crate) repeat: RepeatRules,
    pub(crate) timers: Arc<SpareTimers>,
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

impl Shared {
    /// Takes over the settings of a layer that joins the preset, where one set serves all.
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        let other = std::mem::take(other);
        self.classifier.extend(other.classifier);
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

/// The setters of [`Shared`], for a layer with a field `shared`.
macro_rules! shared_setters {
    () => {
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
            self.shared
                .classifier
                .responses
                .push(std::sync::Arc::new(classifier));
            self
        }

        /// Adds a classifier of errors, which runs after those already added.
        pub fn error_classifier(
            mut self,
            classifier: impl $crate::classify::ClassifyError,
        ) -> Self {
            self.shared
                .classifier
                .errors
                .push(std::sync::Arc::new(classifier));
            self
        }

        /// Treats every request as a call to one [`Dependency`](crate::Dependency) of this name.
        ///
        /// # Panics
        ///
        /// If the name is empty.
        #[track_caller]
        pub fn dependency(mut self, name: &str) -> Self {
            let name = $crate::check::setting("dependency", $crate::check::name(name));
            self.shared.naming = $crate::pipeline::Naming::Fixed(name.into());
            self
        }

        /// Names each request's [`Dependency`](crate::Dependency); `None` leaves it to the origin.
        ///
        /// The name appears in events and metrics, so it must not be a secret.
        pub fn dependency_by<F>(mut self, name_of: F) -> Self
        where
            F: Fn(&http::request::Parts) -> Option<String> + Send + Sync + 'static,
        {
            self.shared.naming = $crate::pipeline::Naming::By(std::sync::Arc::new(name_of));
            self
        }

        /// Calls `hook` with each [`Event`](crate::telemetry::Event). It runs inside the call, so
        /// keep it quick.
        pub fn on_event(
            mut self,
            hook: impl Fn(&$crate::telemetry::Event<'_>) + Send + Sync + 'static,
        ) -> Self {
            self.shared.observer.add_hook(std::sync::Arc::new(hook));
            self
        }
    };
}

pub(crate) use shared_setters;
