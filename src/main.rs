//! The `spool` command.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

fn main() -> io::Result<ExitCode> {
    let unbuffered = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    let (stdin, stdout, stderr) = (unbuffered(&io::stdin())?, unbuffered(&io::stdout())?, unbuffered(&io::stderr())?);
    Ok(ExitCode::from(spool::run(std::env::args_os().collect(), stdin, stdout, stderr)))
}
