//! Tips for a wrong guess at a command.

use std::ffi::OsString;

use clap::Command;
use clap::error::{ContextKind, ContextValue};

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
