//! Writes the data files of one commit.

use arrow_array::RecordBatch;
use hubcap_host::Refusal;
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
use super::{Job, lasting};

const BATCH_ROWS: usize = 4096;
/// A column with more distinct bytes than this stops paying for a dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;

/// Durable files that no snapshot names yet.
pub(super) struct Staged {
    /// The table that they were written for.
    base: Table,
    pub files: Vec<DataFile>,
    /// The positions once they are committed.
    pub positions: Positions,
    /// For each job.
    pub refusals: Vec<Vec<Refusal>>,
    /// How many events the table had already.
    pub skipped: usize,
}

impl Staged {
    /// Writes the events of `jobs` that `table` does not have. This is long work for a processor.
    pub async fn write(table: Table, jobs: &[Job]) -> Result<Self> {
        let metadata = table.metadata();
        if table.encryption_manager().is_some() {
            return Err(lasting("Hubcap cannot write to an encrypted table"));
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
        let (mut rows, mut positions) = (Rows::new(metadata.current_schema())?, Positions::of(metadata)?);
        let (mut refusals, mut skipped) = (Vec::new(), 0);
        for (number, job) in (1..).zip(jobs) {
            refusals.push(add(job, &mut positions, &mut rows, &mut skipped));
            if rows.len() >= if number == jobs.len() { 1 } else { BATCH_ROWS } {
                for (key, batch) in by_partition(&table, rows.finish()?)? {
                    writer.write(key, batch).await?;
                }
            }
        }
        Ok(Self { files: writer.close().await?, base: table, positions, refusals, skipped })
    }

    /// Whether writing them again for `table` would give the same.
    pub fn suits(&self, table: &Table) -> bool {
        let facts = |table: &Table| {
            let table = table.metadata();
            (
                table.uuid(),
                table.current_schema_id(),
                table.default_partition_spec_id(),
                Positions::of(table).ok(),
            )
        };
        facts(&self.base) == facts(table)
    }
}

fn add<'a>(
    job: &'a Job,
    positions: &mut Positions,
    rows: &mut Rows<'a>,
    skipped: &mut usize,
) -> Vec<Refusal> {
    let (events, place) = (&job.records.events, &job.stream.place);
    let records: Vec<_> = job.records.lane.records().collect();
    let last = records.iter().filter_map(|(index, _)| Some(events.get(*index)?.sequence_number())).max();
    let stored =
        last.and_then(|last| positions.cover(place, [job.since.min(last), last])).unwrap_or_default();
    let add_event = |records: &[(usize, &'a [u8])]| {
        let index = records.first()?.0;
        let (event, records) = (events.get(index)?, records.iter().map(|(_, record)| *record));
        let outcome = if stored.iter().any(|&[first, last]| (first..=last).contains(&event.sequence_number()))
        {
            // A crash may have come between the commit that refused it and its dead letter.
            rows.check(&place.partition, event, records).inspect(|()| *skipped += 1)
        } else {
            rows.push(&place.partition, event, records)
        };
        let reason = outcome.err()?;
        Some(job.stream.refusal(index, reason))
    };
    records.chunk_by(|a, b| a.0 == b.0).filter_map(add_event).collect()
}

fn by_partition(table: &Table, batch: RecordBatch) -> Result<Vec<(PartitionKey, RecordBatch)>> {
    let (schema, spec) = (table.current_schema_ref(), table.metadata().default_partition_spec().clone());
    if spec.is_unpartitioned() {
        let nulls = Struct::from_iter(spec.fields().iter().map(|_| None));
        return Ok(vec![(PartitionKey::new((*spec).clone(), schema, nulls), batch)]);
    }
    RecordBatchPartitionSplitter::try_new_with_computed_values(schema, spec)?.split(&batch)
}
