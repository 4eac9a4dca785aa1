//! `file:PATH` and `-`: payloads as lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::file_names::FileNames;
use super::{
    Cause, Class, Failure, Grouping, Kind, NewOutput, Opening, Outcome, Outcomes, Output, Preview,
    Prints, Request, Stdout, own_files, write_lines,
};
use crate::config::{Group, setting};
use crate::error::Result;
use crate::event::{Event, escape};
use crate::sys::process::is_stdout_closed;
use crate::sys::signals::is_stopping;
use crate::sys::terminal;
use crate::sys::user_files::{self, ATOMIC_WRITE_BYTES, AppendLock, FileKind, check_writable};

/// The waits between tries for a FIFO's reader or for a lock.
const SHORTEST_WAIT: Duration = Duration::from_micros(100);
const LONGEST_WAIT: Duration = Duration::from_millis(20);
/// After SIGTERM, how long a batch that is partly written may still take.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// By path, so that queues share it, and so that it outlasts an output that is opened again.
static HISTORIES: Mutex<BTreeMap<PathBuf, Arc<Mutex<History>>>> = Mutex::new(BTreeMap::new());

/// What this process has written to one destination. A writer holds its mutex for a whole batch.
#[derive(Default)]
struct History {
    last_progress: Option<Instant>,
    /// A write was cut short. The next must not be joined to it.
    ends_mid_line: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub static FILE: Kind = Kind {
    name: "file",
    schemes: &["file"],
    forms: &["file:PATH"],
    reads: &[Group::Body],
    divides_by_lines: |_| true,
    takes_templates: true,
    open: Some(open),
    ..Kind::USUAL
};

pub static STDOUT: Kind = Kind {
    name: "-",
    schemes: &["-"],
    forms: &["-"],
    has_address: false,
    reads: &[Group::Body],
    divides_by_lines: |_| true,
    prints: Prints::Events,
    open: Some(open_stdout),
    ..Kind::USUAL
};

fn open(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let (path, settings) = (opening.address, opening.settings);
    let names = FileNames::of(path, settings)?;
    let path = settings.relative_to_file(&setting::TO, path.as_ref());
    if names.is_none() {
        own_files::refuse(&path, settings)?;
    }
    let history = lock(&HISTORIES).entry(path.clone()).or_default().clone();
    Ok(new_output(FileSettings {
        is_terminal: terminal::is_own(&path),
        destination: names.map_or(FileTarget::Path(path), FileTarget::Template),
        timeout: settings.timeout(),
        history,
    }))
}

fn open_stdout(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let (stdout, settings) = (opening.stdout, opening.settings);
    let history = lock(&HISTORIES).entry(PathBuf::new()).or_default().clone();
    Ok(new_output(FileSettings {
        is_terminal: lock(stdout).is_terminal(),
        destination: FileTarget::Stdout(stdout.clone()),
        timeout: settings.timeout(),
        history,
    }))
}

fn new_output(settings: FileSettings) -> NewOutput {
    let settings = Arc::new(settings);
    Box::new(move || {
        Box::new(FileOutput {
            settings: settings.clone(),
            lines: Vec::new(),
            open_stream: None,
        })
    })
}

/// Appends whole lines to a file of the user's, durably, however long that takes.
pub fn append_lines(path: &Path, lines: &[u8], mode: u32) -> io::Result<()> {
    let history = Mutex::default();
    Writer::new(lines, Duration::MAX).append(path, mode, &history)?;
    Ok(())
}

enum FileTarget {
    Path(PathBuf),
    Template(FileNames),
    Stdout(Stdout),
}

struct FileSettings {
    destination: FileTarget,
    /// A terminal would obey the control characters in a payload, so they are escaped.
    is_terminal: bool,
    timeout: Duration,
    history: Arc<Mutex<History>>,
}

struct FileOutput {
    settings: Arc<FileSettings>,
    lines: Vec<u8>,
    /// A FIFO is kept open between batches. Its reader would otherwise see the end of the file and
    /// exit, and lose a batch that was written just before it did.
    open_stream: Option<File>,
}

impl FileOutput {
    /// It has the full path, since one from `spool.toml` is relative to that file.
    fn refusal(&self) -> String {
        match &self.settings.destination {
            FileTarget::Stdout(_) => "cannot write".to_owned(),
            FileTarget::Path(path) => format!("cannot write {}", path.display()),
            FileTarget::Template(names) => {
                format!("cannot write in {}", names.fixed_folder.display())
            }
        }
    }
}

impl Output for FileOutput {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.send_transformed(batch, batch)
    }

    fn send_transformed(&mut self, batch: &[&Event], stored: &[&Event]) -> Outcomes {
        self.lines.clear();
        let mut starts = Vec::with_capacity(batch.len());
        for event in batch {
            starts.push(self.lines.len());
            if self.settings.is_terminal {
                write_escaped_line(event, &mut self.lines);
            } else {
                write_lines(&[event], &mut self.lines);
            }
        }
        let history = &self.settings.history;
        let mut writer = Writer::new(&self.lines, self.settings.timeout);
        let result = match &self.settings.destination {
            FileTarget::Stdout(stdout) => writer.print(stdout, history),
            FileTarget::Path(path) => writer
                .append(path, 0o666, history)
                .map(|stream| self.open_stream = stream),
            FileTarget::Template(names) => {
                let path = match names.path_for(stored[0]) {
                    Ok(path) => path,
                    Err(failure) => return failure.into(),
                };
                let appended = names
                    .make_folders(&path)
                    .and_then(|()| writer.append(&path, 0o666, history));
                if let Err(cause) = &appended
                    && writer.written == 0
                    && let Some(failure) = names.blame(&path, cause)
                {
                    return failure.into();
                }
                appended.map(|stream| self.open_stream = stream)
            }
        };
        match result {
            Ok(()) => Outcome::Delivered.into(),
            Err(cause) => outcomes_of_failure(&starts, writer.written, &self.refusal(), &cause),
        }
    }

    fn preview(&mut self, batch: &[&Event], stored: &[&Event]) -> Vec<Preview> {
        let append_to = |path: &Path| format!("append to {}", path.display());
        let action = match &self.settings.destination {
            FileTarget::Stdout(_) => Ok("write to stdout".to_owned()),
            FileTarget::Path(path) => Ok(append_to(path)),
            FileTarget::Template(names) => names.path_for(stored[0]).map(|path| append_to(&path)),
        };
        let mut body = Vec::new();
        write_lines(batch, &mut body);
        let request = action.map(|action| Request {
            head: vec![action],
            body,
        });
        vec![Preview::of(batch, request)]
    }

    fn grouping(&self) -> Grouping {
        match &self.settings.destination {
            FileTarget::Template(names) => Grouping::by(vec![names.template.clone()]),
            _ => Grouping::default(),
        }
    }

    /// Nothing is opened, since a FIFO's reader would take the closing for the end of its input.
    fn reach(&mut self) -> Result<(), Failure> {
        let checked = match &self.settings.destination {
            FileTarget::Stdout(_) => Ok(()),
            FileTarget::Template(names) => check_writable(&names.fixed_folder.join(".")),
            FileTarget::Path(path) if path.is_dir() => Err(ErrorKind::IsADirectory.into()),
            FileTarget::Path(path) if path.exists() => check_writable(path),
            FileTarget::Path(path) => check_writable(&path.with_file_name(".")),
        };
        checked.map_err(|cause| {
            Failure::new(Class::Unavailable, "io:write", self.refusal())
                .because([cause.to_string()])
        })
    }

    fn free_buffers(&mut self) {
        self.lines = Vec::new();
    }
}

fn write_escaped_line(event: &Event, out: &mut Vec<u8>) {
    let text = String::from_utf8_lossy(&event.payload);
    let line = escape(text.strip_suffix('\n').unwrap_or(&text));
    out.extend_from_slice(line.as_bytes());
    out.push(b'\n');
}

/// The events that were written, in whole or in part, are in doubt. The rest were not sent.
/// `starts` has the offset of each event's line.
fn outcomes_of_failure(
    starts: &[usize],
    written: usize,
    what: &str,
    cause: &io::Error,
) -> Outcomes {
    let failed = |class| {
        let failure = match cause.kind() {
            ErrorKind::TimedOut => {
                Failure::new(class, "io:timeout", what).with_cause(Cause::Timeout)
            }
            _ => Failure::new(class, "io:write", what),
        };
        Outcome::Failed(failure.because([cause.to_string()]))
    };
    let unsent = match cause.kind() {
        ErrorKind::Interrupted => Outcome::NotAttempted,
        _ => failed(Class::Unavailable),
    };
    let begun = starts.partition_point(|start| *start < written);
    if begun == 0 {
        return unsent.into();
    }
    if begun == starts.len() {
        return failed(Class::InDoubt).into();
    }
    Outcomes::Runs(vec![
        (begun, failed(Class::InDoubt)),
        (starts.len() - begun, unsent),
    ])
}

/// Writes one batch of lines.
struct Writer<'a> {
    lines: &'a [u8],
    written: usize,
    /// How long the destination may go without taking anything.
    timeout: Duration,
    began: Instant,
    stopping_since: Option<Instant>,
}

impl<'a> Writer<'a> {
    fn new(lines: &'a [u8], timeout: Duration) -> Self {
        Self {
            lines,
            written: 0,
            timeout,
            began: Instant::now(),
            stopping_since: None,
        }
    }

    fn print(&mut self, stdout: &Stdout, history: &Mutex<History>) -> io::Result<()> {
        if is_stdout_closed() {
            return Err(io::Error::other("stdout is closed"));
        }
        let mut history = lock(history);
        let stdout = lock(stdout);
        let kind = FileKind::of(&stdout)?;
        self.write(&stdout, kind, &mut history)?;
        if kind == FileKind::Regular {
            stdout.sync_data()?;
        }
        Ok(())
    }

    /// Returns the file, still open, if it is a stream.
    fn append(
        &mut self,
        path: &Path,
        mode: u32,
        history: &Mutex<History>,
    ) -> io::Result<Option<File>> {
        if is_stdout_closed() && user_files::is_alias_of_null(path) {
            return Err(io::Error::other("stdout is closed"));
        }
        let mut history = lock(history);
        // It is opened for each batch, so that it can be rotated under a running forwarder.
        let file = self.retry("the FIFO has no reader", &history, || {
            user_files::open_to_append(path, mode)
        })?;
        let kind = FileKind::of(&file)?;
        let mut append_lock = None;
        // Every process on the machine shares a device such as /dev/null, so that is not locked.
        if kind != FileKind::Device {
            let try_lock = || Ok(AppendLock::try_take(&file));
            append_lock = Some(self.retry("another process has it locked", &history, try_lock)?);
        }
        if kind == FileKind::Regular {
            let metadata = file.metadata()?;
            if metadata.len() == 0 {
                user_files::sync_name(&file, path)?;
            }
            // A crash or a full disk may have cut another process's write short.
            let last_byte = user_files::last_byte(&metadata, path);
            history.ends_mid_line = last_byte.is_some_and(|byte| byte != b'\n');
        }
        self.write(&file, kind, &mut history)?;
        drop(append_lock);
        drop(history);
        match kind {
            // The spool is about to forget these events.
            FileKind::Regular => file.sync_data().map(|()| None),
            FileKind::Stream => Ok(Some(file)),
            FileKind::Device => Ok(None),
        }
    }

    fn write(&mut self, mut file: &File, kind: FileKind, history: &mut History) -> io::Result<()> {
        let mut needs_newline = history.ends_mid_line;
        while self.written < self.lines.len() {
            let mut part = &self.lines[self.written..];
            if needs_newline {
                part = b"\n";
            }
            // Stdout is shared with other processes, so it cannot be made non-blocking.
            if kind == FileKind::Stream {
                self.wait_for_room(file, history)?;
                part = atomic_part(part);
            }
            let count = match file.write(part) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    self.check_time("it takes nothing", history)?;
                    std::thread::sleep(SHORTEST_WAIT);
                    continue;
                }
                Err(cause) => return Err(cause),
            };
            history.last_progress = Some(Instant::now());
            history.ends_mid_line = part[count - 1] != b'\n';
            if needs_newline {
                needs_newline = false;
            } else {
                self.written += count;
            }
        }
        Ok(())
    }

    fn wait_for_room(&mut self, stream: &File, history: &mut History) -> io::Result<()> {
        if user_files::wait_until_writable(stream, Duration::ZERO) {
            return Ok(());
        }
        let mut unread = user_files::unread_bytes(stream);
        loop {
            self.check_time("nothing was read from it", history)?;
            if user_files::wait_until_writable(stream, LONGEST_WAIT) {
                return Ok(());
            }
            // A reader that takes a line at a time is making progress long before there is room.
            let still_unread = user_files::unread_bytes(stream);
            if still_unread != unread {
                unread = still_unread;
                history.last_progress = Some(Instant::now());
            }
        }
    }

    /// Calls `attempt` until it gives a value. `problem` says what it means if it never does.
    fn retry<T>(
        &mut self,
        problem: &str,
        history: &History,
        mut attempt: impl FnMut() -> io::Result<Option<T>>,
    ) -> io::Result<T> {
        let mut pause = SHORTEST_WAIT;
        loop {
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            self.check_time(problem, history)?;
            std::thread::sleep(pause);
            pause = LONGEST_WAIT.min(pause * 2);
        }
    }

    /// Fails if this writer may wait no longer.
    fn check_time(&mut self, problem: &str, history: &History) -> io::Result<()> {
        if is_stopping() {
            let stopping_since = self.stopping_since.get_or_insert_with(Instant::now);
            if self.written == 0 || stopping_since.elapsed() > STOP_GRACE {
                return Err(io::Error::new(ErrorKind::Interrupted, "spool is stopping"));
            }
        }
        // Time spent behind another writer counts only if that one was stalled too.
        let since = self.began.max(history.last_progress.unwrap_or(self.began));
        if since.elapsed() > self.timeout {
            let waited = humantime::format_duration(self.timeout);
            let message = format!("{problem}, after waiting {waited}");
            return Err(io::Error::new(ErrorKind::TimedOut, message));
        }
        Ok(())
    }
}

/// As much of `lines` as a pipe takes in one piece. It ends with a whole line if one fits.
fn atomic_part(lines: &[u8]) -> &[u8] {
    let most = &lines[..lines.len().min(ATOMIC_WRITE_BYTES)];
    match memchr::memrchr(b'\n', most) {
        Some(newline) => &most[..=newline],
        None => most,
    }
}
