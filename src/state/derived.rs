//! A value that is worked out from the settings beside it.

use std::fmt;
use std::sync::OnceLock;

/// It is worked out on first use, when every setter has been called. A clone starts empty, since
/// it may be given other settings.
pub(crate) struct Derived<T>(OnceLock<T>);

impl<T> Derived<T> {
    #[inline]
    pub(crate) fn get(&self, derive: impl FnOnce() -> T) -> &T {
        self.0.get_or_init(derive)
    }
}

impl<T> Default for Derived<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Clone for Derived<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T> fmt::Debug for Derived<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
