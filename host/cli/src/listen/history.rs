//! The last five minutes, so that the console's charts are full when it opens.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hubcap_host::Totals;
use parking_lot::Mutex;
use serde::Serialize;

use crate::control::Running;

const INTERVAL: Duration = Duration::from_secs(1);
const KEPT_POINTS: usize = 300;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// Unix milliseconds.
    time: i64,
    events_in: u64,
    events_done: u64,
    bytes_in: u64,
    bytes_out: u64,
    lag_events: u64,
}

#[derive(Default)]
pub struct History(Mutex<BTreeMap<String, VecDeque<Point>>>);

impl History {
    pub async fn record(&self, running: &Running) {
        loop {
            let time = jiff::Timestamp::now().as_millisecond();
            for pipeline in running.runner.status() {
                let Totals { events_in, events_done, bytes_in, bytes_out, .. } = pipeline.totals;
                let lag_events =
                    pipeline.partitions.iter().filter_map(|partition| partition.lag_events).sum();
                let mut history = self.0.lock();
                let points = history.entry(pipeline.id).or_default();
                if points.len() == KEPT_POINTS {
                    points.pop_front();
                }
                points.push_back(Point { time, events_in, events_done, bytes_in, bytes_out, lag_events });
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub fn by_pipeline(&self) -> BTreeMap<String, VecDeque<Point>> {
        self.0.lock().clone()
    }
}
