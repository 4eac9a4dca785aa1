//! Asking whether a read from a pipe or a terminal would have to wait.

use std::fs::File;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

/// Whether data, or the end of the input, arrives within `wait`.
pub fn is_readable_within(pipe: &File, wait: Duration) -> bool {
    let Ok(wait) = Timespec::try_from(wait) else {
        return false;
    };
    let mut pipes = [PollFd::new(pipe, PollFlags::IN)];
    rustix::event::poll(&mut pipes, Some(&wait)).is_ok_and(|ready| ready > 0)
}
