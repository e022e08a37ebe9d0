//! Random settings, and the stack that they describe.

use std::time::Duration;

use http::{Request, Response};
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};
use tower_http::follow_redirect::FollowRedirectLayer;
use tower_steady::*;

use super::dice::Dice;
use super::upstream::Upstream;
use crate::support::ms;

pub type Client = BoxCloneSyncService<Request<Body>, Response<Body>, Error>;

#[derive(Debug)]
pub struct Settings {
    pub by_hand: bool,
    pub keys: bool,
    pub deadline: Option<Duration>,
    pub max_retries: u32,
    pub max_throttled_retries: u32,
    pub buffers: bool,
    /// Calls a second, and the burst.
    pub rate: Option<(u32, u32)>,
    pub follows_server: bool,
    pub slots: Option<u32>,
    pub adaptive_slots: bool,
    pub hedge_after: Option<Duration>,
    pub fails_over: bool,
    pub falls_back: bool,
    /// The members of a pool below the stack.
    pub members: Option<u32>,
    pub members_share_keys: bool,
}

impl Settings {
    pub fn random(dice: &mut Dice) -> Self {
        let mut settings = Self {
            by_hand: dice.percent(40),
            keys: dice.percent(40),
            deadline: dice.maybe(40, |dice| dice.millis(1..=400)),
            max_retries: dice.roll(0..=4),
            buffers: dice.percent(20),
            rate: dice.maybe(40, |dice| (dice.pick(&[10, 100, 2000]), dice.roll(1..=8))),
            slots: dice.maybe(50, |dice| dice.roll(1..=8)),
            adaptive_slots: dice.percent(25),
            hedge_after: dice.maybe(30, |dice| dice.millis(0..=40)),
            fails_over: dice.percent(20),
            falls_back: dice.percent(10),
            members: dice.maybe(40, |dice| dice.roll(1..=4)),
            members_share_keys: dice.percent(30),
            // Six wait 15 s in all. The default ten wait 75 s, too near the limit for a hung call.
            max_throttled_retries: dice.roll(0..=6),
            follows_server: dice.percent(70),
        };
        // A call that moves on pays the rate once.
        settings.members.take_if(|_| settings.rate.is_some());
        settings
    }

    /// The settings that the oracle need not know are drawn here.
    pub fn build(&self, dice: &mut Dice, upstream: Upstream) -> (Client, CircuitBreakerHandle) {
        let [attempt, idle, stall] = [(); 3].map(|()| dice.millis(5..=100));
        let (retry, breaker, rate) = (self.retry(dice), breaker(dice), self.rate_limit(dice));
        let (slots, hedge, fallback) = (self.bulkhead(dice), self.hedge(dice), self.fallback());
        let circuits = breaker.handle();
        let follow = FollowRedirectLayer::new().preserve_extensions(dice.percent(50));
        let follows = dice.percent(50);
        let member = |member| match (Upstream {
            member,
            ..upstream.clone()
        }) {
            upstream if follows => erase(follow.layer(upstream)),
            upstream => erase(upstream),
        };
        let members_queue = dice.percent(30);
        let pooled = |number| match members_queue {
            true => erase(ConcurrencyLimit::new(member(number), 2)),
            false => member(number),
        };
        let upstream = match self.members.map(|size| Pool::new((0..size).map(pooled))) {
            Some(pool) if self.members_share_keys => erase(pool.shares_idempotency_keys()),
            Some(pool) => erase(pool),
            None => member(0),
        };
        // A service that is not always ready. Its queue would bunch up what the rate spaced out.
        let mut client = match dice.percent(20) && self.rate.is_none() {
            true => erase(ConcurrencyLimit::new(upstream, 4)),
            false => upstream,
        };
        if self.by_hand {
            let timeout = TimeoutLayer::new(attempt).idle_timeout(idle);
            client = wrap(Some(timeout.upload_stall_timeout(stall)), client);
            client = wrap(slots, wrap(Some(rate), client));
            client = wrap(Some(retry), wrap(hedge, wrap(Some(breaker), client)));
            client = wrap(self.keys.then(IdempotencyKeyLayer::new), client);
            client = wrap(
                self.deadline.map(TimeoutLayer::whole_call),
                wrap(fallback, client),
            );
            return (client, circuits);
        }
        let mut preset = ResilienceLayer::new()
            .attempt_timeout(attempt)
            .idle_timeout(idle)
            .upload_stall_timeout(stall)
            .retry(retry)
            .circuit_breaker(breaker)
            .rate_limit(rate);
        if self.keys {
            preset = preset.idempotency_keys();
        }
        preset = self
            .deadline
            .into_iter()
            .fold(preset, ResilienceLayer::deadline);
        preset = slots
            .into_iter()
            .fold(preset, ResilienceLayer::concurrency_limit);
        preset = hedge.into_iter().fold(preset, ResilienceLayer::hedge);
        preset = fallback.into_iter().fold(preset, ResilienceLayer::fallback);
        (wrap(Some(preset), client), circuits)
    }

    fn retry(&self, dice: &mut Dice) -> RetryLayer {
        let layer = RetryLayer::new()
            .max_retries(self.max_retries)
            .max_throttled_retries(self.max_throttled_retries)
            .backoff(Backoff::exponential(dice.millis(1..=20)).cap(ms(500)))
            .budget(dice.pick(&[Budget::default(), Budget::unlimited(), Budget::new(0.1, 3)]))
            .max_server_delay(dice.millis(50..=300))
            .replay_cap(dice.pick(&[0, 20, 40, 1000]));
        match self.buffers {
            true => layer.buffer_responses(dice.pick(&[20, 1000])),
            false => layer,
        }
    }

    fn rate_limit(&self, dice: &mut Dice) -> RateLimitLayer {
        let layer = match self.rate {
            Some((rate, burst)) => RateLimitLayer::per_second(rate.into()).burst(burst.into()),
            None => RateLimitLayer::adaptive(),
        };
        layer
            .follow_server(self.follows_server)
            .max_wait(ms(dice.pick(&[0, 50, 500, 500])))
            .max_queue(dice.pick(&[3, 1000]))
    }

    fn bulkhead(&self, dice: &mut Dice) -> Option<ConcurrencyLimitLayer> {
        let layer = match self.adaptive_slots {
            true => ConcurrencyLimitLayer::adaptive_up_to(self.slots?),
            false => ConcurrencyLimitLayer::new(self.slots?),
        };
        let layer = layer.max_wait(ms(dice.pick(&[0, 50, 500, 500])));
        Some(layer.max_queue(dice.pick(&[3, 1000])))
    }

    fn hedge(&self, dice: &mut Dice) -> Option<HedgeLayer> {
        let budget = dice.pick(&[Budget::unlimited(), Budget::new(0.1, 3)]);
        Some(HedgeLayer::after(self.hedge_after?).budget(budget))
    }

    fn fallback(&self) -> Option<FallbackLayer> {
        let mut layer = FallbackLayer::new();
        if self.fails_over {
            let backup = Upstream {
                is_backup: true,
                ..Upstream::default()
            };
            let timeout = TimeoutLayer::new(ms(50)).idle_timeout(ms(50));
            let backup = wrap(Some(timeout.upload_stall_timeout(ms(50))), erase(backup));
            layer = layer.fail_over(Failover::to(backup));
        }
        if self.falls_back {
            layer = layer.respond_with(|_| Some(Response::new(Body::empty())));
        }
        (self.fails_over || self.falls_back).then_some(layer)
    }
}

fn breaker(dice: &mut Dice) -> CircuitBreakerLayer {
    let layer = CircuitBreakerLayer::new();
    let layer = match dice.roll(0..=3) {
        0 => layer,
        1 => layer.consecutive_failures(dice.roll(1..=5)),
        2 => layer.failure_rate(0.5).window_calls(8),
        _ => layer
            .failure_rate(0.5)
            .window_time(ms(200))
            .minimum_calls(4),
    };
    layer
        .open_for_growing(dice.millis(1..=40), ms(100))
        .probes(dice.roll(1..=3))
        .close_after(dice.roll(1..=3))
        // With an hour, a probe's slot that is never given back would keep the circuit open.
        .probe_timeout(ms(dice.pick(&[30, 3_600_000])))
}

fn wrap<L, R>(layer: Option<L>, client: Client) -> Client
where
    L: Layer<Client, Service: Clone + Send + Sync + 'static>,
    L::Service: Service<Request<Body>, Response = Response<R>, Error = Error, Future: Send>,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    match layer {
        Some(layer) => erase(layer.layer(client)),
        None => client,
    }
}

fn erase<S, R>(service: S) -> Client
where
    S: Service<Request<Body>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    let service = service.map_response(|response| response.map(Body::new));
    Client::new(service.map_err(|error| Error::from(error.into())))
}
