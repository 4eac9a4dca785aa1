//! The list of subcommands.

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser};

use super::common::CommonArgs;
use super::{
    alert, backup, check, defer, dlq, dump, enqueue, find, forward, help, hold, init, logstash,
    manual, mode, pause, retry, serve, status, tail, verify,
};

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
  69  needs a person: rejecting, paused, blocked or misconfigured
  75  try later: outage, full, busy

Examples:
  spool enqueue -d '{\"order\": 7}'              store an event
  spool forward --to https://example.com/in    send what is waiting
  spool status                                 see what to run next
  spool dlq summary                            see what was refused, and why"
)]
pub struct Cli<C: clap::Subcommand = Command> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(clap::Subcommand)]
pub enum Command {
    Enqueue(enqueue::Args),
    Tail(tail::Args),
    Forward(Box<forward::Args>),
    Status(status::Args),
    #[command(subcommand)]
    Dlq(dlq::Command),
    Dump(dump::Args),
    Find(find::Args),
    Hold(hold::Args),
    Retry(retry::Args),
    Mode(mode::Args),
    #[command(subcommand)]
    Defer(defer::Command),
    Pause(pause::PauseArgs),
    Resume(pause::ResumeArgs),
    Serve(serve::Args),
    #[command(subcommand)]
    Logstash(logstash::Command),
    Check(check::Args),
    Verify(verify::VerifyArgs),
    Repair(verify::RepairArgs),
    Backup(backup::Args),
    #[command(subcommand)]
    Alert(alert::Command),
    Init(init::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

#[derive(clap::Subcommand)]
enum OnlyEnqueue {
    Enqueue(enqueue::Args),
}

pub fn parse(args: &[OsString]) -> Result<Cli, clap::Error> {
    // `enqueue` is tried alone first. Building the options of every subcommand would take a fifth
    // of the time that storing one event does.
    let Ok(cli) = Cli::<OnlyEnqueue>::try_parse_from(args) else {
        let mut command = <Cli>::command();
        let matches = command.try_get_matches_from_mut(args);
        let matches = matches.map_err(|text| help::improve(text, <Cli>::command(), args))?;
        return Cli::from_arg_matches(&matches).map_err(|mistake| mistake.format(&mut command));
    };
    let OnlyEnqueue::Enqueue(enqueue_args) = cli.command;
    Ok(Cli {
        command: Command::Enqueue(enqueue_args),
        common: cli.common,
    })
}
