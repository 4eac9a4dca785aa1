//! The groups in which the help of `spool` lists its commands.

use clap::Command;

/// A command that is in none of these is listed under [`OTHERS`].
const GROUPS: [(&str, &[&str]); 6] = [
    (
        "Start here",
        &["enqueue", "forward", "status", "dlq", "init"],
    ),
    ("Take events in", &["tail", "serve", "logstash"]),
    ("Look for events", &["find", "dump"]),
    (
        "Control the flow",
        &["pause", "resume", "hold", "retry", "mode", "defer"],
    ),
    (
        "Look after the spool",
        &["check", "alert", "backup", "verify", "repair"],
    ),
    ("Get help", &["completions", "man"]),
];
const OTHERS: &str = "Other commands";

/// Each title with its commands.
pub fn of(spool: &Command) -> Vec<(&'static str, Vec<&Command>)> {
    let mut groups: Vec<(&str, Vec<&Command>)> = Vec::new();
    for (title, names) in GROUPS {
        let commands = names.iter().filter_map(|name| spool.find_subcommand(name));
        groups.push((title, commands.collect()));
    }
    let is_grouped = |name: &str| GROUPS.iter().any(|(_, names)| names.contains(&name));
    let is_other =
        |command: &&Command| command.get_name() != "help" && !is_grouped(command.get_name());
    groups.push((OTHERS, spool.get_subcommands().filter(is_other).collect()));
    groups.retain(|(_, commands)| !commands.is_empty());
    groups
}
