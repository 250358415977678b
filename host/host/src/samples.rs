//! Small copies of recent batches, for trying a new version and for watching a live stream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::{Connector, EventBatch, Source};

const KEPT_SAMPLES: usize = 8;
const SAMPLE_EVENTS: usize = 50;
const SAMPLE_BYTES: usize = 64 << 10;
const LARGEST_EVENT_BYTES: usize = 1 << 20;
const SAMPLES_A_SECOND: u32 = 4;
const SAMPLES_A_SECOND_WHEN_WATCHED: u32 = 50;

/// A copy of the first events of a batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Sample {
    /// What read them.
    pub source: Source,
    /// Their partition.
    pub partition: String,
    /// The events.
    pub events: EventBatch,
}

pub(crate) struct Samples {
    state: Mutex<State>,
    live: broadcast::Sender<Arc<Sample>>,
}

struct State {
    recent: VecDeque<Arc<Sample>>,
    this_second: (Instant, u32),
}

impl Default for Samples {
    fn default() -> Self {
        let state = State { recent: VecDeque::new(), this_second: (Instant::now(), 0) };
        Self { state: state.into(), live: broadcast::Sender::new(KEPT_SAMPLES * 4) }
    }
}

impl Samples {
    pub fn offer(&self, source: &Source, partition: &str, events: &EventBatch) {
        let mut state = self.state.lock();
        if state.this_second.0.elapsed() >= Duration::from_secs(1) {
            state.this_second = (Instant::now(), 0);
        }
        let allowed =
            if self.live.receiver_count() > 0 { SAMPLES_A_SECOND_WHEN_WATCHED } else { SAMPLES_A_SECOND };
        if state.this_second.1 >= allowed {
            return;
        }
        let fits = |row: &&hubcap_amqp::table::Received| {
            (row.message.start as usize) < SAMPLE_BYTES && row.message.len as usize <= LARGEST_EVENT_BYTES
        };
        let events = events.excerpt(0..events.rows().iter().take(SAMPLE_EVENTS).take_while(fits).count());
        if events.is_empty() {
            return;
        }
        let sample = Arc::new(Sample { source: source.clone(), partition: partition.to_owned(), events });
        state.this_second.1 += 1;
        if state.recent.len() == KEPT_SAMPLES {
            state.recent.pop_front();
        }
        state.recent.push_back(sample.clone());
        let _ = self.live.send(sample);
    }

    pub(crate) fn recent(&self) -> Vec<Arc<Sample>> {
        self.state.lock().recent.iter().cloned().collect()
    }
}

impl Connector {
    /// A bounded live sample of what is being consumed. A slow listener misses samples and delays nothing.
    pub fn samples(&self) -> broadcast::Receiver<Arc<Sample>> {
        self.0.samples.live.subscribe()
    }
}
