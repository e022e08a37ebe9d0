//! A call's wait in a limiter's queue.

use super::context::WaitKind;
use super::current::with;
use crate::state::{Line, Meter, Patience, Refusal};
use crate::telemetry::EventKind;

/// Passes the current call through a queue, for as long as its deadline and its earlier waits of
/// this kind allow.
pub(crate) async fn wait_in<M: Meter>(
    line: &Line<M>,
    cost: &M::Cost,
    patience: Patience,
    kind: WaitKind,
) -> Result<(), Refusal> {
    let (now, deadline, waited) = with(|call| (call.now, call.deadline, call.context.waited));
    let patience = Patience {
        max_wait: patience.max_wait.saturating_sub(waited.get(kind)),
        ..patience
    };
    let Some(place) = line.enter(cost, now, deadline, &patience)? else {
        return Ok(());
    };
    let admitted = place.wait().await?;
    with(|call| {
        let waited = admitted - now;
        call.context.waited.add(kind, waited);
        call.emit(EventKind::Queued { waited });
        (call.now, call.queued) = (admitted, true);
    });
    Ok(())
}
