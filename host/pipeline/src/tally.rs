//! Counts the records that each destination gets of a split event.
//!
//! A dead letter does not say which record was refused. So a replay that has fewer may have left that one out.

use hubcap_host::{Refusal, Shaped};

use crate::fan_out::send_target;

/// For each destination, the events that gave it several records, in order, and how many.
pub(crate) struct Tally(Vec<(String, Vec<(usize, usize)>)>);

impl Tally {
    pub fn of(shaped: &Shaped) -> Self {
        let lanes = shaped
            .lanes
            .iter()
            .map(|lane| (lane.target.clone(), repeats(lane.records().map(|(event, _)| event))));
        let sends = shaped.sends.iter().map(|(label, sends)| {
            (send_target(label), repeats(sends.iter().map(|send| send.origin as usize)))
        });
        Self(lanes.chain(sends).collect())
    }

    /// How many records `target` gets of `event`, if there are several.
    pub fn get(&self, target: &str, event: usize) -> Option<usize> {
        let (_, counts) = self.0.iter().find(|(name, _)| name == target)?;
        Some(counts.get(counts.binary_search_by_key(&event, |(event, _)| *event).ok()?)?.1)
    }

    pub fn add_to(&self, mut refusals: Vec<Refusal>) -> Vec<Refusal> {
        for refusal in &mut refusals {
            refusal.records = refusal.target.as_ref().and_then(|target| self.get(target, refusal.event));
        }
        refusals
    }
}

fn repeats(events: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
    let (mut counts, mut previous) = (Vec::new(), None);
    for event in events.filter(|event| previous.replace(*event) == Some(*event)) {
        match counts.last_mut() {
            Some((last, count)) if *last == event => *count += 1,
            _ => counts.push((event, 2)),
        }
    }
    counts
}
