//! The metrics. Their labels are tenants, resources and fixed words, and never anything that a driver chose.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use apportion_engine::Time;
use apportion_engine::reasons::{ExitCause, ReleaseCause};
use apportion_engine::timeline::TimelineEvent;
use apportion_proto::{GetStatusResponse, TenantStatus};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, MeterProvider};
use opentelemetry_sdk::metrics::{Instrument, MeterProviderBuilder, SdkMeterProvider, Stream};
use prometheus::{Registry, TextEncoder};

use crate::prose::word;

/// Far above what tenants times resources come to. The SDK's own limit is not.
const SERIES_LIMIT: usize = 1_000_000;
const CLUSTER: &str = "/";
const GAUGES: [(&str, &str); 10] = [
    ("leader", "1 if this coordinator leads."),
    ("ready", "1 if this coordinator leads or could."),
    ("used", "What is charged. The cluster's tenant is \"/\", and memory is in MiB."),
    ("overshoot", "The part of what is charged that no cap has admitted."),
    ("guaranteed", "The guarantee."),
    ("max", "The cap."),
    ("applications", "Applications by state."),
    ("waiting", "Applications that have fewer executors than they want, by reason."),
    ("pending.tasks", "Tasks that wait for a slot."),
    ("missing.executors", "Executors that are wanted and not granted."),
];

type Labels = Vec<(&'static str, String)>;

/// The gauges' values at one moment.
#[derive(Default)]
pub struct Census(BTreeMap<&'static str, BTreeMap<Labels, u64>>);

impl Census {
    /// `status` is the leader's.
    pub fn new(is_ready: bool, status: Option<&GetStatusResponse>) -> Self {
        let mut census = Self::default();
        census.add("leader", Vec::new(), status.is_some().into());
        census.add("ready", Vec::new(), is_ready.into());
        let Some(status) = status else { return census };
        for TenantStatus { name, used, overshoot, guaranteed, max, .. } in
            status.cluster.iter().chain(&status.tenants)
        {
            // A series that is 0 while all is well is easier to alert on than one that is missing.
            let overshoot =
                &used.keys().map(|name| (name.clone(), overshoot.get(name).copied().unwrap_or(0))).collect();
            for (gauge, amounts) in
                [("used", used), ("overshoot", overshoot), ("guaranteed", guaranteed), ("max", max)]
            {
                for (resource, &amount) in amounts {
                    let tenant = if name.is_empty() { CLUSTER } else { name };
                    census.add(
                        gauge,
                        vec![("tenant", tenant.to_owned()), ("resource", resource.clone())],
                        amount,
                    );
                }
            }
        }
        for app in &status.applications {
            let labels = |more: Option<(&'static str, String)>| {
                [("tenant", app.tenant.clone())].into_iter().chain(more).collect()
            };
            census.add("applications", labels(Some(("state", word(app.state().as_str_name())))), 1);
            census.add("pending.tasks", labels(None), app.pending_tasks);
            census.add(
                "missing.executors",
                labels(None),
                app.would_hold.map_or(app.wanted.saturating_sub(app.starting + app.running), |_| 0).into(),
            );
            if let Some(wait) = &app.wait {
                census.add("waiting", labels(Some(("reason", word(wait.reason().as_str_name())))), 1);
            }
        }
        census
    }

    fn add(&mut self, gauge: &'static str, labels: Labels, amount: u64) {
        *self.0.entry(gauge).or_default().entry(labels).or_default() += amount;
    }
}

pub struct Metrics {
    registry: Registry,
    census: Arc<Mutex<Census>>,
    registered: Counter<u64>,
    released: Counter<u64>,
    lost: Counter<u64>,
    lost_work: Counter<u64>,
    launches: Histogram<f64>,
    starts: Histogram<f64>,
    pub(super) commits: Histogram<f64>,
}

impl Metrics {
    pub(super) fn new(provider: MeterProviderBuilder) -> Result<(Self, SdkMeterProvider)> {
        let (registry, census) = (Registry::new(), Arc::<Mutex<Census>>::default());
        let page = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .without_target_info()
            .scope_info_enabled(false);
        let is_gauge = |instrument: &Instrument| {
            GAUGES.iter().any(|(name, _)| instrument.name().strip_prefix("apportion.") == Some(name))
        };
        let view = move |instrument: &Instrument| {
            Stream::builder()
                .with_cardinality_limit(SERIES_LIMIT)
                .build()
                .ok()
                .filter(|_| is_gauge(instrument))
        };
        let provider = provider.with_reader(page.build()?).with_view(view).build();

        let meter = provider.meter(super::NAME);
        for (name, help) in GAUGES {
            let census = Arc::clone(&census);
            let gauge = meter
                .u64_observable_gauge(format!("apportion.{name}"))
                .with_description(help)
                .with_callback(move |gauge| {
                    for (labels, &value) in census
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                        .get(name)
                        .into_iter()
                        .flatten()
                    {
                        gauge.observe(
                            value,
                            &labels
                                .iter()
                                .map(|(key, value)| KeyValue::new(*key, value.clone()))
                                .collect::<Vec<_>>(),
                        );
                    }
                });
            gauge.build();
        }
        let counter = |name, help| {
            meter.u64_counter(format!("apportion.executors.{name}")).with_description(help).build()
        };
        let seconds = |name, help| {
            let bounds = vec![0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0];
            meter
                .f64_histogram(format!("apportion.{name}.duration"))
                .with_unit("s")
                .with_description(help)
                .with_boundaries(bounds)
                .build()
        };
        let metrics = Self {
            registry,
            census,
            registered: counter("registered", "Executors that have joined their driver."),
            released: counter("released", "Executors that the coordinator has begun to release, by cause."),
            lost: counter(
                "lost",
                "Managed executors that ended unasked, or could not be launched, by cause.",
            ),
            lost_work: meter
                .u64_counter("apportion.work.lost")
                .with_description("Tasks and data that went with their executors, by kind and by cause.")
                .build(),
            launches: seconds("launch", "From a grant until the cluster manager has accepted the container."),
            starts: seconds("start", "From then until the executor has registered."),
            commits: seconds("commit", "One write to the database."),
        };
        Ok((metrics, provider))
    }

    pub fn set(&self, census: Census) {
        *self.census.lock().unwrap_or_else(PoisonError::into_inner) = census;
    }

    pub(super) fn count(&self, now: Time, event: &TimelineEvent) {
        let seconds_since = |then: Time| (now - then).0 as f64 / 1000.0;
        match event {
            TimelineEvent::Launched { requested_at, .. } => {
                self.launches.record(seconds_since(*requested_at), &[])
            }
            TimelineEvent::Registered { launched_at, .. } => {
                self.registered.add(1, &[]);
                launched_at.iter().for_each(|&at| self.starts.record(seconds_since(at), &[]));
            }
            TimelineEvent::Releasing(executors, cause) => {
                self.released.add(executors.len() as u64, &[KeyValue::new("cause", release_label(*cause))])
            }
            TimelineEvent::Lost(_, exit) => {
                self.lost.add(1, &[KeyValue::new("cause", exit_label(exit.cause))])
            }
            TimelineEvent::Drops(_, loss, cause) => {
                let cause = KeyValue::new("cause", cause.map_or("unasked", release_label));
                let amounts = [
                    ("tasks", loss.tasks),
                    ("cached_blocks", loss.cached_blocks),
                    ("shuffle_outputs", loss.shuffle_outputs),
                    ("streaming_states", loss.streaming_states),
                ];
                for (kind, amount) in amounts.into_iter().filter(|&(_, amount)| amount > 0) {
                    self.lost_work.add(amount, &[KeyValue::new("kind", kind), cause.clone()]);
                }
            }
            _ => {}
        }
    }

    /// Prometheus' text. With no `may_see`, only what `/readyz` tells anyone.
    pub fn page(&self, may_see: Option<impl Fn(&str) -> bool>) -> Result<String> {
        let mut families = self.registry.gather();
        families.retain_mut(|family| {
            let Some(may_see) = &may_see else {
                return ["apportion_leader", "apportion_ready"].contains(&family.name());
            };
            let is_hidden = |label: &prometheus::proto::LabelPair| {
                label.name() == "tenant" && label.value() != CLUSTER && !may_see(label.value())
            };
            family.mut_metric().retain(|metric| !metric.get_label().iter().any(is_hidden));
            !family.get_metric().is_empty()
        });
        Ok(TextEncoder::new().encode_to_string(&families)?)
    }
}

pub(super) fn release_label(cause: ReleaseCause) -> &'static str {
    match cause {
        ReleaseCause::Idle | ReleaseCause::Unneeded => "idle",
        ReleaseCause::Unwanted => "unwanted",
        ReleaseCause::Preempted | ReleaseCause::Guarantee => "taken_back",
        ReleaseCause::Displaced | ReleaseCause::InTheWay => "displaced",
        ReleaseCause::OverCap => "over_cap",
        ReleaseCause::Overshoot => "overshoot",
        ReleaseCause::Terminating => "doomed",
        ReleaseCause::HostDrained => "host_drained",
    }
}

fn exit_label(cause: ExitCause) -> &'static str {
    match cause {
        ExitCause::Completed => "completed",
        ExitCause::Failed => "failed",
        ExitCause::OutOfMemory => "out_of_memory",
        ExitCause::Evicted => "evicted",
        ExitCause::Vanished => "vanished",
    }
}
