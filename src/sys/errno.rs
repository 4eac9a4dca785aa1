//! Errors of the C library.

/// The result of a C call that returns -1 and sets `errno` when it fails.
pub fn check(status: libc::c_int) -> std::io::Result<()> {
    match status {
        -1 => Err(std::io::Error::last_os_error()),
        _ => Ok(()),
    }
}
