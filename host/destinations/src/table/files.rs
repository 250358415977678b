//! Writes the data files of one commit.

use arrow_array::RecordBatch;
use iceberg::Result;
use iceberg::arrow::RecordBatchPartitionSplitter;
use iceberg::spec::{DataFile, DataFileFormat, PartitionKey, Struct};
use iceberg::table::Table;
use iceberg::writer::base_writer::data_file_writer::DataFileWriterBuilder;
use iceberg::writer::file_writer::ParquetWriterBuilder;
use iceberg::writer::file_writer::location_generator::{DefaultFileNameGenerator, DefaultLocationGenerator};
use iceberg::writer::file_writer::rolling_writer::RollingFileWriterBuilder;
use iceberg::writer::partitioning::PartitioningWriter;
use iceberg::writer::partitioning::fanout_writer::FanoutWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use uuid::Uuid;

use super::positions::Positions;
use super::rows::Rows;
use super::{QueuedWrite, permanent};
use hubcap_error::Reason;

const BATCH_ROWS: usize = 4096;
/// A column with more distinct bytes than this stops paying for a dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;

/// The events that a table cannot take, by their indexes.
pub(super) type Refusals = Vec<(usize, Reason)>;

/// Durable files that no snapshot names yet.
pub(super) struct Staged {
    /// The table that they were written for, and its positions.
    base: (Table, Positions),
    pub files: Vec<DataFile>,
    /// The positions once they are committed.
    pub positions: Positions,
    /// For each write.
    pub refusals: Vec<Refusals>,
    /// How many events the table had already.
    pub skipped: usize,
}

impl Staged {
    /// Writes the events of `writes` that `table` does not have. This is long work for a processor.
    pub async fn write(table: Table, before: Positions, writes: &[QueuedWrite]) -> Result<Self> {
        let metadata = table.metadata();
        if table.encryption_manager().is_some() {
            return Err(permanent("Hubcap cannot write to an encrypted table"));
        }
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        let files = RollingFileWriterBuilder::new_with_default_file_size(
            ParquetWriterBuilder::new(properties.build(), metadata.current_schema().clone()),
            table.file_io().clone(),
            DefaultLocationGenerator::new(metadata)?,
            DefaultFileNameGenerator::new(Uuid::new_v4().to_string(), None, DataFileFormat::Parquet),
        );
        let mut writer = FanoutWriter::new(DataFileWriterBuilder::new(files));
        let (mut rows, mut positions) = (Rows::new(metadata.current_schema())?, before.clone());
        let (mut refusals, mut skipped) = (Vec::new(), 0);
        for (number, write) in (1..).zip(writes) {
            refusals.push(add(write, &mut positions, &mut rows, &mut skipped));
            if rows.len() >= if number == writes.len() { 1 } else { BATCH_ROWS } {
                for (key, batch) in by_partition(&table, rows.finish()?)? {
                    writer.write(key, batch).await?;
                }
            }
        }
        Ok(Self { files: writer.close().await?, base: (table, before), positions, refusals, skipped })
    }

    /// Whether writing them again for `table` would give the same.
    pub fn suits(&self, table: &Table, positions: &Positions) -> bool {
        let facts = |table: &Table| {
            let table = table.metadata();
            (table.uuid(), table.current_schema_id(), table.default_partition_spec_id())
        };
        facts(&self.base.0) == facts(table) && self.base.1 == *positions
    }
}

fn add<'a>(
    write: &'a QueuedWrite,
    positions: &mut Positions,
    rows: &mut Rows<'a>,
    skipped: &mut usize,
) -> Refusals {
    let (events, output, context) = (write.events.view(), &write.output, &write.stream.context);
    let records = output.records.iter().enumerate();
    let records: Vec<_> = records
        .filter_map(|(at, (index, record))| Some((index, output.records.event(at, events)?, record)))
        .collect();
    let mut position = positions.of(context);
    if let (Some(position), Some((_, last, _)), false) = (&mut position, records.last(), context.is_replay) {
        position.enter_epoch(events.rows);
        position.abandon_gaps_before(context.read_from.unwrap_or(write.since));
        position.pass(
            write.since.min(last.sequence_number())..=last.sequence_number(),
            write.confirmed,
            output.partial_routing.as_deref(),
        );
    }
    let (mut written, mut refusals) = (Vec::new(), Vec::new());
    for records in records.chunk_by(|a, b| a.0 == b.0) {
        let Some(&(index, event, _)) = records.first() else { continue };
        let (number, records) =
            (event.sequence_number(), records.iter().map(|(_, event, record)| (*event, *record)));
        let outcome = if !(context.is_replay || context.is_rewrite)
            && position.as_ref().is_some_and(|position| position.covers(number))
        {
            // Its dead letter may have been lost with the checkpoints.
            rows.check(&context.partition, records).inspect(|()| *skipped += 1)
        } else {
            // Until the dead letter of its other records is stored, an event must stay open to being written again.
            let is_whole = write.incomplete.binary_search(&index).is_err();
            rows.push(&context.partition, records).inspect(|()| written.extend(is_whole.then_some(number)))
        };
        refusals
            .extend(outcome.err().map(|reason| (index, Reason::private(reason, "the table cannot take it"))));
    }
    if let Some(position) = position {
        position.fill(&written);
    }
    refusals
}

fn by_partition(table: &Table, batch: RecordBatch) -> Result<Vec<(PartitionKey, RecordBatch)>> {
    let (schema, spec) = (table.current_schema_ref(), table.metadata().default_partition_spec().clone());
    if spec.is_unpartitioned() {
        let nulls = Struct::from_iter(spec.fields().iter().map(|_| None));
        return Ok(vec![(PartitionKey::new((*spec).clone(), schema, nulls), batch)]);
    }
    RecordBatchPartitionSplitter::try_new_with_computed_values(schema, spec)?.split(&batch)
}
