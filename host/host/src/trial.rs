//! Runs the current version and a candidate on recent events, and compares what they make.

use hubcap_sandbox::{Shaping, regression};

use crate::{Candidate, Connector, Shaped};

const SHOWN_DIFFERENCES: usize = 20;

/// How a candidate's output differs from the running version's.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// How many recent events both were given.
    pub events: usize,
    /// For how many the output differs.
    pub changed: usize,
    /// The first of those.
    pub differences: Vec<Difference>,
    /// How the candidate failed where the running version did not.
    pub regression: Option<String>,
}

/// One event's output under both versions, a line per record.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Difference {
    /// The pipeline or function.
    pub source: String,
    /// The event's partition.
    pub partition_id: String,
    /// The event's sequence number.
    pub sequence_number: i64,
    /// From the running version.
    pub before: Vec<String>,
    /// From the candidate.
    pub after: Vec<String>,
}

impl Connector {
    /// Runs `candidate` on recent batches, with nothing sent, delivered or committed.
    pub async fn compare(&self, candidate: &Candidate) -> Comparison {
        let (running, mut comparison) = (self.version(), Comparison::default());
        for sample in self.0.samples.recent() {
            let shaping = Shaping {
                source: &sample.source,
                partition: &sample.partition,
                events: &sample.events,
                only_records: &[],
            };
            let Ok(before) = shaping.preview(&running).await else { continue };
            let after = shaping.preview(&candidate.version).await;
            comparison.events += sample.events.len();
            let worse =
                || regression(&before.rejections, after.as_ref().map(|after| after.rejections.as_slice()));
            comparison.regression = comparison.regression.or_else(worse);
            let Ok(after) = after else { break };
            let outputs = sample.events.iter().zip(by_event(&before).into_iter().zip(by_event(&after)));
            for (event, (before, after)) in outputs.filter(|(_, (before, after))| before != after) {
                comparison.changed += 1;
                if comparison.differences.len() < SHOWN_DIFFERENCES {
                    let (source, partition_id) = (sample.source.id(), sample.partition.clone());
                    let sequence_number = event.sequence_number();
                    comparison.differences.push(Difference {
                        source,
                        partition_id,
                        sequence_number,
                        before,
                        after,
                    });
                }
            }
        }
        comparison
    }
}

fn by_event(shaped: &Shaped) -> Vec<Vec<String>> {
    let mut lines = vec![Vec::new(); shaped.range.end];
    let mut note = |event: usize, to: &str, bytes: &[u8]| {
        let line = format!("{to}: {}", String::from_utf8_lossy(bytes.trim_ascii_end()));
        lines.get_mut(event).into_iter().for_each(|lines| lines.push(line.clone()));
    };
    for output in shaped.outputs.iter().filter(|output| !output.is_raw) {
        if let Some((connection, events)) = output.connection().zip(output.sends.as_ref()) {
            events.iter().for_each(|event| note(event.origin as usize, connection, event.body));
            continue;
        }
        for (position, (event, record)) in output.records.iter().enumerate() {
            let for_hub = output.records.amended(position).filter(|_| record.is_empty());
            note(event, &output.target, for_hub.map_or(record, |amended| amended.body()));
        }
    }
    shaped
        .rejections
        .iter()
        .for_each(|rejection| note(rejection.index, "dead letter", rejection.reason.as_bytes()));
    lines
}
