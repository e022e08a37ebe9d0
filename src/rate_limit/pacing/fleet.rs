//! Joins the lanes of an account to the pauses of a fleet.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::request::Parts;

use super::LastCheck;
use crate::dependency::fingerprint;
use crate::pipeline::Call;
use crate::rate_limit::account::{Account, credential_name};
use crate::rate_limit::fleet::{Name, Subject};

impl LastCheck {
    /// Returns a wait if the lane may not yet know of a pause.
    #[inline(never)]
    pub(super) fn listen_to_fleet(
        &self,
        call: &Call<'_>,
        head: &Parts,
        account: &Arc<Account>,
    ) -> Option<BoxFuture<'static, ()>> {
        let name = account.name_in_fleet.get_or_init(|| {
            let part = self.quota_by.as_ref().map(|key_of| key_of.name(head));
            Name::of((
                Name::of_dependency(&call.dependency),
                credential_name(head),
                part,
            ))
        });
        let quota = (*name, account.resource(head.uri.path()));
        (self.fleet.as_ref()?).listen(call, fingerprint(quota), || self.subject(account, quota))
    }

    #[cold]
    pub(super) fn tell_fleet(
        &self,
        call: &Call<'_>,
        account: &Arc<Account>,
        delay: Duration,
        on_every_resource: bool,
    ) {
        let (Some(fleet), Some(name)) = (&self.fleet, account.name_in_fleet.get()) else {
            return;
        };
        let own = account.resource(call.dependency.uri().path());
        for resource in account.every_resource() {
            if !delay.is_zero() && (on_every_resource || resource == own) {
                let quota = (*name, resource);
                fleet.tell(call, fingerprint(quota), delay, || {
                    self.subject(account, quota)
                });
            }
        }
    }

    fn subject(&self, account: &Arc<Account>, quota: (Name, Option<usize>)) -> Subject {
        let (account, accounts) = (Arc::clone(account), Arc::clone(&self.accounts));
        Subject {
            name: Name::of(quota),
            pause: Box::new(move |delay| {
                accounts.any_paced.store(true, Ordering::Relaxed);
                account.lane_of(quota.1).pause(delay);
            }),
        }
    }
}
