//! A setter refuses what a configuration file refuses.

use std::time::Duration;

use tower_steady::{CircuitBreakerLayer, InboundLayer, Rate, ResilienceLayer, TimeoutLayer};

use crate::fixtures::*;

#[test]
fn a_senseless_time_is_refused_by_name() {
    const ZERO: Duration = Duration::ZERO;
    let breaker = CircuitBreakerLayer::new;
    let cases: [(&str, &dyn Fn()); 10] = [
        ("deadline", &|| drop(TimeoutLayer::whole_call(ZERO))),
        ("deadline", &|| drop(InboundLayer::new().deadline(ZERO))),
        ("attempt_timeout", &|| drop(TimeoutLayer::new(ZERO))),
        ("idle_timeout", &|| {
            drop(ResilienceLayer::new().idle_timeout(ZERO))
        }),
        ("upload_stall_timeout", &|| {
            drop(ResilienceLayer::new().upload_stall_timeout(ZERO))
        }),
        ("window_time", &|| drop(breaker().window_time(ZERO))),
        ("probe_timeout", &|| drop(breaker().probe_timeout(ZERO))),
        ("slow_calls", &|| drop(breaker().slow_calls(ZERO, 0.5))),
        ("open_for_growing", &|| {
            drop(breaker().open_for_growing(secs(2), secs(1)))
        }),
        ("period", &|| drop(Rate::new(1, ZERO))),
    ];
    for (name, set) in cases {
        let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(set)).unwrap_err();
        let message = panic.downcast::<String>().unwrap();
        assert!(message.starts_with(&format!("`{name}` must")), "{message}");
    }
}
