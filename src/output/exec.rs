//! `exec:COMMAND`: payloads on a command's stdin, and the outcome in its exit code.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::{
    Cause, Class, Failure, Kind, NewOutput, Opening, Outcome, Outcomes, Output, Preview, Prints,
    Request, Stdout, write_lines,
};
use crate::config::{Group, setting};
use crate::error::Result;
use crate::event::{Event, Format};
use crate::sys::process::{self, Ending, Finished};

/// From sysexits.h.
const DATA_ERROR: i32 = 65;
const TEMPORARY_FAILURE: i32 = 75;
/// From the shell.
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

pub static EXEC: Kind = Kind {
    name: "exec",
    schemes: &["exec"],
    forms: &["exec:COMMAND"],
    reads: &[Group::Body],
    default_batch: 1,
    // With one event to a command, the end of its input is the end of the event.
    divides_by_lines: |settings| settings.get(&setting::BATCH).is_some_and(|it| it.get() > 1),
    isolates_raw: true,
    // A command's variables are left to its shell. Pasted into it, their values would be run. It may
    // also have templates of its own, as in `docker inspect -f '{{ .Id }}'`.
    is_verbatim: true,
    prints: Prints::Anything,
    open: Some(open),
    ..Kind::USUAL
};

fn open(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let (script, settings) = (opening.address, opening.settings);
    opening.secrets.add_command(script);
    // A command that came out of a variable keeps the variable's name.
    if settings.text(&setting::TO) == Some(opening.to) {
        opening.name = name_of_command(script);
    }
    let settings = Arc::new(ExecSettings {
        script: script.to_owned(),
        queue: settings.queue.to_string(),
        timeout: settings.timeout(),
        stdout: opening.stdout.clone(),
    });
    Ok(Box::new(move || Box::new(Exec(settings.clone()))))
}

/// The program alone, since its arguments and variables may be secrets.
fn name_of_command(command: &str) -> String {
    let words = shlex::split(command).unwrap_or_default();
    match words.iter().find(|word| !word.contains('=')) {
        Some(program) if words.len() == 1 => format!("exec:{program}"),
        Some(program) => format!("exec:{program} …"),
        None => "exec:…".to_owned(),
    }
}

struct ExecSettings {
    script: String,
    queue: String,
    timeout: Duration,
    stdout: Stdout,
}

struct Exec(Arc<ExecSettings>);

impl Exec {
    fn stdout(&self) -> io::Result<File> {
        // The command must not take the /dev/null that stands in for a closed stdout as a success.
        if process::is_stdout_closed() {
            return process::unwritable_stdout();
        }
        let stdout = self.0.stdout.lock().unwrap_or_else(PoisonError::into_inner);
        stdout.try_clone()
    }

    fn run(&self, batch: &[&Event]) -> io::Result<Finished> {
        let mut command = process::command(&self.0.script);
        command.env("SPOOL_EVENT_QUEUE", &self.0.queue);
        command.env_remove("SPOOL_EVENT_ID");
        command.stdout(self.stdout()?);
        if let [event] = batch {
            command.env("SPOOL_EVENT_ID", event.meta.id.to_string());
        }
        process::run(command, &stdin_for(batch), self.0.timeout)
    }
}

fn stdin_for<'a>(batch: &[&'a Event]) -> Cow<'a, [u8]> {
    if let [event] = batch
        && event.meta.format == Format::Raw
    {
        return Cow::Borrowed(&event.payload);
    }
    let mut lines = Vec::new();
    write_lines(batch, &mut lines);
    lines.into()
}

impl Output for Exec {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let finished = match self.run(batch) {
            Ok(finished) => finished,
            Err(cause) => {
                let what = "the command could not be started";
                let failure = Failure::new(Class::Unavailable, "exit:126", what);
                return failure.because([cause.to_string()]).into();
            }
        };
        let failure = match finished.ending {
            Ending::Exited(0) => return Outcome::Delivered.into(),
            Ending::Exited(code) => exit_failure(code),
            Ending::Signalled(signal) => {
                let what = format!("the command was ended by signal {signal}");
                Failure::new(Class::InDoubt, format!("signal:{signal}"), what)
            }
            Ending::TimedOut => {
                let waited = humantime::format_duration(self.0.timeout);
                let what = format!("the command was stopped after {waited}");
                Failure::new(Class::InDoubt, "exit:timeout", what).with_cause(Cause::Timeout)
            }
        };
        failure.because([finished.stderr]).into()
    }

    fn preview(&mut self, batch: &[&Event], _stored: &[&Event]) -> Vec<Preview> {
        let request = Request {
            head: Vec::new(),
            body: stdin_for(batch).into_owned(),
        };
        vec![Preview::of(batch, Ok(request))]
    }
}

fn exit_failure(code: i32) -> Failure {
    let (class, remark) = match (code, process::signal_in_exit_code(code)) {
        (_, Some(signal)) => (
            Class::InDoubt,
            format!(", as a shell does after signal {signal}"),
        ),
        (DATA_ERROR, _) => (Class::Rejected, String::new()),
        (TEMPORARY_FAILURE | CANNOT_EXECUTE | NOT_FOUND, _) => (Class::Unavailable, String::new()),
        _ if process::is_stdout_closed() => {
            (Class::Unavailable, ", and stdout is closed".to_owned())
        }
        _ => (Class::Unexplained, String::new()),
    };
    let what = format!("the command exited with {code}{remark}");
    Failure::new(class, format!("exit:{code}"), what)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_has_only_the_program_in_it() {
        for command in ["TOKEN=t curl -u me:pw", "TOKEN='a b' curl"] {
            assert_eq!(super::name_of_command(command), "exec:curl …");
        }
    }
}
