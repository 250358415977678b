//! The records of a batch that go to one destination.

use hubcap_amqp::table::Received;
use hubcap_amqp::{Event, Events};

/// Records end to end, in the order of their events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    pub(crate) data: Vec<u8>,
    pub(crate) rows: Vec<Row>,
    /// The messages that stand in for events which a step changed.
    pub(crate) amended_data: Vec<u8>,
    /// It ends at the last record that has such a message.
    pub(crate) amended_rows: Vec<Option<Received>>,
    /// For an archive.
    pub(crate) runs: Vec<Run>,
    pub(crate) prefix_bytes: usize,
}

/// Consecutive records with one prefix. It ends where the next begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub first: usize,
    /// A minute that has this prefix, which saves rendering it again.
    pub minute: i64,
    pub prefix: String,
}

/// A record begins where the one before it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub event: u32,
    pub end: u32,
}

impl Records {
    /// A record with no bytes for each of these events.
    pub fn empty_for(events: impl Iterator<Item = u32>) -> Self {
        Self { rows: events.map(|event| Row { event, end: 0 }).collect(), ..Self::default() }
    }

    /// The records end to end.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Each record, after the index of the event that it came from.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (usize, &[u8])> + Clone {
        self.rows.iter().scan(0, |start, row| {
            let range = std::mem::replace(start, row.end as usize)..row.end as usize;
            Some((row.event as usize, self.data.get(range)?))
        })
    }

    /// For an archive: consecutive records with one prefix, after that prefix and the index of the first one's event.
    pub fn by_prefix(&self) -> impl Iterator<Item = (&str, usize, &[u8])> {
        let start = |record: usize| Some(self.rows.get(record.checked_sub(1)?)?.end as usize);
        let ends = self.runs.iter().skip(1).map(|next| next.first).chain([self.rows.len()]);
        self.runs.iter().zip(ends).filter_map(move |(run, end)| {
            let bytes = self.data.get(start(run.first).unwrap_or(0)..start(end)?)?;
            Some((run.prefix.as_str(), self.event_index(run.first)?, bytes))
        })
    }

    /// The prefix of this record, if it is for an archive.
    pub fn prefix(&self, record: usize) -> Option<&str> {
        let run = self.runs.partition_point(|run| run.first <= record).checked_sub(1)?;
        Some(&self.runs.get(run)?.prefix)
    }

    /// The index of the event behind this record.
    pub fn event_index(&self, record: usize) -> Option<usize> {
        self.rows.get(record).map(|row| row.event as usize)
    }

    /// How many records came from the event at `index`.
    pub fn count_for(&self, index: usize) -> usize {
        let before = |bound: usize| self.rows.partition_point(|row| (row.event as usize) < bound);
        before(index + 1) - before(index)
    }

    /// What stands in for the event of this record, if a step changed it.
    /// For a hub that is a whole message. For other destinations it is the metadata alone.
    pub fn amended(&self, record: usize) -> Option<Event<'_>> {
        Some(Event::new(&self.amended_data, self.amended_rows.get(record)?.as_ref()?))
    }

    /// The event of this record, as the steps left it. Metadata must be read from this, and never
    /// from `events`, which still hold whatever was masked.
    pub fn event<'a>(&'a self, record: usize, events: Events<'a>) -> Option<Event<'a>> {
        self.amended(record).or_else(|| events.get(self.event_index(record)?))
    }

    /// The memory that they take.
    #[inline]
    pub fn weight(&self) -> usize {
        let tables = size_of_val(self.rows.as_slice()) + size_of_val(self.amended_rows.as_slice());
        self.data.len()
            + self.amended_data.len()
            + tables
            + size_of_val(self.runs.as_slice())
            + self.prefix_bytes
    }

    #[inline]
    pub(crate) fn end_row(&mut self, event: usize) {
        self.rows.push(Row { event: event as u32, end: self.data.len() as u32 });
    }

    /// Takes back all that came from the event at `index`, which is the last.
    pub(crate) fn withdraw(&mut self, index: usize) {
        while self.rows.pop_if(|row| row.event as usize == index).is_some() {}
        self.data.truncate(self.rows.last().map_or(0, |row| row.end as usize));
        self.amended_rows.truncate(self.rows.len());
        self.runs.truncate(self.runs.partition_point(|run| run.first < self.rows.len()));
    }
}
