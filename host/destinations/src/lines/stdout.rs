//! Standard output.

use std::io::{self, Write};

pub(super) struct Stdout;

impl super::Output for Stdout {
    fn write(&mut self, buffers: &[&[u8]]) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        buffers.iter().try_for_each(|buffer| stdout.write_all(buffer))?;
        stdout.flush()
    }
}
