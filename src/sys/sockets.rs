//! Socket options that the standard library does not have.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

/// The option takes milliseconds as a signed 32-bit number.
const MAX_MILLISECONDS: u128 = 1 << 30;

/// Has the kernel close a TCP connection whose peer takes none of what is sent for this long.
pub fn set_send_deadline(socket: impl AsFd, timeout: Duration) -> io::Result<()> {
    let milliseconds = timeout.as_millis().min(MAX_MILLISECONDS) as u32;
    super::os::set_tcp_user_timeout(socket, milliseconds)
}
