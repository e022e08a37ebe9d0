//! The order of the stack.

use super::layer::ResilienceLayer;
use crate::pipeline::{
    Call, Inner, Next, Outbound, Outcome, Pipeline, Shared, Then, Upstream, middleware,
};

impl Pipeline for ResilienceLayer {
    fn shared(&self) -> &Shared {
        &self.shared
    }

    fn has_time_limits(&self) -> bool {
        true
    }

    #[inline]
    async fn serve<B: Send + 'static, S: Inner<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        inner: &mut S,
    ) -> Outcome<S::Body> {
        let layer = match self
            .overrides
            .iter()
            .rfind(|(selector, _)| selector.matches(&call.dependency))
        {
            Some((_, layer)) => {
                call.repeatable = layer.shared.repeat.allow(request.head(), call.asked.grpc);
                layer
            }
            None => self,
        };
        call.proxied = layer.proxies;
        call.replay_cap = layer.retry.retrier.replay_cap;
        layer.timeout.prepare(call, request.policy());
        if let Some(Err(fault)) = layer
            .keys
            .as_ref()
            .map(|keys| keys.prepare(call, request.head_mut()))
        {
            return call.refuse(fault, None);
        }
        // Innermost first.
        let next = Upstream::new(inner, &layer.shared.classifier).reporting_attempts();
        let next = Then(&layer.rate_limit.pacing.last_check, next);
        let next = Then(&layer.rate_limit.ceiling, next);
        let next = Then(&layer.bulkhead, next);
        let next = Then(&layer.rate_limit.pacing, next);
        let next = Then(&layer.breaker.breaker, next);
        let next = Then(&layer.hedger, next);
        let next = Then(&layer.retry.retrier, next);
        Then(&layer.alternatives, next).send(call, request).await
    }
}

middleware!(ResilienceLayer => Resilience, replayed);
