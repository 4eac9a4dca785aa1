//! `spool completions` and `spool man`, both made from the definitions of the options.

use std::path::PathBuf;

use clap::CommandFactory;

use super::listing::unless_pipe_closed;
use super::{Cli, Context};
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

pub fn completions(args: &CompletionsArgs, context: &Context) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut <Cli>::command(), "spool", &mut script);
    unless_pipe_closed(context.console.write(&script))
}

pub fn man(args: &ManArgs, context: &Context) -> Result<()> {
    let mut spool = <Cli>::command().disable_help_subcommand(true);
    if let Some(folder) = &args.out {
        let written =
            std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(spool, folder));
        return written.map_err(|cause| Error::io("write manual pages to", folder, cause));
    }
    spool.build();
    let command = (args.command.iter())
        .try_fold(&spool, |command, name| command.find_subcommand(name))
        .ok_or_else(|| {
            Error::usage(format!(
                "there is no command `spool {}`",
                args.command.join(" ")
            ))
        })?;
    let mut page = Vec::new();
    clap_mangen::Man::new(command.clone())
        .render(&mut page)
        .map_err(|why| Error::failed(why.to_string()))?;
    unless_pipe_closed(context.console.write(&page))
}
