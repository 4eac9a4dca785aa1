//! `-h`: what a command is for, its usual options and some examples, on a screen of 80 by 24.

use clap::{Arg, Command};

use super::groups;
use crate::cli::table::Screen;

const WIDTH: usize = 80;
/// One row is left for the next prompt.
const HEIGHT: usize = 23;
/// A command with no more arguments than this shows them all.
const FEW: usize = 6;
/// The options that a command with more shows.
const USUAL: [&str; 29] = [
    "all",
    "all-queues",
    "archive",
    "body",
    "by",
    "cause",
    "count",
    "csv",
    "data",
    "dry-run",
    "follow",
    "format",
    "from",
    "header",
    "jq",
    "keep-header",
    "listen",
    "multiline",
    "open",
    "select",
    "since",
    "source",
    "tls-cert",
    "tls-key",
    "to",
    "to-queue",
    "token-file",
    "verbose",
    "where",
];
/// The common options that the page of `spool` itself shows.
const USUAL_COMMON: [&str; 3] = ["dir", "queue", "json"];

pub fn with_pages(spool: Command) -> Command {
    // Only a command that has been built knows its usage.
    let mut built = spool.clone();
    built.build();
    let page = page(&built, &overview(&built));
    with_inner_pages(spool, &built).override_help(page)
}

fn with_inner_pages(command: Command, built: &Command) -> Command {
    command.mut_subcommands(|inner| {
        let Some(built) = built.find_subcommand(inner.get_name()) else {
            return inner;
        };
        let body = if built.has_subcommands() {
            let listed = built.get_subcommands().filter(|it| it.get_name() != "help");
            section("Commands", listed.map(command_entry))
        } else {
            section(
                "Options",
                usual_arguments(built).into_iter().map(argument_entry),
            )
        };
        with_inner_pages(inner, built).override_help(page(built, &body))
    })
}

/// As many examples are shown as there is room for.
fn page(command: &Command, body: &str) -> String {
    let screen = Screen::plain(WIDTH);
    let name = command.get_bin_name().unwrap_or("spool");
    let usage = command.clone().render_usage();
    let mut text = format!("{}\n{usage}\n\n{body}", screen.wrap("", &about(command)));
    let ending = format!("`{name} --help` has the rest.\n");
    let room = HEIGHT.saturating_sub(screen.rows_of(&text) + screen.rows_of(&ending));
    let after = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    let lines = after.lines().skip_while(|line| *line != "Examples:");
    let examples: Vec<&str> = lines
        .filter(|line| line.len() <= WIDTH)
        .take(room.saturating_sub(1))
        .collect();
    if examples.len() > 1 {
        text += &format!("{}\n\n", examples.join("\n"));
    }
    text + &ending
}

/// The first group of commands with what each does, the others by name, and the usual common options.
fn overview(spool: &Command) -> String {
    let groups = groups::of(spool);
    let (title, first) = &groups[0];
    let mut text = section(title, first.iter().copied().map(command_entry));
    for (title, commands) in &groups[1..] {
        let names: Vec<&str> = commands.iter().map(|it| it.get_name()).collect();
        text += &format!("{:23}{}\n", format!("{title}:"), names.join(", "));
    }
    let is_usual = |arg: &&Arg| {
        arg.get_long()
            .is_some_and(|long| USUAL_COMMON.contains(&long))
    };
    let common = spool.get_arguments().filter(is_usual);
    text + "\n" + &section("Options of every command", common.map(argument_entry))
}

fn usual_arguments(command: &Command) -> Vec<&Arg> {
    let is_own = |arg: &&Arg| !arg.is_global_set() && arg.get_id() != "help";
    let mut own: Vec<&Arg> = command.get_arguments().filter(is_own).collect();
    if own.len() > FEW {
        own.retain(|arg| arg.get_long().is_none_or(|long| USUAL.contains(&long)));
    }
    own.sort_by_key(|arg| !arg.is_positional());
    own
}

/// A title, each name beside its words, and an empty line. Nothing if there are no entries.
fn section(title: &str, entries: impl Iterator<Item = (String, String)>) -> String {
    let entries: Vec<_> = entries.collect();
    let Some(width) = entries.iter().map(|(name, _)| name.len()).max() else {
        return String::new();
    };
    let line = |(name, words): &(String, String)| {
        Screen::plain(WIDTH).wrap(&format!("  {name:width$}  "), words)
    };
    format!(
        "{title}:\n{}\n",
        entries.iter().map(line).collect::<String>()
    )
}

fn about(command: &Command) -> String {
    command
        .get_about()
        .map(ToString::to_string)
        .unwrap_or_default()
}

fn command_entry(command: &Command) -> (String, String) {
    (command.get_name().to_owned(), about(command))
}

/// Its words are the first clause of its help, and then the values that it takes.
fn argument_entry(arg: &Arg) -> (String, String) {
    let name = match arg.get_short() {
        Some(short) => format!("-{short}, {arg}"),
        None => arg.to_string(),
    };
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let mut parts = vec![first_clause(&help).to_owned()];
    let values = arg.get_possible_values();
    let values: Vec<&str> = values.iter().map(|value| value.get_name()).collect();
    parts.push(values.join(", "));
    parts.retain(|part| !part.is_empty());
    (name, parts.join(": "))
}

fn first_clause(help: &str) -> &str {
    let is_outside_backquotes = |end: &usize| help[..*end].matches('`').count().is_multiple_of(2);
    let marks = ["; ", ": ", " ["].into_iter();
    let ends = marks.filter_map(|mark| help.find(mark).filter(is_outside_backquotes));
    &help[..ends.min().unwrap_or(help.len())]
}
