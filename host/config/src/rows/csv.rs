//! CSV with a header. The separator is whichever makes the header name the wanted columns.

use std::io::BufRead;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use hubcap_json::{self as json, write};

use super::{MAX_ROW_BYTES, TOO_LONG, Visit, unreadable};

/// The later of two that fit equally well is taken.
pub const SEPARATORS: [u8; 4] = [b'|', b'\t', b';', b','];
/// How far down the header may be.
pub const MAX_TITLE_LINES: usize = 50;

pub struct Header {
    separator: u8,
    names: Vec<String>,
    /// A space follows each separator, and is no part of a cell.
    is_padded: bool,
    /// How many of the wanted columns it names, and how many in all.
    score: (usize, usize),
}

impl Header {
    /// `line` as a header, if it names any of the `wanted` columns.
    pub fn of(line: &[u8], wanted: &[&str]) -> Option<Self> {
        let header = |separator| {
            let mut cells = Cells::new(separator);
            cells.push(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
            cells.push(b"\n");
            let cells: Vec<_> = cells.iter().map(String::from_utf8_lossy).collect();
            let names: Vec<_> = cells.iter().map(|cell| cell.trim().to_owned()).collect();
            let found = wanted
                .iter()
                .filter(|column| names.iter().any(|name| json::is_same_key(name.as_bytes(), column)));
            let score = (found.count(), names.iter().filter(|name| !name.is_empty()).count());
            Self { separator, is_padded: cells.iter().any(|cell| cell.trim() != cell), names, score }
        };
        let best = SEPARATORS.map(header).into_iter().max_by_key(|header| header.score);
        best.filter(|header| header.score.0 > 0 || wanted.is_empty() && header.score.1 > 0)
    }

    fn check(&self, number: u64) -> Result<(), String> {
        let mut seen = std::collections::HashSet::new();
        match self.names.iter().find(|name| !name.is_empty() && !seen.insert(name.to_lowercase())) {
            Some(name) => Err(format!("the header in line {number} names the column {name:.100?} twice")),
            None if self.names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER)) => {
                Err(format!("line {number}: {NOT_UTF8}"))
            }
            None => Ok(()),
        }
    }

    /// Replaces `out` with a row's JSON, and says whether it is one. A blank row or a repeated header is not.
    fn write(&self, out: &mut Vec<u8>, cells: &Cells) -> Result<bool, String> {
        let (mut names, mut is_blank, mut is_header) = (self.names.iter(), true, true);
        out.clear();
        out.push(b'{');
        for cell in cells.iter() {
            let cell = str::from_utf8(cell).map_err(|_| NOT_UTF8)?;
            let (name, trimmed) = (names.next(), cell.trim());
            is_blank &= trimmed.is_empty();
            is_header &= name.map_or("", String::as_str) == trimmed.trim_start_matches('\u{feff}');
            match name {
                None if !trimmed.is_empty() => {
                    let separator = char::from(self.separator);
                    return Err(format!(
                        "it has more cells than the header; put a value that holds {separator:?} in quotes"
                    ));
                }
                Some(name) if !name.is_empty() => {
                    write::string(out, name);
                    out.push(b':');
                    write::string(out, if self.is_padded { trimmed } else { cell });
                    out.push(b',');
                }
                _ => {}
            }
        }
        write::close(out, b'}');
        Ok(!is_blank && !is_header)
    }
}

const NOT_UTF8: &str = "it is not UTF-8 text; save the file as CSV in UTF-8";

/// Visits each row as an object of strings, by the number of its first line.
pub fn read_csv(input: impl BufRead, wanted: &[&str], visit: &mut Visit<'_>) -> Result<(), String> {
    let mut lines = Lines { input, line: Vec::new(), number: 0, follows_return: false };
    let (header, mut has_line) = find_header(&mut lines, wanted)?;
    let (mut cells, mut row, mut first) = (Cells::new(header.separator), Vec::new(), None);
    while has_line {
        let number = *first.get_or_insert(lines.number);
        let is_between_rows = number == lines.number && lines.line.trim_ascii().is_empty();
        if is_between_rows || cells.push(&lines.line) {
            match header.write(&mut row, &cells) {
                Ok(false) => {}
                written => visit(number, written.map(|_| row.as_slice()))?,
            }
            cells.clear();
            first = None;
        } else if cells.text.len() > MAX_ROW_BYTES {
            return Err(format!("the row in line {number} {TOO_LONG}"));
        }
        has_line = lines.advance()?;
    }
    first.map_or(Ok(()), |number| Err(format!("a quote in the row in line {number} is never closed")))
}

/// Passes the header, and says whether `lines` holds a line after it.
fn find_header(lines: &mut Lines<impl BufRead>, wanted: &[&str]) -> Result<(Header, bool), String> {
    let (mut found, mut has_line): (Option<(Header, u64)>, _) = (None, lines.advance()?);
    if matches!(lines.line.as_slice(), [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Err("it is UTF-16; save it as UTF-8".into());
    }
    while has_line && (found.is_some() || lines.number <= MAX_TITLE_LINES as u64) {
        match (Header::of(&lines.line, wanted), &found) {
            // A title can be the name of one column.
            (Some(header), Some((title, _)))
                if title.score.1 == 1 && header.score > title.score && !wanted.is_empty() =>
            {
                found = Some((header, lines.number));
            }
            (header, None) => found = header.map(|header| (header, lines.number)),
            _ if lines.line.trim_ascii().is_empty() => {}
            _ => break,
        }
        has_line = lines.advance()?;
    }
    let (header, number) = found.ok_or_else(|| {
        format!(
            "there is no header that names {}",
            wanted.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" or ")
        )
    })?;
    header.check(number).map(|()| (header, has_line))
}

/// Lines that end in LF, CRLF or CR. Each is given with LF.
struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    follows_return: bool,
}

impl<R: BufRead> Lines<R> {
    /// Says whether there was another.
    fn advance(&mut self) -> Result<bool, String> {
        self.line.clear();
        self.number += 1;
        loop {
            let buffer = self.input.fill_buf().map_err(unreadable)?;
            let start = usize::from(std::mem::take(&mut self.follows_return) && buffer.starts_with(b"\n"));
            let rest = buffer.get(start..).unwrap_or_default();
            let end = rest.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (text, ending) = rest.split_at(end.unwrap_or(rest.len()));
            self.line.extend_from_slice(text);
            self.follows_return = ending.starts_with(b"\r");
            let (is_at_end, used) = (buffer.is_empty(), start + text.len() + usize::from(end.is_some()));
            self.input.consume(used);
            if self.line.len() > MAX_ROW_BYTES {
                return Err(format!("line {} {TOO_LONG}", self.number));
            }
            if end.is_some() || is_at_end {
                self.line.push(b'\n');
                return Ok(!is_at_end || self.line.len() > 1);
            }
        }
    }
}

/// The cells of one row.
struct Cells {
    reader: Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Cells {
    fn new(separator: u8) -> Self {
        Self { reader: ReaderBuilder::new().delimiter(separator).build(), text: Vec::new(), ends: Vec::new() }
    }

    fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
    }

    /// Takes a line, and says whether that ends the row. It does not inside quotes.
    fn push(&mut self, mut line: &[u8]) -> bool {
        let mut filled = self.text.len();
        self.text.resize(filled + line.len() + 1, 0);
        let mut is_whole = false;
        while !line.is_empty() && !is_whole {
            let (result, read, written) =
                self.reader.read_field(line, self.text.get_mut(filled..).unwrap_or_default());
            (line, filled) = (line.get(read..).unwrap_or_default(), filled + written);
            if let ReadFieldResult::Field { record_end } = result {
                self.ends.push(filled);
                is_whole = record_end;
            }
        }
        self.text.truncate(filled);
        is_whole
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.iter().scan(0, |start, end| self.text.get(std::mem::replace(start, *end)..*end))
    }
}
