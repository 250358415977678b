//! Reads rows from CSV and from JSON arrays, as people save them, and gives each as a JSON object.

mod array;
mod csv;

pub use array::read_array;
pub use csv::read_csv;
use hubcap_json as json;

/// The longest row.
const MAX_ROW_BYTES: usize = 20 << 20;
const TOO_LONG: &str = "is longer than the limit of 20 MiB";

/// Takes a row's number from 1, and its JSON or what is wrong with it. An error ends the reading.
pub type Visit<'a> = dyn FnMut(u64, Result<&[u8], String>) -> Result<(), String> + 'a;

/// How a file holds its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// JSON Lines.
    Lines,
    /// One JSON array.
    Array,
    /// A header and rows of cells.
    Csv,
}

impl Layout {
    /// The layout of a file that begins with `head`, or `None` if it takes more to tell.
    /// A header is a line that names one of the `wanted` columns.
    pub fn of(head: &[u8], wanted: &[&str], is_all: bool) -> Option<Self> {
        if let [b'[', rest @ ..] = json::trim(head) {
            match rest.trim_ascii_start() {
                [b'{' | b']', ..] => return Some(Self::Array),
                [] if !is_all => return None,
                _ => {}
            }
        }
        let mut has_cells = false;
        for line in head.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')).take(2 * csv::MAX_TITLE_LINES)
        {
            if json::trim(line).starts_with(b"{") {
                return Some(Self::Lines);
            }
            if (is_all || line.ends_with(b"\n") || line.ends_with(b"\r"))
                && csv::Header::of(line, wanted).is_some()
            {
                return Some(Self::Csv);
            }
            has_cells |= !line.starts_with(b"[") && line.iter().any(|byte| csv::SEPARATORS.contains(byte));
        }
        is_all.then_some(if has_cells { Self::Csv } else { Self::Lines })
    }
}

fn unreadable(error: std::io::Error) -> String {
    error.to_string()
}
