//! The command line. Each subcommand has a module: its arguments, a call, rendering, and the exit
//! code.

mod absent_fields;
mod alert;
mod arguments;
mod backup;
mod changing;
mod check;
mod common;
mod console;
mod context;
mod defer;
mod dlq;
mod dump;
mod edit;
mod enqueue;
mod find;
mod forward;
mod help;
mod hold;
mod import;
mod init;
mod input;
mod listing;
mod logstash;
mod manual;
mod mode;
mod pause;
mod retry;
mod selection;
mod serve;
mod setting_flags;
mod sheet;
mod status;
mod summary;
mod table;
mod tail;
mod tally;
mod value_enums;
mod verify;

use std::ffi::OsString;
use std::fs::File;
use std::io::{IsTerminal, Write};

use clap::CommandFactory;

use self::arguments::{Cli, Command};
use self::console::{Console, Exit};
use self::context::Context;
use crate::error::Result;

/// Runs one `spool` command line on the given streams, and returns its exit code.
///
/// `args` begins with the program's name.
pub fn run(args: Vec<OsString>, stdin: File, stdout: File, stderr: File) -> u8 {
    let cli = match arguments::parse(&args) {
        Ok(cli) => cli,
        Err(mistake) if mistake.use_stderr() => {
            print_parser_text(&mistake, stderr);
            return Exit::Usage.code();
        }
        Err(help) => {
            print_parser_text(&help, stdout);
            return Exit::Done.code();
        }
    };
    let checked = context::check_log_file(&cli.common);
    let log_file = cli.common.log_file.clone().filter(|_| checked.is_ok());
    let program = context::program(&cli.common);
    let console = Console::new(stdin, stdout, stderr, log_file, cli.common.style(), program);
    let context = Context::new(console, cli.common, args);
    let outcome = checked.and_then(|()| run_command(&cli.command, &context));
    context.console.end_progress();
    if let Err(error) = outcome {
        context.console.error(&error, Exit::of(&error));
    }
    context.console.finish()
}

/// Prints the help, the version or a mistake in the arguments.
fn print_parser_text(text: &clap::Error, mut stream: File) {
    let rendered = if stream.is_terminal() && !console::is_colour_refused() {
        text.render().ansi().to_string()
    } else {
        text.render().to_string()
    };
    // There is nowhere to report a failure to.
    let _ = stream.write_all(rendered.as_bytes());
}

fn run_command(command: &Command, context: &Context) -> Result<()> {
    match command {
        Command::Enqueue(args) => enqueue::run(args, context),
        Command::Tail(args) => tail::run(args, context),
        Command::Forward(args) => forward::run(args, context),
        Command::Status(args) => status::run(args, context),
        Command::Dlq(command) => dlq::run(command, context),
        Command::Dump(args) => dump::run(args, context),
        Command::Find(args) => find::run(args, context),
        Command::Hold(args) => hold::run(args, context),
        Command::Retry(args) => retry::run(args, context),
        Command::Mode(args) => mode::run(args, context),
        Command::Defer(command) => defer::run(command, context),
        Command::Pause(args) => pause::pause(args, context),
        Command::Resume(args) => pause::resume(args, context),
        Command::Check(args) => check::run(args, context),
        Command::Verify(args) => verify::verify(args, context),
        Command::Repair(args) => verify::repair(args, context),
        Command::Backup(args) => backup::run(args, context),
        Command::Alert(command) => alert::run(command, context),
        Command::Serve(args) => serve::run(args, context),
        Command::Logstash(command) => logstash::run(command, context),
        Command::Init(args) => init::run(args, context),
        Command::Completions(args) => manual::completions(args, <Cli>::command(), context),
        Command::Man(args) => manual::man(args, <Cli>::command(), context),
    }
}
