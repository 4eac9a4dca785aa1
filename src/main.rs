//! The `spool` command.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

/// A static glibc would load the system's other name services, and they may belong to a later glibc than ours.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_built_in_name_services() {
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
        // SAFETY: both are strings that end in NUL and last for ever, and no other thread has started.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

fn main() -> io::Result<ExitCode> {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_name_services();
    let unbuffered = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    let stdin = unbuffered(&io::stdin())?;
    let stdout = unbuffered(&io::stdout())?;
    let stderr = unbuffered(&io::stderr())?;
    Ok(ExitCode::from(spool::run(
        std::env::args_os().collect(),
        stdin,
        stdout,
        stderr,
    )))
}
