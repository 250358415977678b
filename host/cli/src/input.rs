//! Reads lines in large pieces, and hands each piece on as soon as it arrives.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use hubcap_wire::table::MAX_EVENT_BYTES;
use tokio::sync::mpsc;

use crate::failure::{Failure, Outcome};

const READ_BYTES: usize = 128 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whole lines. Blank ones are left out, and still counted.
#[derive(Default)]
pub struct Piece {
    pub data: Vec<u8>,
    /// Each line without its ending.
    pub lines: Vec<Range<usize>>,
    /// The number of each line, from 1.
    pub numbers: Vec<u64>,
    /// The number of a line that was past the limit and is not in `data`. It comes before the others.
    pub too_long: Option<u64>,
}

pub const TOO_LONG: &str = "the line is longer than the limit of 20 MiB";

impl Piece {
    pub fn of_one(text: &str) -> Self {
        Self {
            data: text.into(),
            lines: std::iter::once(0..text.len()).collect(),
            numbers: vec![1],
            too_long: None,
        }
    }
}

pub type Pieces = mpsc::Receiver<io::Result<Piece>>;

/// Reads the file, or stdin for `-`, on a thread of its own.
pub fn read(path: &Path) -> Outcome<Pieces> {
    let source: Box<dyn Read + Send> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(
            std::fs::File::open(path)
                .map_err(|error| Failure::Usage(format!("{}: {error}", path.display())))?,
        ),
    };
    let (sender, pieces) = mpsc::channel(2);
    std::thread::Builder::new().spawn(move || {
        let mut splitter = Splitter::new(source, MAX_EVENT_BYTES);
        while let Some(piece) = splitter.next().transpose() {
            let has_failed = piece.is_err();
            if sender.blocking_send(piece).is_err() || has_failed {
                return;
            }
        }
    })?;
    Ok(pieces)
}

pub fn unreadable(error: &io::Error) -> Failure {
    Failure::Usage(format!("the input cannot be read: {error}"))
}

/// What to add to a summary, since a JSON document of many lines fails on each without saying why.
pub fn hint(reason: &str) -> Option<&'static str> {
    reason
        .contains("parameters are not JSON")
        .then_some("; --input takes one whole JSON object per line, as `jq -c` writes")
}

pub fn just(piece: Piece) -> Pieces {
    let (sender, pieces) = mpsc::channel(1);
    let _ = sender.try_send(Ok(piece));
    pieces
}

struct Splitter<R> {
    source: R,
    limit: usize,
    block: Vec<u8>,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    is_overlong: bool,
    lines_read: u64,
    has_ended: bool,
}

impl<R: Read> Splitter<R> {
    fn new(source: R, limit: usize) -> Self {
        let block = vec![0; READ_BYTES.min(limit)];
        Self {
            source,
            limit,
            block,
            partial: Vec::new(),
            is_overlong: false,
            lines_read: 0,
            has_ended: false,
        }
    }

    fn next(&mut self) -> io::Result<Option<Piece>> {
        while !self.has_ended {
            let count = match self.source.read(&mut self.block) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                count => count?,
            };
            self.has_ended = count == 0;
            let block = if self.has_ended { b"\n" } else { self.block.get(..count).unwrap_or_default() };
            let first_end = memchr::memchr(b'\n', block);
            // A byte-order mark and a carriage return do not count, so `cut` has the last word.
            let room = self.limit + BYTE_ORDER_MARK.len() + 1;
            if self.is_overlong || self.partial.len() + first_end.unwrap_or(block.len()) > room {
                (self.partial, self.is_overlong) = (Vec::new(), true);
            }
            let Some((first_end, last_end)) = first_end.zip(memchr::memrchr(b'\n', block)) else {
                self.partial.extend_from_slice(if self.is_overlong { &[] } else { block });
                continue;
            };
            let (whole, rest) = block.split_at(last_end + 1);
            let too_long = std::mem::take(&mut self.is_overlong).then_some(self.lines_read + 1);
            let whole = whole.get(if too_long.is_some() { first_end } else { 0 }..).unwrap_or_default();
            let data = [std::mem::replace(&mut self.partial, rest.to_vec()).as_slice(), whole].concat();
            return self.cut(data, too_long).map(Some);
        }
        Ok(None)
    }

    fn cut(&mut self, data: Vec<u8>, too_long: Option<u64>) -> io::Result<Piece> {
        let mut piece = Piece { too_long, ..Piece::default() };
        let mut start = 0;
        if self.lines_read == 0 {
            if matches!(data.as_slice(), [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..]) {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "it is UTF-16; save it as UTF-8"));
            }
            start = if data.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        }
        for end in memchr::memchr_iter(b'\n', &data) {
            let line = data.get(start..end).unwrap_or_default();
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            self.lines_read += 1;
            if line.len() > self.limit {
                piece.too_long = Some(self.lines_read);
            } else if !line.trim_ascii_start().is_empty() {
                piece.lines.push(start..start + line.len());
                piece.numbers.push(self.lines_read);
            }
            start = end + 1;
        }
        Ok(Piece { data, ..piece })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Gives at most `step` bytes per read, as a pipe may.
    struct Trickle<'a>(&'a [u8], usize);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let step = self.1.min(buffer.len());
            self.0.read(&mut buffer[..step])
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(3),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn lines_and_numbers_do_not_depend_on_how_reads_fall(text in "\u{feff}?([ab ]{0,20}\r?\n){0,8}[ab]{0,20}", step in 1..20usize) {
            const LIMIT: usize = 12;
            let mut splitter = Splitter::new(Trickle(text.as_bytes(), step), LIMIT);
            let mut found = Vec::new();
            while let Some(piece) = splitter.next().unwrap() {
                found.extend(piece.too_long.map(|number| (number, None)));
                let line = |range: &Range<usize>| Some(String::from_utf8(piece.data[range.clone()].to_vec()).unwrap());
                found.extend(piece.numbers.iter().copied().zip(piece.lines.iter().map(line)));
            }
            let clean = |line: &str| line.trim_start_matches('\u{feff}').trim_end_matches('\r').to_owned();
            let expected = (1..).zip(text.split('\n')).map(|(number, line)| (number, Some(clean(line)).filter(|line| line.len() <= LIMIT)));
            let expected: Vec<_> = expected.filter(|(_, line)| line.as_ref().is_none_or(|line| !line.trim().is_empty())).collect();
            prop_assert_eq!(found, expected);
        }
    }
}
