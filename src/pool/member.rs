use std::fmt;
use std::sync::{Arc, OnceLock};

use http::Uri;

use crate::body::Body;
use crate::check::{self, setting};
use crate::circuit_breaker::MemberCircuit;
use crate::dependency::{Origin, ServiceId, fingerprint};
use crate::target::{Address, AnyService, Client, address_setters};

/// One replica, key or provider in a [`Pool`](crate::Pool), whose requests have a body of type `B`.
///
/// It gets the request as it is, unless that would give away a credential:
///
/// - With its own credential, it gets none of the caller's. Unless it has an origin, it then refuses
///   requests for any origin but its first, so a redirect cannot take its credential elsewhere.
/// - With an [`origin`](Self::origin) other than the request's, it gets only what a
///   [`Failover`](crate::Failover) gets.
#[must_use]
pub struct Member<B = Body> {
    service: AnyService<B>,
    pub(super) address: Address,
    pub(super) name: Option<Arc<str>>,
    pub(super) weight: u32,
    pub(super) tier: u32,
}

impl<B> Member<B> {
    /// A member of weight 1 in tier 0.
    pub fn new<Kind>(client: impl Client<B, Kind>) -> Self {
        Self {
            service: client.erase(),
            address: Address::default(),
            name: None,
            weight: 1,
            tier: 0,
        }
    }

    /// Names it in reports, events and metrics, so the name must not be a secret. The default is its
    /// origin if no other member has that name, and otherwise `member-1`, `member-2` and so on.
    ///
    /// # Panics
    ///
    /// If the name is empty.
    #[track_caller]
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.name = Some(setting("name", check::name(name.as_ref())).into());
        self
    }

    /// Sets its share of the calls in its tier, while the members do equally well.
    ///
    /// # Panics
    ///
    /// If `weight` is zero.
    #[track_caller]
    pub fn weight(mut self, weight: u32) -> Self {
        self.weight = setting("weight", check::positive(weight));
        self
    }

    /// Uses it only for a call that no member of a lower tier can take: each is ejected, has no
    /// quota left, or has been tried by that call.
    pub fn tier(mut self, tier: u32) -> Self {
        self.tier = tier;
        self
    }

    address_setters!();

    pub(super) fn join(self, name: Arc<str>, id: u64) -> Endpoint<B> {
        Endpoint {
            name,
            id,
            service: self.service,
            address: self.address,
            circuit: MemberCircuit::new(),
            instance: fingerprint(ServiceId::next()),
            first_origin: OnceLock::new(),
        }
    }
}

impl<B> fmt::Debug for Member<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("name", &self.name)
            .field("weight", &self.weight)
            .field("tier", &self.tier)
            .finish_non_exhaustive()
    }
}

/// A [`Member`], or a [`Client`] that becomes one with the default settings. `Kind` is inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a member of a pool whose requests have a body of type `{B}`",
    note = "a service must be `Clone + Send + Sync`; put a `tower::buffer::Buffer` over one that is not",
    note = "for a reqwest client, turn on tower-steady's `reqwest` feature in Cargo.toml"
)]
pub trait IntoMember<B, Kind> {
    /// Makes it a member.
    fn into_member(self) -> Member<B>;
}

impl<B> IntoMember<B, ()> for Member<B> {
    fn into_member(self) -> Self {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<C: Client<B, Kind>, B, Kind> IntoMember<B, (Kind,)> for C {
    fn into_member(self) -> Member<B> {
        Member::new(self)
    }
}

/// A member that has joined a pool. Calls under way keep it after it has left.
pub(super) struct Endpoint<B> {
    pub(super) name: Arc<str>,
    /// The same for every member that has had this name in this pool.
    pub(super) id: u64,
    pub(super) service: AnyService<B>,
    pub(super) address: Address,
    pub(super) circuit: MemberCircuit,
    /// Keeps its circuit and quota apart from those of any other member, earlier ones included.
    pub(super) instance: u64,
    first_origin: OnceLock<Option<u64>>,
}

impl<B> Endpoint<B> {
    /// A member with a credential and no origin accepts only the first origin that it is used for.
    /// A redirect followed above the pool could otherwise send the credential elsewhere.
    pub(super) fn may_be_sent_to(&self, uri: &Uri) -> bool {
        let origin = || Origin::of(uri).map(|origin| origin.id());
        !self.address.has_own_credential
            || self.address.origin().is_some()
            || *self.first_origin.get_or_init(origin) == origin()
    }
}
