//! Records as Arrow columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, RecordBatch, new_null_array};
use arrow_schema::{DataType, SchemaRef};
use hubcap_client::Event;
use iceberg::Result;
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::spec::Schema;

use super::cell::{Cell, Kind};
use super::columns::{self, EXTRA, Reader};
use super::members::{Member, scan, unquote};
use super::permanent;

/// Rows of a table's schema, on their way into a batch.
pub(super) struct Rows<'a> {
    schema: SchemaRef,
    columns: Vec<Column>,
    /// The columns that take a record's fields.
    by_name: HashMap<String, usize>,
    /// Records mostly repeat the keys of the one before, which saves looking them up.
    last_keys: Vec<(&'a str, Option<usize>)>,
    members: Vec<Member<'a>>,
    /// The row being read.
    cells: Vec<Cell<'a>>,
    extra: String,
    count: usize,
}

struct Column {
    name: String,
    kind: Kind,
    source: Origin,
    is_required: bool,
    builder: Builder,
}

#[derive(Clone, Copy)]
enum Origin {
    Field,
    Metadata(Reader),
    Extra,
}

enum Builder {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Real(Float64Builder),
    Decimal(Decimal128Builder),
    Text(StringBuilder),
    Nulls,
}

impl<'a> Rows<'a> {
    pub fn new(table: &Schema) -> Result<Self> {
        let schema = Arc::new(schema_to_arrow_schema(table)?);
        let mut columns = Vec::new();
        for (field, arrow) in table.as_struct().fields().iter().zip(schema.fields()) {
            let (name, kind, is_required) = (field.name.clone(), Kind::of(field), field.required);
            let source = match columns::reader(field) {
                Some(reader) => Origin::Metadata(reader),
                None if name != EXTRA => Origin::Field,
                None if matches!(kind, Kind::String | Kind::Json) && !is_required => Origin::Extra,
                None => return Err(permanent(format!("the column {EXTRA} must be an optional string"))),
            };
            if is_required && kind == Kind::Unsupported {
                return Err(permanent(format!(
                    "the required column {name:?} has a type that Hubcap cannot write"
                )));
            }
            columns.push(Column {
                name,
                kind,
                source,
                is_required,
                builder: Builder::new(kind, arrow.data_type()),
            });
        }
        let fields = columns.iter().enumerate().filter(|(_, column)| matches!(column.source, Origin::Field));
        Ok(Self {
            schema,
            by_name: fields.map(|(index, column)| (column.name.clone(), index)).collect(),
            cells: vec![Cell::Null; columns.len()],
            columns,
            last_keys: Vec::new(),
            members: Vec::new(),
            extra: String::new(),
            count: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Adds a row for each of an event's records, or none at all and says why.
    pub fn push(
        &mut self,
        partition: &'a str,
        records: impl Iterator<Item = (Event<'a>, &'a [u8])> + Clone,
    ) -> std::result::Result<(), String> {
        self.check(partition, records.clone())?;
        for (event, record) in records {
            self.read(partition, event, record);
            for (column, cell) in self.columns.iter_mut().zip(&self.cells) {
                match column.source {
                    Origin::Extra if !self.extra.is_empty() => {
                        column.builder.append(&Cell::Text((&self.extra).into()))
                    }
                    _ => column.builder.append(cell),
                }
            }
            self.count += 1;
        }
        Ok(())
    }

    /// Says why the table cannot take an event's records.
    pub fn check(
        &mut self,
        partition: &'a str,
        records: impl Iterator<Item = (Event<'a>, &'a [u8])>,
    ) -> std::result::Result<(), String> {
        if !self.columns.iter().any(|column| column.is_required) {
            return Ok(());
        }
        for (event, record) in records {
            self.read(partition, event, record);
            let mut row = self.columns.iter().zip(&self.cells);
            if let Some((column, _)) = row.find(|(column, cell)| column.is_required && **cell == Cell::Null) {
                return Err(format!(
                    "the record has no value that fits the required column {:?}",
                    column.name
                ));
            }
        }
        Ok(())
    }

    fn read(&mut self, partition: &'a str, event: Event<'a>, record: &'a [u8]) {
        for (column, cell) in self.columns.iter().zip(&mut self.cells) {
            *cell =
                if let Origin::Metadata(read) = column.source { read(partition, event) } else { Cell::Null };
        }
        self.extra.clear();
        if scan(record, &mut self.members).is_none() {
            return self.extra.push_str(String::from_utf8_lossy(record).trim_end());
        }
        self.last_keys.resize(self.last_keys.len().max(self.members.len()), ("", None));
        for (member, last) in self.members.iter().zip(&mut self.last_keys) {
            if last.0 != member.key {
                *last = (member.key, unquote(member.key).and_then(|name| self.by_name.get(&*name).copied()));
            }
            let place = last.1.and_then(|index| self.columns.get(index).zip(self.cells.get_mut(index)));
            if let Some((column, cell @ Cell::Null)) = place
                && let Some(value) = column.kind.fit(member.value)
            {
                *cell = value;
            } else {
                let separator = if self.extra.is_empty() { "{" } else { "," };
                self.extra.extend([separator, member.key, ":", member.value]);
            }
        }
        if !self.extra.is_empty() {
            self.extra.push('}');
        }
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let count = std::mem::take(&mut self.count);
        let columns = self.columns.iter_mut().zip(self.schema.fields());
        let arrays = columns.map(|(column, field)| column.builder.finish(field.data_type(), count));
        Ok(RecordBatch::try_new(self.schema.clone(), arrays.collect::<Result<_>>()?)?)
    }
}

impl Builder {
    fn new(kind: Kind, data_type: &DataType) -> Self {
        match kind {
            Kind::Boolean => Self::Boolean(BooleanBuilder::new()),
            Kind::Int | Kind::Long | Kind::Date | Kind::Timestamp | Kind::Timestamptz => {
                Self::Integer(Int64Builder::new())
            }
            Kind::Float | Kind::Double => Self::Real(Float64Builder::new()),
            Kind::Decimal { .. } => Self::Decimal(Decimal128Builder::new().with_data_type(data_type.clone())),
            Kind::String | Kind::Json => Self::Text(StringBuilder::new()),
            Kind::Unsupported => Self::Nulls,
        }
    }

    fn append(&mut self, cell: &Cell<'_>) {
        match (self, cell) {
            (Self::Boolean(builder), Cell::Boolean(value)) => builder.append_value(*value),
            (Self::Integer(builder), Cell::Integer(value)) => builder.append_value(*value),
            (Self::Real(builder), Cell::Real(value)) => builder.append_value(*value),
            (Self::Decimal(builder), Cell::Decimal(value)) => builder.append_value(*value),
            (Self::Text(builder), Cell::Text(value)) => builder.append_value(value),
            (Self::Boolean(builder), _) => builder.append_null(),
            (Self::Integer(builder), _) => builder.append_null(),
            (Self::Real(builder), _) => builder.append_null(),
            (Self::Decimal(builder), _) => builder.append_null(),
            (Self::Text(builder), _) => builder.append_null(),
            (Self::Nulls, _) => {}
        }
    }

    fn finish(&mut self, data_type: &DataType, count: usize) -> Result<ArrayRef> {
        Ok(match self {
            Self::Boolean(builder) => Arc::new(builder.finish()),
            Self::Integer(builder) => arrow_cast::cast(&builder.finish(), data_type)?,
            Self::Real(builder) => arrow_cast::cast(&builder.finish(), data_type)?,
            Self::Decimal(builder) => Arc::new(builder.finish()),
            Self::Text(builder) => Arc::new(builder.finish()),
            Self::Nulls => new_null_array(data_type, count),
        })
    }
}
