//! `--help`: every option of a command. Only that of `spool` itself explains the common ones.

use std::fmt::Write;

use clap::{Arg, Command};

use super::groups;

pub fn with_pages(spool: Command) -> Command {
    let global = spool.get_arguments().filter(|arg| arg.is_global_set());
    let common: Vec<Arg> = global.map(|arg| arg.clone().hide(true)).collect();
    with_groups(spool).mut_subcommands(|command| naming_only(&common, command))
}

/// A command that has a hidden copy of a global option does not inherit the visible one.
fn naming_only(common: &[Arg], command: Command) -> Command {
    let header = *command.get_styles().get_header();
    let names: Vec<&str> = common.iter().filter_map(Arg::get_long).collect();
    let examples = command.get_after_help().map(ToString::to_string);
    let ending = format!(
        "{header}Common options:{header:#} see `spool --help`\n  --{}\n\n{}",
        names.join(" --"),
        examples.unwrap_or_default()
    );
    let command = command.args(common).after_help(ending);
    command.mut_subcommands(|inner| naming_only(common, inner))
}

fn with_groups(spool: Command) -> Command {
    let header = *spool.get_styles().get_header();
    let literal = *spool.get_styles().get_literal();
    let mut list = String::new();
    for (title, commands) in groups::of(&spool) {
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
