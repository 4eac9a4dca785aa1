//! `spool completions` and `spool man`, both made from the definitions of the options.

use std::path::PathBuf;

use super::Context;
use super::console::unless_pipe_closed;
use crate::error::{Error, Result};

/// Print a shell's completions
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool completions bash > ~/.local/share/bash-completion/completions/spool
  spool completions fish > ~/.config/fish/completions/spool.fish")]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

/// Print a manual page, or write them all to a folder
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool man | man -l -
  spool man dlq purge | man -l -
  sudo spool man --out /usr/local/share/man/man1")]
pub struct ManArgs {
    /// The command whose page to print
    command: Vec<String>,
    /// Write every page into this folder
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    out: Option<PathBuf>,
}

pub fn completions(
    args: &CompletionsArgs,
    mut spool: clap::Command,
    context: &Context,
) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut spool, "spool", &mut script);
    unless_pipe_closed(context.console.write(&script))
}

pub fn man(args: &ManArgs, spool: clap::Command, context: &Context) -> Result<()> {
    let mut spool = spool.disable_help_subcommand(true);
    if let Some(folder) = &args.out {
        let cannot_write = |cause| Error::io("write manual pages to", folder, cause);
        std::fs::create_dir_all(folder).map_err(cannot_write)?;
        return clap_mangen::generate_to(spool, folder).map_err(cannot_write);
    }
    spool.build();
    let mut command = &spool;
    for name in &args.command {
        let Some(subcommand) = command.find_subcommand(name) else {
            let words = args.command.join(" ");
            return Err(Error::usage(format!("there is no command `spool {words}`")));
        };
        command = subcommand;
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(command.clone())
        .render(&mut page)
        .map_err(|cause| Error::failed(cause.to_string()).caused_by(cause))?;
    unless_pipe_closed(context.console.write(&page))
}
