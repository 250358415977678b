//! The events of one partition, stored as the bytes that are delivered.

use std::collections::VecDeque;

use hubcap_amqp::write;

use crate::event::{Incoming, Stamp};
use crate::selector::Offsets;

/// Events are packed into chunks of about this size, so that delivery reads memory in order.
const CHUNK: usize = 256 * 1024;
/// The start of year 1, which Azure reports for a partition that was never written.
const NEVER: i64 = -62_135_596_800_000;

/// What `$management` reports about a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionInfo {
    /// The oldest event kept; the last one stored if none is kept; -1 if none was ever stored.
    pub begin_sequence_number: i64,
    /// The last event stored, or -1.
    pub last_sequence_number: i64,
    /// The offset of that event, or `-1`.
    pub last_offset: String,
    /// How many events are kept.
    pub events: usize,
}

#[derive(Debug)]
struct Entry {
    stamp: Stamp,
    chunk: usize,
    start: u32,
    header_length: u32,
    length: u32,
}

#[derive(Debug)]
pub(crate) struct Log {
    entries: VecDeque<Entry>,
    chunks: VecDeque<Vec<u8>>,
    dropped_chunks: usize,
    next_position: i64,
    /// The newest event, remembered even after it has expired.
    pub last: Stamp,
    /// The memory that the kept events take.
    pub bytes: usize,
    pub offsets: Offsets,
    /// That of the next event.
    pub epoch: i32,
}

impl Log {
    pub fn new(offsets: Offsets, epoch: i32) -> Self {
        Self {
            entries: VecDeque::new(),
            chunks: VecDeque::new(),
            dropped_chunks: 0,
            next_position: 0,
            last: Stamp { epoch, sequence_number: -1, position: -1, time: NEVER },
            bytes: 0,
            offsets,
            epoch,
        }
    }

    /// The sequence number of the oldest kept event, or [`Self::end`] if there is none.
    pub fn first(&self) -> i64 {
        self.end() - self.entries.len() as i64
    }

    /// The sequence number that the next event gets.
    pub fn end(&self) -> i64 {
        self.last.sequence_number + 1
    }

    pub fn info(&self) -> PartitionInfo {
        PartitionInfo {
            begin_sequence_number: self.first().min(self.last.sequence_number),
            last_sequence_number: self.last.sequence_number,
            last_offset: self.offsets.text(self.last.position),
            events: self.entries.len(),
        }
    }

    pub fn append(&mut self, event: &Incoming<'_>, now: i64) {
        // Searching by time needs times in order, even if the clock steps back.
        let time = now.max(self.last.time);
        self.last =
            Stamp { epoch: self.epoch, sequence_number: self.end(), position: self.next_position, time };
        self.next_position += self.push(event, self.last) as i64;
    }

    fn push(&mut self, event: &Incoming<'_>, stamp: Stamp) -> usize {
        if self.chunks.back().is_none_or(|chunk| chunk.len() >= CHUNK) {
            if let Some(full) = self.chunks.back_mut() {
                full.shrink_to_fit();
            }
            self.chunks.push_back(Vec::with_capacity(CHUNK + CHUNK / 16));
        }
        let chunk = self.dropped_chunks + self.chunks.len() - 1;
        let Some(out) = self.chunks.back_mut() else { return 0 };
        let start = out.len();
        event.write(out, stamp, self.offsets);
        let length = out.len() - start;
        let header_length = event.header.len() as u32;
        self.entries.push_back(Entry {
            stamp,
            chunk,
            start: start as u32,
            header_length,
            length: length as u32,
        });
        self.bytes += length + size_of::<Entry>();
        length
    }

    /// Drops the oldest events for as long as `expired` says so.
    pub fn trim_while(&mut self, expired: impl Fn(&Self) -> bool) {
        while expired(self)
            && let Some(entry) = self.entries.pop_front()
        {
            self.bytes -= entry.length as usize + size_of::<Entry>();
        }
        let unused =
            self.entries.front().map_or(self.chunks.len(), |entry| entry.chunk - self.dropped_chunks);
        self.chunks.drain(..unused);
        self.dropped_chunks += unused;
    }

    /// Discards up to `count` of the newest events, but never the oldest. Their numbers and offsets are used again.
    pub fn discard_newest(&mut self, count: usize) {
        for entry in self
            .entries
            .drain(self.entries.len().saturating_sub(count).max(1).min(self.entries.len())..)
            .rev()
        {
            self.bytes -= entry.length as usize + size_of::<Entry>();
            self.next_position = entry.stamp.position;
        }
        self.last = self.entries.back().map_or(self.last, |entry| entry.stamp);
    }

    /// The sequence number of the first kept event that is not `before` the wanted one.
    pub fn search(&self, before: impl Fn(Stamp) -> bool) -> i64 {
        self.first() + self.entries.partition_point(|entry| before(entry.stamp)) as i64
    }

    /// The kept events from `sequence_number` on, each with the length of its header section.
    pub fn read(&self, sequence_number: i64) -> impl Iterator<Item = (Stamp, usize, &[u8])> {
        let skipped = usize::try_from(sequence_number - self.first()).unwrap_or(0).min(self.entries.len());
        self.entries.range(skipped..).map_while(|entry| {
            let chunk = self.chunks.get(entry.chunk - self.dropped_chunks)?;
            let bytes = chunk.get(entry.start as usize..)?.get(..entry.length as usize)?;
            Some((entry.stamp, entry.header_length as usize, bytes))
        })
    }

    /// Spells every offset anew, so that no reader is given one that the hub would then refuse.
    pub fn respell(&mut self, offsets: Offsets) {
        let mut respelled =
            Self { last: self.last, next_position: self.next_position, ..Self::new(offsets, self.epoch) };
        for (stamp, _, bytes) in self.read(0) {
            respelled.push(&Incoming::read(bytes).unwrap_or_default(), stamp);
        }
        *self = respelled;
    }

    /// Appends the three map entries that describe the newest event, and returns that count.
    pub fn write_last_enqueued(&self, out: &mut Vec<u8>, key: fn(&mut Vec<u8>, &'static str)) -> u32 {
        key(out, "last_enqueued_sequence_number");
        write::long(out, self.last.sequence_number);
        key(out, "last_enqueued_offset");
        self.offsets.write(out, self.last.position);
        key(out, "last_enqueued_time_utc");
        write::timestamp(out, self.last.time);
        3
    }
}
