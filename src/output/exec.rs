//! `exec:COMMAND`: payloads on a command's stdin, and the outcome in its exit code.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::PoisonError;
use std::time::Duration;

use super::{Class, Failure, Outcome, Outcomes, Output, Stdout, write_lines};
use crate::config::{Secrets, Settings};
use crate::event::{Event, Format};
use crate::sys::process::{self, Finished};

pub struct Exec {
    script: String,
    queue: String,
    timeout: Duration,
    stdout: Stdout,
}

impl Exec {
    pub fn new(script: &str, settings: &Settings, stdout: &Stdout, secrets: &mut Secrets) -> Self {
        // What the command is given as `${VAR}` is as secret as it would be in a URL.
        let names = script
            .split("${")
            .skip(1)
            .filter_map(|rest| rest.split_once('}'))
            .map(|(name, _)| name);
        names
            .filter_map(|name| std::env::var(name).ok())
            .for_each(|value| secrets.add(&value));
        let queue = settings.queue.to_string();
        let timeout = settings.timeout();
        Self {
            script: script.to_owned(),
            queue,
            timeout,
            stdout: stdout.clone(),
        }
    }

    fn run(&self, batch: &[&Event]) -> io::Result<Finished> {
        let mut command = process::command(&self.script);
        command
            .env("SPOOL_EVENT_QUEUE", &self.queue)
            .env_remove("SPOOL_EVENT_ID");
        command.stdout(
            self.stdout
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .try_clone()?,
        );
        if let [event] = batch {
            command.env("SPOOL_EVENT_ID", event.meta.id.to_string());
            if event.meta.format == Format::Raw {
                return process::run(&mut command, &event.payload, self.timeout);
            }
        }
        let mut lines = Vec::new();
        write_lines(batch, &mut lines);
        process::run(&mut command, &lines, self.timeout)
    }
}

impl Output for Exec {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let Finished { status, stderr } = match self.run(batch) {
            Ok(finished) => finished,
            Err(cause) => {
                let failure = Failure::new(
                    Class::Unavailable,
                    "exit:126",
                    "the command could not be started",
                );
                return Outcomes::from(failure.because([cause.to_string()]));
            }
        };
        let failure =
            match status.map(|status| (status.code(), status.signal().unwrap_or_default())) {
                Some((Some(0), _)) => return Outcome::Delivered.into(),
                Some((Some(code), _)) => {
                    let class = match code {
                        65 => Class::Rejected,
                        75 | 126 | 127 => Class::Unavailable,
                        _ => Class::Unexplained,
                    };
                    Failure::new(
                        class,
                        format!("exit:{code}"),
                        format!("the command exited with {code}"),
                    )
                }
                Some((None, signal)) => Failure::new(
                    Class::InDoubt,
                    format!("signal:{signal}"),
                    format!("the command was ended by signal {signal}"),
                ),
                None => {
                    let waited = humantime::format_duration(self.timeout);
                    Failure::new(
                        Class::InDoubt,
                        "exit:timeout",
                        format!("the command was stopped after {waited}"),
                    )
                }
            };
        Outcomes::from(failure.because([stderr]))
    }
}

pub fn open(
    script: &str,
    settings: &Settings,
    stdout: &Stdout,
    secrets: &mut Secrets,
) -> crate::error::Result<super::NewOutput> {
    let script = script.to_owned();
    let stdout = stdout.clone();
    super::rebuilt_each_time(settings, secrets, move |settings, secrets| {
        Ok(Exec::new(&script, settings, &stdout, secrets))
    })
}
