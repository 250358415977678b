//! Reads a file or stdin in large pieces, and hands each piece on as soon as it arrives.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use hubcap_amqp::table::MAX_EVENT_BYTES;
use hubcap_config::rows::Layout;
use rustix::buffer::spare_capacity;
use rustix::event::PollFlags;
use rustix::io::retry_on_intr;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use crate::failure::{Failure, Outcome};
use crate::lines::{Piece, Splitter};
use crate::readiness::is_ready;

/// How much of an input may be read to tell its layout.
const HEAD_BYTES: usize = 64 << 10;

pub enum Pieces {
    Given(Option<Piece>),
    Read(Reader),
    /// From a thread that parses rows.
    Parsed(mpsc::Receiver<io::Result<Piece>>),
}

/// It reads on the caller's thread, so the bytes stay in one core's cache.
pub struct Reader {
    source: OwnedFd,
    /// What was read before, to tell the layout.
    head: Vec<u8>,
    splitter: Splitter,
    /// Lines are sent as they are, so nothing else would notice that binary input was cut apart.
    must_be_text: bool,
    /// Only wakes us, and never reads. It is made at the first wait, since a regular file cannot be watched.
    watcher: Option<pipe::Receiver>,
}

impl Pieces {
    /// Cancelling this loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<Piece>> {
        match self {
            Self::Given(piece) => Ok(piece.take()),
            Self::Read(reader) => reader.next().await,
            Self::Parsed(pieces) => pieces.recv().await.transpose(),
        }
    }
}

impl Reader {
    async fn next(&mut self) -> io::Result<Option<Piece>> {
        while !self.splitter.has_ended() {
            let head = std::mem::take(&mut self.head);
            if head.is_empty() {
                self.until_readable().await?;
            }
            let read = |buffer: &mut Vec<u8>| {
                if !head.is_empty() {
                    return buffer.write(&head);
                }
                Ok(retry_on_intr(|| rustix::io::read(&self.source, spare_capacity(buffer)))?)
            };
            match self.splitter.fill(read) {
                Ok(None) => {}
                Ok(Some(piece)) if self.must_be_text && !is_text(&piece.data) => {
                    return Err(not_text("it is not text"));
                }
                Err(error) if self.must_be_text && error.kind() == io::ErrorKind::InvalidData => {
                    return Err(not_text(error));
                }
                piece => return piece,
            }
        }
        Ok(None)
    }

    async fn until_readable(&mut self) -> io::Result<()> {
        // A source that is always ready must not keep signals and the connection waiting.
        tokio::task::consume_budget().await;
        while !is_ready(&self.source, PollFlags::IN) {
            let watcher = match &mut self.watcher {
                Some(watcher) => watcher,
                unset => unset.insert(pipe::Receiver::from_owned_fd_unchecked(self.source.try_clone()?)?),
            };
            if watcher.ready(Interest::READABLE).await?.is_read_closed() {
                // It would say so for ever, though a named pipe can get a new writer.
                self.watcher = None;
            } else {
                // Clears its readiness, so that the next wait is for new input.
                let _ = watcher.try_io(|| io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()));
            }
        }
        Ok(())
    }
}

/// Whether `bytes` have no control character that text never has. Text in an older encoding than UTF-8 passes.
fn is_text(bytes: &[u8]) -> bool {
    // Those are 0x00 to 0x06 and 0x0e to 0x1a. A fold of minima is vectorised.
    let lowest =
        |(plain, shifted): (u8, u8), byte: &u8| (plain.min(*byte), shifted.min(byte.wrapping_sub(0x0e)));
    let (plain, shifted) = bytes.iter().fold((u8::MAX, u8::MAX), lowest);
    plain >= 0x07 && shifted >= 0x0d
}

fn not_text(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!(
        "{cause}. Only text is cut into lines; to send a whole file as one event, use --file"
    ))
}

/// Opens the file, or stdin for `-`.
fn open(path: &Path) -> Outcome<OwnedFd> {
    match path.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned().map_err(|error| unreadable(&error)),
        _ => Ok(File::open(path)
            .map_err(|error| Failure::Usage(format!("{}: {error}", path.display())))?
            .into()),
    }
}

fn lines_of(source: OwnedFd, head: Vec<u8>, must_be_text: bool) -> Pieces {
    Pieces::Read(Reader {
        source,
        head,
        splitter: Splitter::new(MAX_EVENT_BYTES),
        must_be_text,
        watcher: None,
    })
}

/// The lines of a file, or of stdin for `-`.
pub fn read(path: &Path) -> Outcome<Pieces> {
    Ok(lines_of(open(path)?, Vec::new(), false))
}

/// Like [`read`], and stops at input that is not text.
pub fn read_text(path: &Path) -> Outcome<Pieces> {
    Ok(lines_of(open(path)?, Vec::new(), true))
}

/// The rows of a file as JSON objects, and the layout that it has. A CSV header names some of the `columns`.
pub fn read_rows(path: &Path, columns: Vec<String>) -> Outcome<(Layout, Pieces)> {
    let (file, mut head) = (File::from(open(path)?), Vec::new());
    let (wanted, mut buffer) = (Vec::from_iter(columns.iter().map(String::as_str)), vec![0; HEAD_BYTES]);
    let mut layout = path
        .extension()
        .filter(|ending| ending.eq_ignore_ascii_case("csv") || ending.eq_ignore_ascii_case("tsv"))
        .map(|_| Layout::Csv);
    while layout.is_none() {
        let count = retry_on_intr(|| rustix::io::read(&file, &mut buffer))
            .map_err(|error| unreadable(&error.into()))?;
        head.extend(buffer.iter().take(count));
        layout = Layout::of(&head, &wanted, count == 0 || head.len() >= HEAD_BYTES);
    }
    Ok(match layout {
        Some(layout @ (Layout::Csv | Layout::Array)) => {
            (layout, Pieces::Parsed(crate::rows::parse(io::Cursor::new(head).chain(file), layout, columns)))
        }
        _ => (Layout::Lines, lines_of(file.into(), head, false)),
    })
}

/// All of a file as one piece.
pub fn read_whole(path: &Path) -> Outcome<Pieces> {
    let mut body = Vec::new();
    File::from(open(path)?)
        .take(MAX_EVENT_BYTES as u64 + 1)
        .read_to_end(&mut body)
        .map_err(|error| unreadable(&error))?;
    if body.len() > MAX_EVENT_BYTES {
        return Err(Failure::Usage(format!(
            "{} is larger than the limit of 20 MiB for an event",
            path.display()
        )));
    }
    Ok(just(Piece::of_one(body)))
}

pub fn just(piece: Piece) -> Pieces {
    Pieces::Given(Some(piece))
}

pub fn unreadable(error: &io::Error) -> Failure {
    Failure::Usage(format!("the input cannot be read: {error}"))
}

/// What to add to a summary, since a JSON document of many lines fails on each without saying why.
pub fn hint(first: &Piece) -> &'static str {
    let mut sample = first.lines.iter().take(16).filter_map(|line| first.data.get(line.clone()));
    match sample.all(|line| serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok()) {
        true => "",
        false => {
            "; --input takes CSV with a header, a JSON array, or one whole JSON object per line, as `jq -c` writes"
        }
    }
}
