//! Hands a stack's quota settings down to a pool, which applies them to each of its members.

use std::any::Any;
use std::sync::Arc;

use super::gate::QuotaGate;
use crate::call::Call;
use crate::state::Derived;

/// A gate's copy for pools.
pub(super) type ForMembers = Derived<Option<Arc<dyn Any + Send + Sync>>>;

impl QuotaGate {
    /// Default settings are not handed down, which spares most calls a reference count.
    #[inline]
    pub(super) fn hand_down(&self, call: &mut Call) {
        if let Some(copy) = self.for_members.get(|| self.copy_for_members()) {
            call.quota_settings = Some(copy.clone());
        }
    }

    #[cold]
    fn copy_for_members(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        let is_default = self.enabled
            && self.quota_by.is_none()
            && self.formats.is_empty()
            && self.limits == Self::DEFAULT_LIMITS;
        let copy = || {
            #[cfg_attr(not(feature = "redis"), expect(unused_mut))]
            let mut copy = self.clone();
            #[cfg(feature = "redis")]
            copy.fleet.take();
            Arc::new(copy) as Arc<_>
        };
        (!is_default).then(copy)
    }

    /// What a gate above has handed down.
    pub(crate) fn from_above(call: &Call) -> Option<Arc<Self>> {
        call.quota_settings.clone()?.downcast().ok()
    }
}
