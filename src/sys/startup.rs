//! What the binary does before it calls the library. `main.rs` includes this file.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

/// A standard stream as a file, without the standard library's buffer and lock.
pub fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// Stops a static glibc from loading the system's other name services, which may belong to a later
/// glibc than ours. It must be called before any other thread starts.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub fn use_built_in_name_services() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [
        (c"hosts", c"files dns"),
        (c"passwd", c"files"),
        (c"group", c"files"),
        (c"services", c"files"),
    ] {
        // SAFETY: both are static strings that end in NUL, and no other thread has started.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
