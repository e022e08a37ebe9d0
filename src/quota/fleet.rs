//! Joins the partitions of a consumer to the pauses of a fleet.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::request::Parts;

use super::QuotaGate;
use super::consumer::Consumer;
use super::fleet_pauses::Subject;
use super::partition::ServerDelay;
use super::scope::Route;
use crate::call::Call;
use crate::credential::caller::credential_name;
use crate::dependency::fingerprint;
use crate::fleet::Name;
use crate::provider;

/// The first trial of a pause that another process was told of comes after this many seconds.
const TRIAL_AFTER: f64 = 10.0;

impl QuotaGate {
    /// Works out what other processes call the consumer, while the request is at hand.
    #[inline]
    pub(super) fn name_in_fleet(&self, call: &Call, head: &Parts, consumer: &Consumer) {
        if self.fleet.is_some() {
            consumer.name_in_fleet.get_or_init(|| {
                let part = self.quota_by.as_ref().map(|key_of| key_of.name(head));
                let dependency = Name::of_dependency(&call.dependency);
                Name::of((dependency, credential_name(head), part))
            });
        }
    }

    /// Returns a wait if the partition may not yet know of a pause.
    #[inline]
    pub(super) fn listen_to_fleet(
        &self,
        call: &Call,
        consumer: &Arc<Consumer>,
    ) -> Option<BoxFuture<'static, ()>> {
        let (fleet, name) = (self.fleet.as_ref()?, consumer.name_in_fleet.get()?);
        let quota = (*name, consumer.resource(call));
        fleet.listen(call, fingerprint(quota), || self.subject(consumer, quota))
    }

    #[cold]
    pub(super) fn tell_fleet(
        &self,
        call: &Call,
        consumer: &Arc<Consumer>,
        delay: Duration,
        on_every_resource: bool,
    ) {
        let (Some(fleet), Some(name)) = (&self.fleet, consumer.name_in_fleet.get()) else {
            return;
        };
        let own = consumer.resource(call);
        for resource in (0..provider::RESOURCE_PATHS.len()).map(Some).chain([None]) {
            if !delay.is_zero() && (on_every_resource || resource == own) {
                let quota = (*name, resource);
                fleet.tell(call, fingerprint(quota), delay, || {
                    self.subject(consumer, quota)
                });
            }
        }
    }

    fn subject(&self, consumer: &Arc<Consumer>, quota: (Name, Option<usize>)) -> Subject {
        let consumer = Arc::clone(consumer);
        Subject {
            name: Name::of(quota),
            pause: Box::new(move |delay| {
                consumer.pause(
                    Some(Route::Resource(quota.1)),
                    ServerDelay {
                        delay,
                        trial_after: TRIAL_AFTER,
                    },
                );
            }),
        }
    }
}
