//! The list of commands in `spool --help`. clap would print them as one list, with no groups.

use std::fmt::Write;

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

pub fn with_groups(spool: Command) -> Command {
    let mut groups: Vec<(&str, Vec<&Command>)> = Vec::new();
    for (title, names) in GROUPS {
        let commands = names.iter().filter_map(|name| spool.find_subcommand(name));
        groups.push((title, commands.collect()));
    }
    let is_grouped = |name: &str| GROUPS.iter().any(|(_, names)| names.contains(&name));
    let commands = spool.get_subcommands();
    let others = commands.filter(|command| !is_grouped(command.get_name()));
    groups.push((OTHERS, others.collect()));

    let header = *spool.get_styles().get_header();
    let literal = *spool.get_styles().get_literal();
    let mut list = String::new();
    for (title, commands) in groups.iter().filter(|(_, commands)| !commands.is_empty()) {
        let _ = writeln!(list, "{header}{title}:{header:#}");
        for command in commands {
            let name = command.get_name();
            let about = command.get_about().map(ToString::to_string);
            let about = about.unwrap_or_default();
            let _ = writeln!(list, "  {literal}{name:11}{literal:#}  {about}");
        }
        list.push('\n');
    }
    spool.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n\
         {list}{header}Options:{header:#}\n{{options}}{{after-help}}"
    ))
}
