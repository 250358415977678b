//! Prometheus metrics. They are read off the status at each scrape, so the data path pays nothing for them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use hubcap_host::client::Counters;
use hubcap_host::{ConsumerStatus, DestinationStatus, PartitionState, PartitionStatus, Totals};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::control::Running;
use crate::failure::{Failure, Outcome};

type Labels = Vec<(&'static str, String)>;
/// A name, its help text, and how to read it.
type Metric<T, V> = (&'static str, &'static str, fn(&T) -> V);

const PER_PIPELINE: [Metric<Totals, u64>; 13] = [
    ("events_in", "Events read from the hub", |totals| totals.events_in),
    ("bytes_in", "Encoded size of the events read", |totals| totals.bytes_in),
    ("events_out", "Events that were delivered, dropped or stored as dead letters", |totals| {
        totals.events_done
    }),
    ("records_out", "Records confirmed, once for each destination", |totals| totals.records_out),
    ("bytes_out", "Size of the records confirmed", |totals| totals.bytes_out),
    ("dropped", "Events that a filter dropped", |totals| totals.dropped),
    ("dead_letters", "Dead letters stored", |totals| totals.dead_letters),
    ("repaired", "Bodies that repair_json mended", |totals| totals.repaired),
    ("untimed_records", "Records with no time at any path of `time`", |totals| totals.untimed),
    ("expired_events", "Events that retention removed before they were read", |totals| totals.expired),
    ("retries", "Failed attempts to read, deliver or store", |totals| totals.retries),
    ("checkpoints", "Checkpoints written", |totals| totals.checkpoints),
    ("storage_requests", "Requests to Azure Storage", |totals| totals.storage_requests),
];

const PER_PARTITION: [Metric<PartitionStatus, Option<f64>>; 4] = [
    ("lag_events", "Events in the hub beyond the last one delivered", |partition| {
        partition.lag_events.map(|lag| lag as f64)
    }),
    ("lag_seconds", "How long the oldest undelivered event has waited", |partition| partition.lag_seconds),
    ("partition_stalled", "1 if the partition makes no progress", |partition| {
        is_in(partition, PartitionState::Stalled)
    }),
    ("partition_paused", "1 if the partition needs a person", |partition| {
        is_in(partition, PartitionState::Paused)
    }),
];

const DESTINATION_COUNTERS: [Metric<DestinationStatus, u64>; 2] = [
    ("destination_records", "Records that the destination has settled", |destination| destination.records),
    ("destination_errors", "Failed attempts to deliver to it", |destination| destination.errors),
];

const DESTINATION_GAUGES: [Metric<DestinationStatus, f64>; 2] = [
    ("destination_lag_events", "Events in the hub beyond the last one that it confirmed", |destination| {
        destination.lag_events as f64
    }),
    ("destination_lag_seconds", "The age of the oldest event that it holds", |destination| {
        destination.lag_seconds
    }),
];

const PER_CONNECTION: [Metric<Counters, u64>; 3] = [
    ("connections", "AMQP connections opened", |counters| read(&counters.connections)),
    ("hub_retries", "Requests to the hub that were made again", |counters| read(&counters.retries)),
    ("throttled", "Times that the hub said it was busy", |counters| read(&counters.throttles)),
];

pub async fn render(State(running): State<Arc<Running>>) -> Outcome<impl IntoResponse> {
    let (mut registry, mut body) = (Registry::with_prefix("hubcap"), String::new());
    registry.register_collector(Box::new(Snapshot(running)));
    text::encode(&mut body, &registry).map_err(Failure::running)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body))
}

struct Snapshot(Arc<Running>);

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Snapshot")
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (status, connector) = (self.0.status(), self.0.runner.connector());
        let of_pipelines = || status.pipelines.iter().map(|pipeline| (labels_of(pipeline), pipeline));
        for (name, help, value) in PER_PIPELINE {
            counters(
                &mut encoder,
                name,
                help,
                of_pipelines().map(|(labels, pipeline)| (labels, value(&pipeline.totals))),
            )?;
        }
        for (name, help, value) in PER_PARTITION {
            let partitions = of_pipelines().flat_map(|(labels, pipeline)| {
                let labelled = move |partition: &PartitionStatus| {
                    [labels.clone(), vec![label("partition", &partition.id)]].concat()
                };
                pipeline
                    .partitions
                    .iter()
                    .filter_map(move |partition| Some((labelled(partition), value(partition)?)))
            });
            gauges(&mut encoder, name, help, partitions)?;
        }
        let of_destinations = || {
            of_pipelines().flat_map(|(labels, pipeline)| {
                let labelled = move |name| [labels.clone(), vec![label("destination", name)]].concat();
                pipeline
                    .destinations
                    .iter()
                    .map(move |destination| (labelled(&destination.name), destination))
            })
        };
        for (name, help, value) in DESTINATION_COUNTERS {
            counters(
                &mut encoder,
                name,
                help,
                of_destinations().map(|(labels, found)| (labels, value(found))),
            )?;
        }
        for (name, help, value) in DESTINATION_GAUGES {
            gauges(
                &mut encoder,
                name,
                help,
                of_destinations().map(|(labels, found)| (labels, value(found))),
            )?;
        }
        let mut dropped = encoder.encode_descriptor(
            "log_lines_dropped",
            "Log lines that standard error did not take",
            None,
            MetricType::Counter,
        )?;
        dropped.encode_counter::<Labels, _, u64>(&crate::stderr::dropped_lines(), None)?;
        let healthy =
            of_pipelines().map(|(labels, pipeline)| (labels, f64::from(u8::from(pipeline.healthy))));
        gauges(
            &mut encoder,
            "healthy",
            "0 if the pipeline has failed, or has a stalled or paused partition",
            healthy,
        )?;
        let hubs = connector.open_hubs();
        for (name, help, value) in PER_CONNECTION {
            let connections = hubs
                .iter()
                .map(|(name, hub)| (vec![label("connection", name)], value(hub.client.counters())));
            counters(&mut encoder, name, help, connections)?;
        }
        let mut guest_time = encoder.encode_descriptor(
            "guest_seconds",
            "Time spent in the connector",
            None,
            MetricType::Counter,
        )?;
        guest_time.encode_counter::<Labels, _, u64>(&connector.guest_time().as_secs_f64(), None)?;
        let component = &status.versions.current;
        let version = vec![
            label("name", &component.name),
            label("version", &component.version),
            label("digest", &component.digest),
        ];
        gauges(&mut encoder, "connector_info", "The connector that runs now", [(version, 1.0)].into_iter())
    }
}

fn counters(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    mut series: impl Iterator<Item = (Labels, u64)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
    series.try_for_each(|(labels, value)| {
        metric.encode_family(&labels)?.encode_counter::<Labels, _, u64>(&value, None)
    })
}

fn gauges(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    mut series: impl Iterator<Item = (Labels, f64)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    series.try_for_each(|(labels, value)| metric.encode_family(&labels)?.encode_gauge(&value))
}

fn labels_of(pipeline: &ConsumerStatus) -> Labels {
    let hub = (pipeline.id != pipeline.name).then(|| label("event_hub", &pipeline.event_hub));
    [label("pipeline", &pipeline.name)].into_iter().chain(hub).collect()
}

fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.to_owned())
}

fn is_in(partition: &PartitionStatus, state: PartitionState) -> Option<f64> {
    Some(f64::from(u8::from(partition.state == state)))
}

fn read(counter: &AtomicU64) -> u64 {
    counter.load(Ordering::Relaxed)
}
