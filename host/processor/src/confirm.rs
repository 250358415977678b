//! Moves a partition's position over the batches that its destinations have confirmed.

use hubcap_client::EventBatch;
use hubcap_store::Checkpoint;

use crate::ack::Abandoned;
use crate::commit::{Shortfall, Stretch, Uncommitted};
use crate::health::Part;
use crate::in_flight::{Entry, InFlight};
use crate::partition::Task;
use crate::reader::after;
use crate::{PartitionContext, Refusal, Totals, spans};

impl Task {
    /// Ends once `in_flight` is closed and nothing is awaited, with what failed commits left undone.
    pub async fn confirm(
        &self,
        context: &PartitionContext,
        base: Checkpoint,
        in_flight: &InFlight,
        uncommitted: &Uncommitted,
    ) -> Result<Option<Shortfall>, Abandoned> {
        let committing = async { Ok(uncommitted.follow(|stretch| self.finish(stretch)).await) };
        Ok(tokio::try_join!(self.settle(context, base, in_flight, uncommitted), committing)?.1)
    }

    /// Takes batches in the order that they were read, so the position never passes a gap.
    async fn settle(
        &self,
        context: &PartitionContext,
        mut base: Checkpoint,
        in_flight: &InFlight,
        uncommitted: &Uncommitted,
    ) -> Result<(), Abandoned> {
        let commits = self.health().tracker(&Part::Commits);
        while let Some(entry) = in_flight.next_settled().await? {
            let Entry { events, range, commit, bytes, outcome, span, generation, .. } = entry;
            let dead_letters = self.store_dead_letters(context, &events, outcome.refusals).await;
            if base.read_from.is_none() {
                let last = events.get(range.end - 1).map(|event| event.sequence_number());
                base.read_from = self.progress.marks.lock().read_from.filter(|first| Some(*first) <= last);
            }
            if commit.is_some() || self.shared.parts.options.is_detached() {
                commits.succeeded();
            } else {
                commits.start_waiting();
            }
            in_flight.release(bytes);
            spans::end(span, dead_letters);
            let totals = Totals {
                events_done: range.len() as u64,
                records_out: outcome.records as u64,
                bytes_out: outcome.bytes as u64,
                dropped: entry.dropped as u64,
                repaired: entry.repaired as u64,
                untimed: entry.untimed as u64,
                ..Totals::default()
            };
            let mark = |index: usize| events.get(index).map(|event| after(&base, event));
            let Some(end) = mark(range.end - 1) else { continue };
            let stretch = Stretch {
                end,
                checkpoint: commit.and_then(mark),
                totals,
                commits: outcome.commits,
                generation,
            };
            if let Some(stretch) = uncommitted.admit(stretch) {
                self.finish(stretch);
            }
        }
        uncommitted.close();
        Ok(())
    }

    fn finish(&self, Stretch { end, checkpoint, totals, .. }: Stretch) {
        self.progress.confirm(end, checkpoint);
        self.health().advance(totals.events_done as usize);
        self.health().totals().add_done(&totals);
    }

    /// Says how many there were.
    async fn store_dead_letters(
        &self,
        context: &PartitionContext,
        events: &EventBatch,
        refusals: Vec<Refusal>,
    ) -> usize {
        let first = refusals.iter().min_by_key(|refusal| refusal.event);
        let Some(reason) = first.map(|first| first.reason.summary().to_owned()) else { return 0 };
        let letters = context.dead_letters(events, refusals);
        if let Some(first) = letters.first().filter(|_| !self.shared.parts.options.peek) {
            self.persist(Part::DeadLetters, || self.dead_letters.add_dead_letters(&letters)).await;
            tracing::warn!(
                pipeline = context.scope.pipeline,
                partition = self.id(),
                sequence_number = first.sequence_number,
                offset = first.offset,
                count = letters.len(),
                ?reason,
                event_hub = context.scope.hub,
                "dead letter stored"
            );
        }
        self.health().totals().dead_letters += letters.len() as u64;
        letters.len()
    }
}
