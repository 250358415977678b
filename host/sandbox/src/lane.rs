//! The records of a batch that go to one destination.

use hubcap_bindings::types;
use hubcap_wire::table::{Received, Record, body};

use crate::{Event, EventBatch, Fault};

/// The records that go to one destination.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lane {
    /// The destination's name.
    pub target: String,
    data: Vec<u8>,
    table: Vec<u32>,
    is_raw: bool,
    pub(crate) partial_routing: Option<String>,
    /// The messages that stand in for events which a step changed.
    amended_data: Vec<u8>,
    /// For each record, or for none.
    amended_rows: Vec<Option<Received>>,
}

impl Lane {
    /// The records end to end.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.rows().len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Whether its destination is in `raw_to`, so that nothing in its records is masked.
    pub fn is_raw(&self) -> bool {
        self.is_raw
    }

    /// Set if routes may send other records of the same events elsewhere. It stands for the settings and connector
    /// that chose these, so the same events give the same records while it stays the same.
    pub fn partial_routing(&self) -> Option<&str> {
        self.partial_routing.as_deref()
    }

    /// Each record, after the index of the event that it came from.
    pub fn records(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.rows().iter().scan(0, |start, row| {
            let range = std::mem::replace(start, row.end as usize)..row.end as usize;
            Some((row.event as usize, self.data.get(range)?))
        })
    }

    /// What stands in for the event of the record at this place, if a step changed it.
    /// For a hub that is a whole message. For other destinations it is the metadata alone.
    pub fn amended(&self, record: usize) -> Option<Event<'_>> {
        Some(Event::new(&self.amended_data, self.amended_rows.get(record)?.as_ref()?))
    }

    /// The event of the record at this place, as the steps left it. Metadata must be read from this, and never
    /// from `events`, which still hold whatever was masked.
    pub fn event<'a>(&'a self, record: usize, events: &'a EventBatch) -> Option<Event<'a>> {
        self.amended(record).or_else(|| events.get(self.rows().get(record)?.event as usize))
    }

    pub(crate) fn weight(&self) -> usize {
        let tables = size_of_val(self.table.as_slice()) + size_of_val(self.amended_rows.as_slice());
        self.data.len() + self.amended_data.len() + tables
    }

    /// A lane for `raw_to`, with the record that `write` appends for each event.
    pub(crate) fn raw<'a>(
        target: &str,
        events: impl Iterator<Item = (usize, Event<'a>)>,
        mut write: impl FnMut(&mut Vec<u8>, Event<'a>),
    ) -> Self {
        let mut lane = Self { target: target.to_owned(), is_raw: true, ..Self::default() };
        for (index, event) in events {
            write(&mut lane.data, event);
            lane.table.extend([index as u32, lane.data.len() as u32]);
        }
        lane
    }

    /// Checks a guest's ranges. `renumber` checks each record's event, and gives its index in the whole batch.
    pub(crate) fn checked(
        types::Lane { target, data, mut table }: types::Lane,
        renumber: &mut impl FnMut(u32) -> Result<u32, Fault>,
    ) -> Result<Self, Fault> {
        let bad_range =
            || Fault::contract("the ranges of its records are out of order or do not match their buffer");
        let mut before = Record::default();
        for row in bytemuck::try_cast_slice_mut::<_, Record>(&mut table).map_err(|_| bad_range())? {
            if row.event < before.event || row.end < before.end {
                return Err(bad_range());
            }
            before = *row;
            row.event = renumber(row.event)?;
        }
        if before.end as usize != data.len() {
            return Err(bad_range());
        }
        Ok(Self { target, data, table, ..Self::default() })
    }

    /// Takes a guest's lane of amended events. `events` are those that the guest was given.
    pub(crate) fn amend(&mut self, amendment: types::Lane, events: &EventBatch) -> Result<(), Fault> {
        let amendment = Self::checked(amendment, &mut Ok)?;
        if amendment.len() != self.len() {
            return Err(Fault::contract("its amended events do not match its records"));
        }
        let (mut rows, mut start) = (Vec::with_capacity(self.len()), 0);
        for (index, message) in amendment.records() {
            let end = start + message.len();
            let mut row = None;
            if !message.is_empty() {
                let amended = row.insert(Received::index(amendment.data.split_at(end).0, start));
                let original = events.get(index).filter(|_| amended.body_kind != body::MALFORMED);
                let original = original.ok_or_else(|| Fault::contract("an amended event is not valid"))?;
                amended.set_sequence_number(original.sequence_number());
            }
            rows.push(row);
            start = end;
        }
        self.amended_rows = rows;
        self.amended_data = amendment.data;
        Ok(())
    }

    fn rows(&self) -> &[Record] {
        bytemuck::try_cast_slice(&self.table).unwrap_or_default()
    }
}
