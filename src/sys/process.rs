//! Running `sh -c` with given input and a time limit, and what this process was started with.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal};

const MAX_STDERR_BYTES: usize = 16 << 10;
/// How long to wait for the end of stderr, which a process left in the background may keep open.
const STDERR_GRACE: Duration = Duration::from_millis(50);
/// How long to wait for a killed command to end.
const KILL_GRACE: Duration = Duration::from_secs(1);
/// The waits between looks at a running command. Its stderr closing ends a wait at once.
const SHORTEST_WAIT: Duration = Duration::from_micros(20);
const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// Commands that outlived SIGKILL, as one run by `sudo` can. A later [`run`] reaps them.
static UNREAPED: Mutex<Vec<Child>> = Mutex::new(Vec::new());
static IS_STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

/// Before `main`, Rust's runtime opens /dev/null in place of a closed stdout. The C library calls
/// the functions in this section earlier still.
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static BEFORE_MAIN: extern "C" fn() = note_closed_stdout;

extern "C" fn note_closed_stdout() {
    // SAFETY: F_GETFD changes nothing, and may be asked of a descriptor that is not open.
    let flags = unsafe { libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFD) };
    IS_STDOUT_CLOSED.store(flags == -1, Ordering::Relaxed);
}

/// Whether the process was started with no stdout, as by `>&-`. Writes to it then succeed, and go
/// nowhere.
pub fn is_stdout_closed() -> bool {
    IS_STDOUT_CLOSED.load(Ordering::Relaxed)
}

pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

/// A stdout for a command, to which every write fails, also by way of /dev/stdout.
pub fn unwritable_stdout() -> io::Result<File> {
    File::open("/")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    /// It ran out of time, and was killed.
    TimedOut,
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        match status.code() {
            Some(code) => Self::Exited(code),
            None => Self::Signalled(status.signal().unwrap_or_default()),
        }
    }
}

/// The signal that a shell reports by this exit code, which is 128 more than the signal's number.
pub fn signal_in_exit_code(code: i32) -> Option<i32> {
    use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
    match code - 128 {
        // These never end a process.
        SIGCHLD | SIGCONT | SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU | SIGURG | SIGWINCH => None,
        signal @ 1..=64 => Some(signal),
        _ => None,
    }
}

pub struct Finished {
    pub ending: Ending,
    pub stderr: String,
}

pub fn command(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script);
    command
}

/// Runs a command to its end, on the calling thread. An error means that it never started.
pub fn run(mut command: Command, input: &[u8], timeout: Duration) -> io::Result<Finished> {
    unreaped().retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    // Not a pipe: if this process were killed while filling one, the command would read half an
    // event and take it for a whole one.
    let mut stdin = super::os::nameless_file()?;
    stdin.write_all(input)?;
    stdin.rewind()?;
    command.stdin(stdin).stderr(Stdio::piped());
    // In a group of its own, Ctrl-C does not reach it, and a timeout can kill all that it started.
    command.process_group(0);
    let mut child = command.spawn()?;
    // This closes our copies of its stdin and stdout.
    drop(command);

    let mut stderr = Stderr {
        pipe: child.stderr.take(),
        text: Vec::new(),
    };
    let ending = match wait(&mut child, &mut stderr, timeout) {
        Some(status) => Ending::from(status),
        None => {
            let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
            if wait(&mut child, &mut stderr, KILL_GRACE).is_none() {
                unreaped().push(child);
            }
            Ending::TimedOut
        }
    };
    if ending != Ending::Exited(0) {
        stderr.read_rest();
    }
    Ok(Finished {
        ending,
        stderr: String::from_utf8_lossy(&stderr.text).into_owned(),
    })
}

/// Like [`run`] with no input, and also returns what the command printed. One that prints more than
/// a pipe holds runs out of time.
pub fn capture(mut command: Command, timeout: Duration) -> io::Result<(Finished, Vec<u8>)> {
    let (mut reader, writer) = io::pipe()?;
    command.stdout(writer);
    let finished = run(command, b"", timeout)?;
    // The pipe's end is not waited for, since a process left in the background may keep it open.
    let mut printed = vec![0; rustix::io::ioctl_fionread(&reader)? as usize];
    reader.read_exact(&mut printed)?;
    Ok((finished, printed))
}

fn unreaped() -> MutexGuard<'static, Vec<Child>> {
    UNREAPED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads stderr until the command ends. `None` if that is not seen within `timeout`.
fn wait(child: &mut Child, stderr: &mut Stderr, timeout: Duration) -> Option<ExitStatus> {
    let began = Instant::now();
    let mut pause = SHORTEST_WAIT;
    loop {
        if let Some(status) = child.try_wait().ok()? {
            return Some(status);
        }
        let left = timeout.checked_sub(began.elapsed())?;
        if stderr.pipe.is_some() {
            stderr.read_some(left.min(LONGEST_WAIT));
        } else {
            std::thread::sleep(left.min(pause));
            pause = LONGEST_WAIT.min(pause * 2);
        }
    }
}

struct Stderr {
    /// `None` once it has ended.
    pipe: Option<ChildStderr>,
    text: Vec<u8>,
}

impl Stderr {
    fn read_some(&mut self, timeout: Duration) {
        let Some(pipe) = &mut self.pipe else {
            return;
        };
        let timeout = Timespec::try_from(timeout).ok();
        let mut waiting = [PollFd::new(pipe, PollFlags::IN)];
        if rustix::event::poll(&mut waiting, timeout.as_ref()) != Ok(1) {
            return;
        }
        let mut part = [0; MAX_STDERR_BYTES];
        match pipe.read(&mut part) {
            Ok(0) | Err(_) => self.pipe = None,
            Ok(read) => {
                let room = MAX_STDERR_BYTES - self.text.len();
                self.text.extend_from_slice(&part[..read.min(room)]);
            }
        }
    }

    fn read_rest(&mut self) {
        let began = Instant::now();
        while self.pipe.is_some()
            && let Some(left) = STDERR_GRACE.checked_sub(began.elapsed())
        {
            self.read_some(left);
        }
    }
}
