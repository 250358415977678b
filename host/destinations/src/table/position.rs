//! Which events of one partition a table need not be given again.
//!
//! That is an event whose rows it has, or one that is done with: confirmed, dropped or stored as a dead letter.
//! Any other event that a writer passed is a gap. It may yet be read again, and go to the table this time.

use std::io::{Read, Write};
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use hubcap_amqp::table::Received;
use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

/// A restart can begin a new range where a filter dropped events, and every snapshot repeats the ranges.
const MAX_RANGES: usize = 32;
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

/// The first and last of consecutive sequence numbers.
type Range = [i64; 2];

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub(super) struct Position {
    passed: RangeInclusiveSet<i64>,
    gaps: RangeInclusiveSet<i64>,
    partial: Option<Partial>,
    /// The newest epoch that it has seen, in a geo-replicated namespace.
    epoch: Option<i32>,
    pub reset_at: Option<i64>,
}

/// Events that are not done with, and of which routes may have given the table only some records.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Partial {
    from: i64,
    routing: String,
}

impl Position {
    pub fn covers(&self, number: i64) -> bool {
        self.passed.contains(&number) && !self.gaps.contains(&number)
    }

    /// After a failover, the numbers from the first event of the new epoch on may be those of other events.
    pub fn enter_epoch(&mut self, events: &[Received]) {
        let newer =
            events.get(events.partition_point(|event| event.epoch() <= self.epoch)..).unwrap_or_default();
        let (Some(first), Some(last)) = (newer.first(), newer.last()) else { return };
        // A position that was stored without an epoch is taken to be of the present one.
        if std::mem::replace(&mut self.epoch, last.epoch()).is_some() {
            self.passed.remove(first.sequence_number()..=i64::MAX);
            self.gaps.remove(first.sequence_number()..=i64::MAX);
        }
    }

    /// Notes that a writer has come through `range`, and that every event up to `confirmed` is done with.
    /// `routing` is the output's [`partial_routing`](hubcap_processor::Output::partial_routing).
    pub fn pass(&mut self, range: RangeInclusive<i64>, confirmed: Option<i64>, routing: Option<&str>) {
        // Other routes may give the table other records of the same events, so those are written again.
        if let Some(stale) = self.partial.take_if(|partial| Some(partial.routing.as_str()) != routing) {
            self.gaps.extend(self.passed.intersection(&RangeInclusiveSet::from([stale.from..=i64::MAX])));
        }
        let from = confirmed.map_or(*range.start(), |confirmed| confirmed.saturating_add(1));
        self.partial = routing.map(|routing| Partial { from, routing: routing.to_owned() });
        self.gaps.extend(self.passed.gaps(&range));
        self.passed.insert(range.clone());
        if let Some(confirmed) = confirmed {
            self.gaps.remove(i64::MIN..=confirmed);
        }
        // Forgetting the oldest risks a duplicate, where joining two would risk a loss.
        let others = self.passed.iter().filter(|other| !other.contains(range.start()));
        for oldest in Vec::from_iter(others.take(self.passed.len().saturating_sub(MAX_RANGES)).cloned()) {
            self.gaps.remove(oldest.clone());
            self.passed.remove(oldest);
        }
    }

    /// Gives up on the gaps before `first`, where the checkpoints' unbroken run begins. No checkpoint speaks for them.
    pub fn abandon_gaps_before(&mut self, first: i64) {
        let Some(last) = first.checked_sub(1) else { return };
        let mut gaps = Vec::from_iter(self.gaps.intersection(&RangeInclusiveSet::from([i64::MIN..=last])));
        // Each cuts a range in two, and too many would push the oldest ranges out.
        if let [oldest, .., newest] = gaps.as_slice()
            && gaps.len() > MAX_RANGES / 4
        {
            gaps = vec![*oldest.start()..=*newest.end()];
        }
        for gap in gaps {
            self.gaps.remove(gap.clone());
            self.passed.remove(gap);
        }
    }

    /// Notes that the table has the rows of these events, which are in order.
    pub fn fill(&mut self, numbers: &[i64]) {
        for run in numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)) {
            if let (Some(first), Some(last)) = (run.first(), run.last()) {
                self.gaps.remove(*first..=*last);
            }
        }
    }

    /// Forgets the stretch that has gaps, if there are more than `most`. Its events would be written again.
    pub fn abridge(&mut self, most: usize) {
        if let Some(stretch) = self.unconfirmed().filter(|_| self.gaps.len() > most) {
            self.passed.remove(stretch);
            self.gaps.clear();
        }
    }

    /// From the first gap to the last.
    fn unconfirmed(&self) -> Option<RangeInclusive<i64>> {
        Some(*self.gaps.first()?.start()..=*self.gaps.last()?.end())
    }
}

/// `ranges` alone is true of every event in them, so a reader may ignore the rest.
#[derive(Deserialize, Serialize)]
struct Stored {
    ranges: Vec<Range>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unconfirmed: Option<Unconfirmed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partial: Option<Partial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    epoch: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reset_at: Option<i64>,
}

#[derive(Deserialize, Serialize)]
struct Unconfirmed {
    ranges: Vec<Range>,
    /// The gaps' first and last numbers, each less the one before, as a JSON array, deflated, in base64.
    gaps: String,
}

impl From<Position> for Stored {
    fn from(position: Position) -> Self {
        let listed = |set: &RangeInclusiveSet<i64>| {
            set.iter().map(|range| [*range.start(), *range.end()]).collect::<Vec<_>>()
        };
        let mut settled = position.passed.clone();
        let unconfirmed = position.unconfirmed().map(|stretch| {
            settled.remove(stretch.clone());
            let ranges = listed(&position.passed.intersection(&RangeInclusiveSet::from([stretch])).collect());
            Unconfirmed { ranges, gaps: pack(&listed(&position.gaps)).unwrap_or_default() }
        });
        Self {
            ranges: listed(&settled),
            unconfirmed,
            partial: position.partial,
            epoch: position.epoch,
            reset_at: position.reset_at,
        }
    }
}

impl TryFrom<Stored> for Position {
    type Error = &'static str;

    fn try_from(
        Stored { mut ranges, unconfirmed, partial, epoch, reset_at }: Stored,
    ) -> Result<Self, Self::Error> {
        let mut gaps = Vec::new();
        if let Some(unconfirmed) = unconfirmed {
            ranges.extend(unconfirmed.ranges);
            gaps = unpack(&unconfirmed.gaps).ok_or("the gaps cannot be read")?;
        }
        let set = |ranges: Vec<Range>| {
            let checked = ranges.into_iter().map(|[first, last]| (first <= last).then_some(first..=last));
            checked.collect::<Option<RangeInclusiveSet<i64>>>().ok_or("a range ends before it begins")
        };
        Ok(Self { passed: set(ranges)?, gaps: set(gaps)?, partial, epoch, reset_at })
    }
}

/// A filter can leave a gap after every other event.
fn pack(gaps: &[Range]) -> Option<String> {
    let steps = gaps
        .as_flattened()
        .iter()
        .scan(0, |before, number| Some(number.wrapping_sub(std::mem::replace(before, *number))));
    let mut packer = DeflateEncoder::new(Vec::new(), Compression::default());
    packer.write_all(&serde_json::to_vec(&Vec::from_iter(steps)).ok()?).ok()?;
    Some(BASE64_STANDARD.encode(packer.finish().ok()?))
}

fn unpack(packed: &str) -> Option<Vec<Range>> {
    let (packed, mut json) = (BASE64_STANDARD.decode(packed).ok()?, Vec::new());
    DeflateDecoder::new(packed.as_slice()).take(MAX_UNPACKED_BYTES).read_to_end(&mut json).ok()?;
    let (mut numbers, mut sum) = (serde_json::from_slice::<Vec<i64>>(&json).ok()?, 0_i64);
    for number in &mut numbers {
        sum = sum.wrapping_add(*number);
        *number = sum;
    }
    let (gaps, odd) = numbers.as_chunks();
    odd.is_empty().then(|| gaps.to_vec())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn covered(position: &Position, numbers: std::ops::Range<i64>) -> Vec<i64> {
        numbers.filter(|number| position.covers(*number)).collect()
    }

    #[test]
    fn a_gap_stays_open_until_its_event_is_written_or_confirmed() {
        let mut position = Position::default();
        position.pass(0..=5, None, None);
        position.fill(&[0, 2, 3, 5]);
        assert_eq!(covered(&position, 0..9), [0, 2, 3, 5]);
        position.pass(0..=7, Some(3), None);
        position.fill(&[7]);
        assert_eq!(covered(&position, 0..9), [0, 1, 2, 3, 5, 7]);
        position.abridge(1);
        assert_eq!(covered(&position, 0..9), [0, 1, 2, 3, 7]);
    }

    #[test]
    fn events_that_no_writer_passed_are_never_covered_and_the_oldest_ranges_are_forgotten() {
        let mut position = Position::default();
        for number in (0..100).map(|half| 2 * half) {
            position.pass(number..=number, Some(number), None);
        }
        assert_eq!(covered(&position, 0..200), Vec::from_iter((68..100).map(|half| 2 * half)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_stored_comes_back_and_its_ranges_alone_claim_no_gap(
            base in prop::sample::select(vec![0, i64::MIN, i64::MAX - 60]),
            writes in prop::collection::vec((0..=50_i64, prop::collection::btree_set(0..=10_i64, 0..8)), 0..6),
        ) {
            let mut position = Position::default();
            for (first, written) in writes {
                position.pass(base + first..=base + first + 10, None, None);
                position.fill(&Vec::from_iter(written.iter().map(|offset| base + first + offset)));
            }
            let stored = serde_json::to_value(&position).unwrap();
            prop_assert_eq!(&serde_json::from_value::<Position>(stored.clone()).unwrap(), &position);
            let ranges: Vec<Range> = serde_json::from_value(stored["ranges"].clone()).unwrap();
            prop_assert!(ranges.into_iter().flat_map(|[first, last]| first..=last).all(|number| position.covers(number)));
        }

        #[test]
        fn any_stored_numbers_are_read_or_refused(ranges: Vec<Range>, gaps: Vec<Range>) {
            let stored = serde_json::json!({ "ranges": ranges, "unconfirmed": { "ranges": [], "gaps": pack(&gaps) } });
            let is_valid = ranges.iter().chain(&gaps).all(|[first, last]| first <= last);
            prop_assert_eq!(serde_json::from_value::<Position>(stored).is_ok(), is_valid);
        }
    }
}
