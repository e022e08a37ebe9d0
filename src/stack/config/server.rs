//! Builds the layers of the inbound adapter from what was read.

use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};

use super::layers::{self, Given, Valid};
use super::scalars::Delay;
use super::schema::{Server, Settings, Switch};
use super::{effect, read_file};
use crate::call::Limits;
use crate::check::require;
use crate::{CircuitBreakerLayer, ConcurrencyLimitLayer, RateLimitLayer, TimeoutLayer};

/// What a server's file asks for.
pub(crate) struct ServerLayers {
    pub(crate) deadline: Option<Duration>,
    pub(crate) timeout: Option<TimeoutLayer>,
    pub(crate) rate_limit: Option<RateLimitLayer>,
    pub(crate) concurrency_limit: Option<ConcurrencyLimitLayer>,
    pub(crate) breaker: Option<CircuitBreakerLayer>,
}

impl<'de> Deserialize<'de> for ServerLayers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        build(read_file(deserializer)?).map_err(D::Error::custom)
    }
}

fn build(file: Server) -> Valid<ServerLayers> {
    refuse_fields_without_effect(&file)?;
    // Start from no limits, so that setting one timeout does not turn on the defaults of the
    // others.
    let unlimited = TimeoutLayer {
        limits: Limits::NONE,
        ..TimeoutLayer::default()
    };
    let timeout = unlimited
        .given(
            file.attempt_timeout.and_then(|limit| limit.0),
            TimeoutLayer::attempt_timeout,
        )
        .given(
            file.idle_timeout.and_then(|limit| limit.0),
            TimeoutLayer::idle_timeout,
        )
        .given(
            file.upload_stall_timeout.and_then(|limit| limit.0),
            TimeoutLayer::upload_stall_timeout,
        );
    let rates =
        (file.rate_limit).map(|rates| layers::rate_limit(RateLimitLayer::adaptive(), rates.0));
    let slots =
        Switch::on(&file.concurrency_limit).map(|slots| layers::concurrency_limit(None, slots));
    let breaker = Switch::on(&file.circuit_breaker)
        .map(|breaker| layers::breaker(CircuitBreakerLayer::new(), breaker));
    Ok(ServerLayers {
        deadline: file.deadline.and_then(|limit| limit.0),
        timeout: (timeout.limits != Limits::NONE).then_some(timeout),
        rate_limit: rates.transpose()?,
        concurrency_limit: slots.transpose()?,
        breaker: breaker.transpose()?,
    })
}

fn refuse_fields_without_effect(file: &Server) -> Valid<()> {
    let mut settings = Settings {
        rate_limit: file.rate_limit.clone(),
        concurrency_limit: file.concurrency_limit.clone(),
        circuit_breaker: Switch::on(&file.circuit_breaker),
        ..Settings::default()
    };
    // A server lets no request wait unless it is told to.
    if let Some(rates) = &mut settings.rate_limit {
        let rates = &mut rates.0;
        require(
            rates.rate.is_some() || rates.has_rates(),
            (),
            "rate_limit: needs a `rate`",
        )?;
        let rule = "rate_limit: `unkeyed` and `follow_server` have no effect on a server";
        require(
            rates.unkeyed.is_none() && rates.follow_server.is_none(),
            (),
            rule,
        )?;
        rates.max_wait.get_or_insert(Delay(Duration::ZERO));
    }
    if let Some(Switch::Table(slots)) = &mut settings.concurrency_limit {
        let rule = "concurrency_limit.unkeyed: has no effect on a server";
        require(slots.unkeyed.is_none(), (), rule)?;
        slots.max_wait.get_or_insert(Delay(Duration::ZERO));
    }
    let waits =
        (settings.circuit_breaker.as_ref()).is_some_and(|breaker| breaker.max_wait.is_some());
    require(
        !waits,
        (),
        "circuit_breaker.max_wait: has no effect on a server",
    )?;
    effect::refuse(&settings, &settings)
}
