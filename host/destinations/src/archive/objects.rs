//! One partition's unfinished objects, and the little of each that is in memory.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use hubcap_error::Error;
use hubcap_processor::{Delivery, Stream};
use hubcap_records::write_segment;
use uuid::Uuid;

use super::{Failure, Part, Shared};
use crate::retry::Attempts;

/// Lines are compressed once there are this many bytes, unless memory is short before.
const MEMBER_BYTES: usize = 256 << 10;
/// Likewise for storing what is compressed.
const PART_BYTES: usize = 2 << 20;
/// A blob may have 50,000 blocks.
const MAX_PARTS: u32 = 49_000;
/// For all partitions together.
const MAX_OPEN_OBJECTS: usize = 32_768;
/// How many of one partition's objects are stored at once.
const PARALLEL_OBJECTS: usize = 16;

pub(super) struct OpenObjects<'a> {
    shared: &'a Shared,
    stream: &'a Stream,
    by_prefix: HashMap<String, Object>,
    /// Its part of `Shared::buffered`.
    buffered: usize,
    /// The size of the largest object, and how much the last delivery added to that.
    largest: (u64, u64),
    has_failed: AtomicBool,
}

#[derive(Default)]
struct Object {
    path: String,
    lines: Vec<u8>,
    compressed: Vec<u8>,
    parts: u32,
    stored_bytes: u64,
}

impl Object {
    fn buffered(&self) -> usize {
        self.lines.capacity() + self.compressed.capacity()
    }
}

impl<'a> OpenObjects<'a> {
    pub fn new(shared: &'a Shared, stream: &'a Stream) -> Self {
        shared.writing.fetch_add(1, Relaxed);
        Self {
            shared,
            stream,
            by_prefix: HashMap::new(),
            buffered: 0,
            largest: (0, 0),
            has_failed: false.into(),
        }
    }

    /// Takes the records, and returns once this partition is within its share of the memory again.
    pub async fn write(&mut self, delivery: &Delivery) -> Result<(), Error> {
        for (prefix, event, lines) in delivery.output.records.by_prefix() {
            if let Some(object) = self.by_prefix.get_mut(prefix) {
                object.lines.extend_from_slice(lines);
            } else {
                let path =
                    self.path(prefix, delivery.events.get(event).map_or(0, |first| first.sequence_number()));
                self.by_prefix
                    .insert(prefix.to_owned(), Object { path, lines: lines.to_vec(), ..Object::default() });
            }
        }
        self.compress(MEMBER_BYTES).await?;
        self.store(PART_BYTES, false).await?;
        if self.is_over_its_share() {
            self.compress(1).await?;
        }
        // Those above the average first, so that parts stay as large as they can.
        while self.is_over_its_share() {
            let sizes =
                self.by_prefix.values().map(|object| object.compressed.len()).filter(|size| *size > 0);
            let Some(average) = sizes.clone().sum::<usize>().checked_div(sizes.count()) else { break };
            self.store(average, false).await?;
        }
        let sizes =
            self.by_prefix.values().map(|object| object.stored_bytes + object.compressed.len() as u64);
        let largest = sizes.max().unwrap_or(0);
        self.largest = (largest, largest - self.largest.0);
        Ok(())
    }

    /// After a failed attempt it is also true, since health recovers only with a commit.
    pub fn should_finish(&self) -> bool {
        let (size, growth) = self.largest;
        size + growth >= self.shared.object_bytes
            || self.by_prefix.len() > self.share_of(MAX_OPEN_OBJECTS)
            || self.by_prefix.values().any(|object| object.parts >= MAX_PARTS)
            || self.has_failed.load(Relaxed)
    }

    /// Makes every object appear, whole and durable.
    pub async fn finish(mut self) -> Result<(), Error> {
        self.compress(1).await?;
        self.store(0, true).await?;
        self.by_prefix.clear();
        Ok(())
    }

    fn path(&self, prefix: &str, first: i64) -> String {
        let (context, mut path) = (&self.stream.context, prefix.to_owned());
        path.extend((!prefix.is_empty()).then_some('/'));
        write_segment(&mut path, format!("{}-{:0>4}", context.scope.hub, context.partition).as_bytes());
        format!("{path}-{first:019}-{}.{}", Uuid::new_v4().simple(), self.shared.compressors.extension())
    }

    fn share_of(&self, whole: usize) -> usize {
        whole / self.shared.writing.load(Relaxed).max(1)
    }

    /// Quiet partitions keep what they took while few were writing, so the total counts too.
    fn is_over_its_share(&mut self) -> bool {
        let buffered = self.by_prefix.values().map(Object::buffered).sum();
        self.shared.buffered.fetch_add(buffered, Relaxed);
        self.shared.buffered.fetch_sub(std::mem::replace(&mut self.buffered, buffered), Relaxed);
        buffered > self.share_of(self.shared.buffer_bytes)
            || self.shared.buffered.load(Relaxed) > self.shared.buffer_bytes
    }

    /// Compresses the lines of each object that has `least` bytes of them.
    async fn compress(&mut self, least: usize) -> Result<(), Error> {
        let mut chosen =
            Vec::from_iter(self.by_prefix.values_mut().filter(|object| object.lines.len() >= least));
        let lines = Vec::from_iter(chosen.iter_mut().map(|object| std::mem::take(&mut object.lines)));
        let members = self.shared.compressors.compress(lines).await.map_err(Error::retry)?;
        for (object, member) in chosen.into_iter().zip(members) {
            object.compressed.extend_from_slice(&member);
        }
        Ok(())
    }

    /// Stores a part of each object that has `least` compressed bytes.
    async fn store(&mut self, least: usize, is_last: bool) -> Result<(), Error> {
        let Self { shared, stream, by_prefix, has_failed, .. } = self;
        let mut chosen =
            Vec::from_iter(by_prefix.values_mut().filter(|object| object.compressed.len() >= least));
        for group in chosen.chunks_mut(PARALLEL_OBJECTS) {
            try_join_all(group.iter_mut().map(|object| store(shared, stream, object, is_last, has_failed)))
                .await?;
        }
        Ok(())
    }
}

/// Tries until the part is stored, or the object is lost.
async fn store(
    shared: &Shared,
    stream: &Stream,
    object: &mut Object,
    is_last: bool,
    has_failed: &AtomicBool,
) -> Result<(), Error> {
    let bytes = std::mem::take(&mut object.compressed).into();
    let part =
        Part { path: object.path.clone(), number: object.parts, offset: object.stored_bytes, bytes, is_last };
    object.parts += 1;
    object.stored_bytes += part.bytes.len() as u64;
    let mut attempts = Attempts::new(stream);
    loop {
        let permit = shared.transfers.acquire().await;
        match shared.storage.store(&part).await {
            Ok(()) => return Ok(()),
            Err(Failure::Lost(error)) => {
                return Err(error.context("an unfinished object was lost, so its events are read again"));
            }
            Err(Failure::Attempt(error)) => {
                drop(permit);
                has_failed.store(true, Relaxed);
                attempts.failed(&error, Duration::ZERO).await;
            }
        }
    }
}

impl Drop for OpenObjects<'_> {
    fn drop(&mut self) {
        self.shared.writing.fetch_sub(1, Relaxed);
        self.shared.buffered.fetch_sub(self.buffered, Relaxed);
        let begun = self.by_prefix.drain().filter(|(_, object)| object.parts > 0);
        self.shared.storage.discard(begun.map(|(_, object)| object.path).collect());
    }
}
