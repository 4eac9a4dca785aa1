//! Helping a person to the right command: the groups of `spool --help`, and tips for a wrong guess.

use std::ffi::OsString;
use std::fmt::Write;

use clap::Command;
use clap::error::{ContextKind, ContextValue};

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
/// Commands, each with what other tools call it.
const SYNONYMS: [(&str, &[&str]); 7] = [
    ("enqueue", &["add", "push", "put"]),
    ("forward", &["deliver", "drain", "flush", "run", "send"]),
    ("find", &["grep", "search"]),
    ("dump", &["list", "ls", "show"]),
    ("inspect", &["list", "ls", "show"]),
    ("replay", &["requeue", "resend", "retry"]),
    ("purge", &["clear", "delete", "remove", "rm"]),
];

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

/// Makes the tip for an unknown command go by meaning. By spelling, `spool replay` is nearest to `repair`.
pub fn with_tip(mut mistake: clap::Error, spool: &Command, args: &[OsString]) -> clap::Error {
    let Some(ContextValue::String(word)) = mistake.get(ContextKind::InvalidSubcommand) else {
        return mistake;
    };
    let meant_in = |parent: &Command| {
        let fits = |(_, others): &&(&str, &[&str])| others.contains(&word.as_str());
        let synonyms = SYNONYMS.iter().filter(fits).map(|(name, _)| *name);
        let mut names = synonyms.chain([word.as_str()]);
        let command = names.find_map(|name| parent.find_subcommand(name))?;
        Some(command.get_name().to_owned())
    };
    let before = args.iter().skip(1).take_while(|arg| *arg != word.as_str());
    let meant = match before.filter_map(|arg| spool.find_subcommand(arg)).last() {
        Some(parent) => meant_in(parent),
        None => meant_in(spool).or_else(|| {
            let name = meant_in(spool.find_subcommand("dlq")?)?;
            Some(format!("dlq {name}"))
        }),
    };
    if let Some(meant) = meant {
        let tip = ContextValue::String(meant);
        mistake.insert(ContextKind::SuggestedSubcommand, tip);
    }
    mistake
}
