//! The options of every command that lists events.

use clap::builder::NonEmptyStringValueParser;

use crate::cli::selection::SelectionArgs;

#[derive(clap::Args, Clone)]
pub struct ListArgs {
    /// Print what this jq expression gives for each record; the keys of an object are a table's columns
    #[arg(long, value_name = "JQ", group = "part", value_parser = NonEmptyStringValueParser::new())]
    pub select: Option<String>,
    /// Print CSV for a spreadsheet; with --select, the columns are the first object's keys
    #[arg(long, conflicts_with_all = ["payload", "ids_only", "count"])]
    pub csv: bool,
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
