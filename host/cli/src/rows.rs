//! Turns CSV or a JSON array into pieces of JSON objects, on a thread of its own.

use std::cell::RefCell;
use std::io::{self, BufReader, Read};

use hubcap_config::rows::{Layout, read_array, read_csv};
use tokio::sync::mpsc;

use crate::lines::{Piece, READ_BYTES};

/// Rows are handed on before each read, so none waits for input that is slow to come.
struct Handing<'a, R> {
    input: R,
    outlet: &'a Outlet,
}

struct Outlet {
    piece: RefCell<Piece>,
    sender: mpsc::Sender<io::Result<Piece>>,
}

pub fn parse(
    input: impl Read + Send + 'static,
    layout: Layout,
    columns: Vec<String>,
) -> mpsc::Receiver<io::Result<Piece>> {
    let (sender, pieces) = mpsc::channel(2);
    std::thread::spawn(move || {
        let outlet = Outlet { piece: RefCell::default(), sender };
        let input = BufReader::with_capacity(READ_BYTES, Handing { input, outlet: &outlet });
        let mut visit =
            |number, row: Result<&[u8], String>| outlet.take(number, row).map_err(|error| error.to_string());
        let outcome = match layout {
            Layout::Csv => read_csv(input, &Vec::from_iter(columns.iter().map(String::as_str)), &mut visit),
            _ => read_array(input, &mut visit),
        };
        if let (Ok(()), Err(problem)) = (outlet.flush(), outcome) {
            let _ = outlet.sender.blocking_send(Err(io::Error::other(problem)));
        }
    });
    pieces
}

impl Outlet {
    fn take(&self, number: u64, row: Result<&[u8], String>) -> io::Result<()> {
        // A row repeats the header's names, so a little CSV can make much JSON.
        if row.is_err() || self.piece.borrow().data.len() >= READ_BYTES {
            self.flush()?;
        }
        let piece = &mut *self.piece.borrow_mut();
        match row {
            Ok(row) => {
                piece.lines.push(piece.data.len()..piece.data.len() + row.len());
                piece.numbers.push(number);
                piece.data.extend_from_slice(row);
            }
            Err(problem) => piece.unusable = Some((number, problem)),
        }
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        let piece = self.piece.take();
        if piece.lines.is_empty() && piece.unusable.is_none() {
            return Ok(());
        }
        self.sender.blocking_send(Ok(piece)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl<R: Read> Read for Handing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.outlet.flush()?;
        self.input.read(buffer)
    }
}
