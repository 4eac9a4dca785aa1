//! The options of every command that lists events.

use crate::cli::selection::SelectionArgs;

#[derive(clap::Args, Clone)]
pub struct ListArgs {
    /// Print only the payloads, as they were stored; with --json, text is quoted
    #[arg(long, group = "part")]
    pub payload: bool,
    /// Print only the ids
    #[arg(long = "ids", group = "part")]
    pub ids_only: bool,
    /// Print only how many there are
    #[arg(long, group = "part")]
    pub count: bool,
    #[command(flatten)]
    pub selection: SelectionArgs,
}
