//! The `spool` command.

// This part of `sys` belongs to the binary, because a library may not assume that it owns the
// process.
#[path = "sys/startup.rs"]
mod startup;

use std::io;
use std::process::ExitCode;

fn main() -> io::Result<ExitCode> {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    startup::use_built_in_name_services();
    let stdin = startup::unbuffered(io::stdin())?;
    let stdout = startup::unbuffered(io::stdout())?;
    let stderr = startup::unbuffered(io::stderr())?;
    let code = spool::run(std::env::args_os().collect(), stdin, stdout, stderr);
    Ok(ExitCode::from(code))
}
