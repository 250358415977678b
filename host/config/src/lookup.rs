//! A look-up table.

use std::collections::HashMap;

use hubcap_json::{self as json, Kind, Name, Parser, Span};
use indexmap::IndexSet;

use crate::rows::{self, Layout};

/// Past this many, columns are more likely data than names, and none is listed.
const MAX_LISTED_COLUMNS: usize = 1000;
/// About what a row costs beside its text.
const ROW_BYTES: usize = 64;
/// The most that one table may take, since every row repeats the names of its columns.
const MAX_BYTES: usize = 1 << 30;

/// Rows of JSON by their key.
#[derive(Default, PartialEq)]
pub struct Table {
    data: Vec<u8>,
    /// Each row's place in `data`, and in its file.
    rows: HashMap<Box<[u8]>, (Span, u64)>,
    columns: IndexSet<String>,
}

impl Table {
    /// The row with exactly this key.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<&[u8]> {
        self.rows.get(key).map(|(row, _)| row.of(&self.data))
    }

    /// The names that its rows have.
    pub fn columns(&self) -> Vec<String> {
        self.columns.iter().filter(|_| self.columns.len() <= MAX_LISTED_COLUMNS).cloned().collect()
    }

    /// Reads CSV, a JSON array or JSON Lines, and takes its size off `room`.
    pub(crate) fn parse(file: &[u8], key: &str, room: &mut usize) -> Result<Self, String> {
        let (mut table, mut parser, name) = (Self::default(), Parser::default(), Name::new(key));
        let layout = Layout::of(file, &[key], true)
            .filter(|layout| *layout != Layout::Lines || json::trim(file).starts_with(b"{"));
        let layout = layout.unwrap_or(Layout::Csv);
        let unit = if layout == Layout::Array { "element" } else { "line" };
        let mut add = |number: u64, row: Result<&[u8], String>| {
            let row = row.map_err(|problem| format!("{unit} {number}: {problem}"))?;
            let row = parser.parse(row, true).map_err(|invalid| format!("{unit} {number} is {invalid}"))?;
            let value = row
                .get_any_case(&name)
                .filter(|value| matches!(Kind::of(value), Kind::String | Kind::Number));
            let text = json::text(value.unwrap_or_default());
            let text = String::from_utf8_lossy(&text);
            if text.trim().is_empty() {
                return Err(format!("{unit} {number} has no `{key}`"));
            }
            *room = room
                .checked_sub(row.json.len() + ROW_BYTES)
                .ok_or("the tables take more memory than the policy's `buffer_mb`")?;
            if table.data.len() > MAX_BYTES {
                return Err("its rows take more than the limit of 1 GiB as JSON".into());
            }
            let place = (Span::append(&mut table.data, row.json), number);
            if let Some((_, first)) = table.rows.insert(text.trim().as_bytes().into(), place) {
                return Err(format!(
                    "the key {:.100?} is repeated, in {unit}s {first} and {number}",
                    text.trim()
                ));
            }
            for column in
                row.members().take(MAX_LISTED_COLUMNS + 1 - table.columns.len().min(MAX_LISTED_COLUMNS + 1))
            {
                let column = column.name();
                let column = String::from_utf8_lossy(&column);
                if !table.columns.contains(&*column) {
                    table.columns.insert(column.into_owned());
                }
            }
            Ok(())
        };
        match layout {
            Layout::Csv => rows::read_csv(file, &[key], &mut add)?,
            Layout::Array => rows::read_array(file, &mut add)?,
            Layout::Lines => {
                let mut lines = (1..)
                    .zip(file.split(|byte| *byte == b'\n'))
                    .filter(|(_, line)| !json::trim(line).is_empty());
                lines.try_for_each(|(number, line)| add(number, Ok(line)))?;
            }
        }
        Ok(table)
    }
}
