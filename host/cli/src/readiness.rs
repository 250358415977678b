//! Asks whether a standard stream would block. Other processes share its flags, so it is never made non-blocking.

use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Also true at its end or after an error, which the next read or write reports.
pub fn is_ready(stream: impl AsFd, to: PollFlags) -> bool {
    poll(&mut [PollFd::new(&stream, to)], Some(&Timespec::default())) == Ok(1)
}
