//! Helping a person to the right command: `-h` on one screen, `--help` in full, and tips for a wrong guess.

mod groups;
mod long;
mod short;
mod tips;

use std::ffi::OsString;

use clap::Command;
use clap::error::ErrorKind;

/// What to print in place of the parser's own text, when that is help or a mistake.
///
/// The pages are made only now, so that a command which runs does not pay for them.
pub fn improve(text: clap::Error, spool: Command, args: &[OsString]) -> clap::Error {
    let asks_for_all = args.iter().any(|arg| arg == "--help" || arg == "help");
    let with_pages = match text.kind() {
        ErrorKind::DisplayHelp if asks_for_all => long::with_pages(spool),
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            short::with_pages(spool)
        }
        _ => return tips::with_tip(text, &spool, args),
    };
    with_pages.try_get_matches_from(args).err().unwrap_or(text)
}
