//! Delivers dead letters again. Many groups go together, so that a table gets few commits.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hubcap_host::processor::{DestinationMap, deliver_once};
use hubcap_host::store::{Access, DeadLetter, Store};
use hubcap_host::{Connector, Error, Source};

use super::Selection;
use super::reshape::{Reshaped, reshape};
use crate::destinations::OpenDestinations;

/// Letters and their records are gathered up to this size. A replay that is killed repeats no more than that.
const ROUND_BYTES: usize = 16 << 20;

/// What a replay did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Replayed {
    /// Letters that went through, and were removed.
    pub replayed: usize,
    /// Letters whose event the pipeline now drops, and which were removed.
    pub dropped: usize,
    /// Letters that failed again, and were kept with their new reason.
    pub remaining: usize,
}

/// Groups of letters that are delivered together.
#[derive(Default)]
struct Round {
    /// Each group's letters as they are stored, in runs. A run that is delivered is replaced by what is kept of it.
    groups: BTreeMap<String, Vec<Vec<DeadLetter>>>,
    /// What is to be delivered, each after its group and its place among that group's runs.
    streams: BTreeMap<StreamKey, Vec<(String, usize, Reshaped)>>,
    bytes: usize,
}

/// A partition, its hub's creation time, and the letters' target. One stream's failure holds up no other.
type StreamKey = (String, Option<i64>, Option<String>);

fn stream_of(letter: &DeadLetter) -> StreamKey {
    (letter.partition.clone(), letter.hub_created_at, letter.target.clone())
}

/// Puts each selected letter through the pipeline as it is configured now. A letter is removed only once it is
/// delivered, and one that a single destination refused goes to that one alone.
///
/// Of an event that was delivered in part, only the failed records go, unless `is_whole`.
pub async fn replay(
    connector: &Connector,
    source: &Source,
    selection: &Selection,
    is_whole: bool,
) -> Result<Replayed, Error> {
    let store = connector.store(source, Access::Inspect).await?;
    let (opened, pipeline) = (OpenDestinations::new(connector), source.name());
    opened.open_for(&connector.running(), pipeline).await?;
    let destinations = opened.of(pipeline).current();
    let (mut round, mut outcome) = (Round::default(), Replayed::default());
    for group in store.dead_letter_groups().await? {
        let (selected, others): (Vec<_>, Vec<_>) =
            store.dead_letters(&group).await?.into_iter().partition(|letter| selection.has(letter));
        if selected.is_empty() {
            continue;
        }
        round.bytes += others.iter().chain(&selected).map(|letter| letter.message.len()).sum::<usize>();
        let mut runs = vec![others];
        let is_partial = |letter: &DeadLetter| !is_whole && letter.failed.is_some();
        for alike in
            selected.chunk_by(|a, b| stream_of(a) == stream_of(b) && !is_partial(a) && !is_partial(b))
        {
            let Some(first) = alike.first() else { continue };
            let reshaped = reshape(connector, source, first, alike, is_whole).await?;
            round.bytes += reshaped.bytes();
            round.streams.entry(stream_of(first)).or_default().push((group.clone(), runs.len(), reshaped));
            runs.push(alike.to_vec());
        }
        round.groups.insert(group, runs);
        if round.bytes >= ROUND_BYTES {
            std::mem::take(&mut round).finish(&*store, &destinations, &mut outcome).await?;
        }
    }
    round.finish(&*store, &destinations, &mut outcome).await?;
    Ok(outcome)
}

impl Round {
    /// Delivers every stream, and removes each one's letters as soon as it ends, whatever becomes of the others.
    async fn finish(
        mut self,
        store: &dyn Store,
        destinations: &DestinationMap,
        outcome: &mut Replayed,
    ) -> Result<(), Error> {
        let deliver = |mut stream: Vec<(String, usize, Reshaped)>| async move {
            let context = stream.first().map(|(.., first)| first.context.clone()).unwrap_or_default();
            let batches = stream.iter_mut().map(|(.., reshaped)| reshaped.take_batch()).collect();
            deliver_once(&context, destinations.clone(), batches).await.map(|refusals| (stream, refusals))
        };
        let (mut deliveries, mut failure) =
            (FuturesUnordered::from_iter(self.streams.into_values().map(deliver)), None);
        while let Some(delivered) = deliveries.next().await {
            let Ok((stream, refusals)) = delivered.map_err(|error| failure = Some(error)) else { continue };
            let mut changed = BTreeSet::new();
            for ((group, place, reshaped), refused) in stream.into_iter().zip(refusals) {
                if let Some(run) = self.groups.get_mut(&group).and_then(|runs| runs.get_mut(place)) {
                    *run = reshaped.settle(std::mem::take(run), refused, outcome);
                }
                changed.insert(group);
            }
            for (group, runs) in changed.iter().filter_map(|group| self.groups.get_key_value(group)) {
                let mut letters = runs.concat();
                letters.sort_by_key(|letter| letter.sequence_number);
                store.replace_dead_letters(group, &letters).await?;
            }
        }
        failure.map_or(Ok(()), Err)
    }
}
