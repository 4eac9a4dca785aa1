//! The command line. Each subcommand has a file: its arguments, a call, rendering, and the exit code.

mod alert;
mod changing;
mod console;
mod defer;
mod dlq;
mod dump;
mod edit;
mod enqueue;
mod forward;
mod hold;
mod init;
mod letter;
mod listing;
mod logstash;
mod manual;
mod mode;
mod pause;
mod selection;
mod serve;
mod setting_flags;
mod status;
mod summary;
mod table;
mod value_enums;
mod verify;

use std::ffi::OsString;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;

use self::console::{Console, Exit};
use crate::config::{Config, Period, QueueName};
use crate::error::{Error, Result};
use crate::queue::{Opener, Spool};

const COMMON: &str = "Common options";

/// Store events in a directory, and forward them when the endpoint will take them
#[derive(Parser)]
#[command(
    name = "spool",
    version,
    max_term_width = 100,
    after_help = "\
Exit codes:
  0   done
  1   failed
  2   bad usage or settings
  65  done, but with dead letters, damage or unknown ids
  69  needs a person: rejecting, paused or blocked
  75  try later: outage, full, busy

Examples:
  spool enqueue -d '{\"order\": 7}'              store an event
  spool forward --to https://example.com/in    send what is waiting
  spool status                                 see what to run next
  spool dlq summary                            see what was refused, and why"
)]
struct Cli<C: clap::Subcommand = Command> {
    #[command(subcommand)]
    command: C,
    /// The spool [default: $XDG_STATE_HOME/spool, or ~/.local/state/spool]
    #[arg(long, global = true, env = "SPOOL_DIR", hide_env_values = true, help_heading = COMMON)]
    dir: Option<PathBuf>,
    /// The queue
    #[arg(long, short, global = true, env = "SPOOL_QUEUE", hide_env_values = true, value_name = "NAME", help_heading = COMMON)]
    queue: Option<QueueName>,
    /// The settings [default: DIR/spool.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE", help_heading = COMMON)]
    config: Option<PathBuf>,
    /// Print JSON, even on a terminal
    #[arg(long, global = true, conflicts_with = "table", help_heading = COMMON)]
    json: bool,
    /// Print tables, even in a pipe
    #[arg(long, global = true, help_heading = COMMON)]
    table: bool,
    /// Mention an outage, block or pause only in the run that first meets it
    #[arg(long, global = true, help_heading = COMMON)]
    quiet: bool,
    /// Append warnings and errors to this file
    #[arg(long, global = true, value_name = "FILE", help_heading = COMMON)]
    log_file: Option<PathBuf>,
    /// How long to wait for another process's lock
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", help_heading = COMMON)]
    lock_timeout: Period,
}

#[derive(clap::Subcommand)]
enum Command {
    Enqueue(enqueue::Args),
    Forward(Box<forward::Args>),
    Status(status::Args),
    #[command(subcommand)]
    Dlq(dlq::Command),
    Dump(dump::Args),
    Hold(hold::Args),
    Mode(mode::Args),
    #[command(subcommand)]
    Defer(defer::Command),
    Pause(pause::PauseArgs),
    Resume(pause::ResumeArgs),
    Serve(serve::Args),
    #[command(subcommand)]
    Logstash(logstash::Command),
    Verify(verify::VerifyArgs),
    Repair(verify::RepairArgs),
    #[command(subcommand)]
    Alert(alert::Command),
    Init(init::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

/// Building the options of every subcommand would be a fifth of the time that storing one event takes.
#[derive(clap::Subcommand)]
enum OnlyEnqueue {
    Enqueue(enqueue::Args),
}

fn parse(args: &[OsString]) -> std::result::Result<Cli, clap::Error> {
    let Ok(quick) = Cli::<OnlyEnqueue>::try_parse_from(args) else {
        return Cli::try_parse_from(args);
    };
    let Cli {
        command: OnlyEnqueue::Enqueue(args),
        dir,
        queue,
        config,
        json,
        table,
        quiet,
        log_file,
        lock_timeout,
    } = quick;
    Ok(Cli {
        command: Command::Enqueue(args),
        dir,
        queue,
        config,
        json,
        table,
        quiet,
        log_file,
        lock_timeout,
    })
}

/// What every subcommand is given.
struct Context {
    console: Arc<Console>,
    dir: Option<PathBuf>,
    queue: Option<QueueName>,
    config: Option<PathBuf>,
    quiet: bool,
    lock_timeout: Period,
}

impl Context {
    fn dir(&self) -> Result<PathBuf> {
        let variable = |name: &str| {
            std::env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        (self.dir.clone())
            .or_else(|| variable("XDG_STATE_HOME").map(|state| state.join("spool")))
            .or_else(|| variable("HOME").map(|home| home.join(".local/state/spool")))
            .ok_or_else(|| {
                Error::usage("no spool was named, and HOME is not set")
                    .hint("use --dir or SPOOL_DIR")
            })
    }

    fn opener(&self) -> Result<Opener> {
        let dir = self.dir()?;
        let config = Arc::new(Config::load(&dir, self.config.as_deref())?);
        Ok(Opener {
            dir,
            config,
            reporter: self.console.clone(),
            lock_timeout: self.lock_timeout.0,
        })
    }

    /// The queue that `-q` names, or all of them.
    fn queues_to_read(&self) -> Result<(Spool, Vec<QueueName>)> {
        let spool = self.opener()?.open()?;
        let names = spool.chosen_or_all(self.queue.as_ref())?;
        Ok((spool, names))
    }

    /// The queue that `-q` names, or the only one there is, or with `--all-queues` all of them.
    fn queues_to_change(&self, all_queues: bool) -> Result<(Spool, Vec<QueueName>)> {
        let spool = self.opener()?.open()?;
        let names = spool.chosen_or_all(self.queue.as_ref().filter(|_| !all_queues))?;
        if names.len() > 1 && !all_queues {
            let names: Vec<&str> = names.iter().map(QueueName::as_str).collect();
            return Err(Error::usage(format!(
                "this spool has several queues: {}",
                names.join(", ")
            ))
            .hint("choose one with -q NAME, or all with --all-queues"));
        }
        Ok((spool, names))
    }

    /// A command that acts on this spool and queue when it is pasted into the same shell.
    fn command_for(&self, queue: &str, rest: &str) -> String {
        let is_from_environment = self.dir == std::env::var_os("SPOOL_DIR").map(PathBuf::from);
        let option = |name: &str, path: Option<&PathBuf>| {
            path.map(|path| {
                format!(
                    " {name} {}",
                    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default()
                )
            })
        };
        let dir =
            option("--dir", self.dir.as_ref().filter(|_| !is_from_environment)).unwrap_or_default();
        format!(
            "spool{dir}{} -q {queue} {rest}",
            option("--config", self.config.as_ref()).unwrap_or_default()
        )
    }
}

/// Runs one `spool` command line on the given streams, and returns its exit code. `args` begins with the program's name.
pub fn run(args: Vec<OsString>, stdin: File, stdout: File, stderr: File) -> u8 {
    let cli = match parse(&args) {
        Ok(cli) => cli,
        Err(answer) => {
            let mut stream = if answer.use_stderr() { stderr } else { stdout };
            let has_colour = stream.is_terminal()
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            let text = if has_colour {
                answer.render().ansi().to_string()
            } else {
                answer.render().to_string()
            };
            let _ = stream.write_all(text.as_bytes());
            return if answer.use_stderr() {
                Exit::Usage
            } else {
                Exit::Done
            }
            .code();
        }
    };
    let Cli {
        command,
        dir,
        queue,
        config,
        json,
        table,
        quiet,
        log_file,
        lock_timeout,
    } = cli;
    let console = Arc::new(Console::new(
        [stdin, stdout, stderr],
        log_file,
        (json || table).then_some(json),
    ));
    let context = Context {
        console,
        dir,
        queue,
        config,
        quiet,
        lock_timeout,
    };
    let outcome = match &command {
        Command::Enqueue(args) => enqueue::run(args, &context),
        Command::Forward(args) => forward::run(args, &context),
        Command::Status(args) => status::run(args, &context),
        Command::Dlq(command) => dlq::run(command, &context),
        Command::Dump(args) => dump::run(args, &context),
        Command::Hold(args) => hold::run(args, &context),
        Command::Mode(args) => mode::run(args, &context),
        Command::Defer(command) => defer::run(command, &context),
        Command::Pause(args) => pause::pause(args, &context),
        Command::Resume(args) => pause::resume(args, &context),
        Command::Verify(args) => verify::verify(args, &context),
        Command::Repair(args) => verify::repair(args, &context),
        Command::Alert(command) => alert::run(command, &context),
        Command::Serve(args) => serve::run(args, &context),
        Command::Logstash(command) => logstash::run(command, &context),
        Command::Init(args) => init::run(args, &context),
        Command::Completions(args) => manual::completions(args, &context),
        Command::Man(args) => manual::man(args, &context),
    };
    context.console.end_progress();
    if let Err(error) = outcome {
        context.console.error(&error, Exit::of(&error));
    }
    context.console.finish()
}
