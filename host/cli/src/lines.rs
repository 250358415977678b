//! Cuts a stream into pieces of whole lines.

use std::io;
use std::ops::Range;

pub const READ_BYTES: usize = 128 << 10;
const TOO_LONG: &str = "the line is longer than the limit of 20 MiB";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whole lines. Blank ones are left out, and still counted.
#[derive(Default)]
pub struct Piece {
    pub data: Vec<u8>,
    /// Each line without its ending.
    pub lines: Vec<Range<usize>>,
    /// The number of each line, from 1.
    pub numbers: Vec<u64>,
    /// The number of a line that is not in `data`, and why. It comes before the others.
    pub unusable: Option<(u64, String)>,
}

impl Piece {
    pub fn of_one(body: impl Into<Vec<u8>>) -> Self {
        let data = body.into();
        Self { lines: std::iter::once(0..data.len()).collect(), data, numbers: vec![1], unusable: None }
    }
}

#[derive(Default)]
pub struct Splitter {
    limit: usize,
    /// The start of a line whose end has not come. Reads go straight into it.
    partial: Vec<u8>,
    is_overlong: bool,
    lines_read: u64,
    has_ended: bool,
}

impl Splitter {
    /// A line of more than `limit` bytes is reported, and not kept.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Lets `read` append what fits the buffer's spare room, and gives the lines which that completes.
    pub fn fill(
        &mut self,
        read: impl FnOnce(&mut Vec<u8>) -> io::Result<usize>,
    ) -> io::Result<Option<Piece>> {
        let known = self.partial.len();
        if self.partial.capacity() - known < READ_BYTES.min(self.limit) {
            // Never more than the limit, so that only the first line of a piece can be too long.
            self.partial.reserve_exact(READ_BYTES.max(known / 2).min(self.limit));
        }
        self.has_ended = read(&mut self.partial)? == 0;
        if self.has_ended {
            self.partial.push(b'\n');
        }
        let block = self.partial.get(known..).unwrap_or_default();
        let ends = memchr::memchr(b'\n', block).zip(memchr::memrchr(b'\n', block));
        // A byte-order mark and a carriage return do not count, so `cut` has the last word.
        let room = self.limit + BYTE_ORDER_MARK.len() + 1;
        self.is_overlong |= known + ends.map_or(block.len(), |(first, _)| first) > room;
        let Some((first_end, last_end)) = ends else {
            if self.is_overlong {
                self.partial = Vec::new();
            }
            return Ok(None);
        };
        let (whole, rest) = self.partial.split_at(known + last_end + 1);
        let (length, mut next) = (whole.len(), Vec::with_capacity(rest.len() + READ_BYTES.min(self.limit)));
        next.extend_from_slice(rest);
        let mut data = std::mem::replace(&mut self.partial, next);
        data.truncate(length);
        let too_long = std::mem::take(&mut self.is_overlong).then_some(self.lines_read + 1);
        if too_long.is_some() {
            data.drain(..known + first_end);
        }
        self.cut(data, too_long).map(Some)
    }

    fn cut(&mut self, data: Vec<u8>, too_long: Option<u64>) -> io::Result<Piece> {
        let mut piece =
            Piece { unusable: too_long.map(|number| (number, TOO_LONG.into())), ..Piece::default() };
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
                piece.unusable = Some((self.lines_read, TOO_LONG.into()));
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

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(3),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn lines_and_numbers_do_not_depend_on_how_reads_fall(text in "\u{feff}?([ab ]{0,20}\r?\n){0,8}[ab]{0,20}", step in 1..20usize) {
            const LIMIT: usize = 12;
            let (mut splitter, mut unread, mut found) = (Splitter::new(LIMIT), text.as_bytes(), Vec::new());
            while !splitter.has_ended() {
                let read = |buffer: &mut Vec<u8>| {
                    let count = step.min(buffer.capacity() - buffer.len()).min(unread.len());
                    buffer.extend_from_slice(unread.split_off(..count).unwrap());
                    Ok(count)
                };
                let Some(piece) = splitter.fill(read).unwrap() else { continue };
                found.extend(piece.unusable.as_ref().map(|&(number, _)| (number, None)));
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
