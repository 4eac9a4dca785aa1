//! Running `sh -c` with given input and a time limit.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use rustix::fs::MemfdFlags;
use rustix::process::{Pid, Signal};

const MAX_STDERR_BYTES: usize = 16 << 10;
/// How long to wait for the last of stderr, which a process left in the background may keep open for ever.
const STDERR_GRACE: Duration = Duration::from_millis(50);

pub struct Finished {
    /// `None` if it ran out of time and was killed.
    pub status: Option<ExitStatus>,
    pub stderr: String,
}

pub fn command(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script);
    command
}

/// An error means that the command never started.
pub fn run(command: &mut Command, input: &[u8], timeout: Duration) -> io::Result<Finished> {
    // Not a pipe: if we were killed while filling one, the command would take half an event for a whole one.
    let mut stdin: File = rustix::fs::memfd_create("spool", MemfdFlags::CLOEXEC)?.into();
    stdin.write_all(input)?;
    stdin.rewind()?;
    // In a group of its own, Ctrl-C lets it finish, and a timeout ends all that it started.
    let mut child = command
        .stdin(stdin)
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let group = Pid::from_child(&child);
    let said: Arc<Mutex<Vec<u8>>> = Arc::default();
    let (reading, read_all) = mpsc::channel::<()>();
    if let Some(mut stderr) = child.stderr.take() {
        let said = said.clone();
        std::thread::spawn(move || {
            let mut part = [0; 4096];
            while let Ok(read @ 1..) = stderr.read(&mut part) {
                let mut said = said.lock().unwrap_or_else(PoisonError::into_inner);
                if said.len() < MAX_STDERR_BYTES {
                    said.extend_from_slice(&part[..read]);
                }
            }
            drop(reading);
        });
    }
    let (exiting, exited) = mpsc::channel::<io::Result<ExitStatus>>();
    std::thread::spawn(move || exiting.send(child.wait()));
    let status = exited.recv_timeout(timeout).ok().and_then(Result::ok);
    if status.is_none() {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
    if !status.is_some_and(|status| status.success()) {
        let _ = read_all.recv_timeout(STDERR_GRACE);
    }
    let stderr =
        String::from_utf8_lossy(&said.lock().unwrap_or_else(PoisonError::into_inner)).into_owned();
    Ok(Finished { status, stderr })
}
