//! Collects what this thread sends to `tracing` and to `metrics`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, LazyLock, Mutex};

use metrics::LocalRecorderGuard;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{filter::Targets, registry};

pub struct Metrics {
    handle: PrometheusHandle,
    _installed: LocalRecorderGuard<'static>,
}

impl Metrics {
    pub fn install() -> Self {
        let recorder = Box::leak(Box::new(PrometheusBuilder::new().build_recorder()));
        Self {
            handle: recorder.handle(),
            _installed: metrics::set_default_local_recorder(recorder),
        }
    }

    pub fn text(&self) -> String {
        self.handle.render()
    }

    /// The value of the one series of this name that has all these labels.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let (text, start) = (self.text(), format!("tower_steady_{name}{{"));
        let mut lines = text.lines().filter(|line| {
            let has = |(key, value): &(&str, &str)| line.contains(&format!("{key}=\"{value}\""));
            line.starts_with(&start) && labels.iter().all(has)
        });
        let line = lines.next()?;
        assert_eq!(lines.next(), None, "several series match in:\n{text}");
        Some(line.rsplit_once(' ')?.1.parse().unwrap())
    }
}

pub type Fields = BTreeMap<&'static str, String>;

#[derive(Clone, Debug, Default)]
pub struct Traces {
    spans: Arc<Mutex<Vec<(Id, Fields)>>>,
    events: Arc<Mutex<Vec<Fields>>>,
}

impl Traces {
    pub fn install() -> (Self, DefaultGuard) {
        // With only one subscriber alive, `tracing` lets whichever thread first reaches a call site
        // decide for all of them, and other tests' threads have none.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);

        let traces = Self::default();
        let ours = Targets::new().with_target("tower_steady", tracing::Level::TRACE);
        let subscriber = registry().with(ours).with(traces.clone());
        (traces, tracing::subscriber::set_default(subscriber))
    }

    pub fn spans(&self) -> Vec<Fields> {
        let spans = self.spans.lock().unwrap();
        spans.iter().map(|(_, fields)| fields.clone()).collect()
    }

    pub fn events(&self) -> Vec<Fields> {
        self.events.lock().unwrap().clone()
    }
}

fn writer(fields: &mut Fields) -> impl FnMut(&Field, &dyn Debug) {
    |field, value| {
        fields.insert(field.name(), format!("{value:?}").trim_matches('"').into());
    }
}

impl<S: Subscriber> Layer<S> for Traces {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        let mut fields = Fields::new();
        span.record(&mut writer(&mut fields));
        self.spans.lock().unwrap().push((id.clone(), fields));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        let mut spans = self.spans.lock().unwrap();
        let (_, fields) = spans.iter_mut().rfind(|(span, _)| span == id).unwrap();
        values.record(&mut writer(fields));
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::from([("level", event.metadata().level().to_string())]);
        event.record(&mut writer(&mut fields));
        self.events.lock().unwrap().push(fields);
    }
}
