//! What the glob of an input may not reach: a spool, the settings and secrets, and the queue's own output.

use std::path::{Path, PathBuf};

use super::folder::{AS_A_SHELL, Glob};
use super::input::anchored;
use crate::config::{Config, InputKind, Settings, setting};
use crate::error::Result;
use crate::output::own_files::{resolve, written_by};

/// Refuses an input that would send out one of those files, remove it, or read back what it has sent.
pub fn refuse_own_files(settings: &Settings, queue: &Settings) -> Result<()> {
    let kind = settings.input_kind();
    let globs = settings.list(&setting::TAIL).iter().map(String::as_str);
    for written in globs.chain(settings.text(&setting::FOLDER)) {
        let glob = resolved(&anchored(settings, kind.key(), written)?);
        let covers = |path: &PathBuf| match kind {
            InputKind::Folder => Glob::new(&glob).is_ok_and(|glob| glob.covers(path)),
            _ => {
                glob::Pattern::new(&glob).is_ok_and(|glob| glob.matches_path_with(path, AS_A_SHELL))
            }
        };
        let mut own = queue.files_read();
        own.push(queue.file().to_owned());
        own.extend(written_by(queue));
        if let Some(path) = own.iter().map(|path| resolve(path)).find(covers) {
            let problem = format!("it covers {}, which spool itself uses", path.display());
            let hint = "a path in spool.toml is relative to that file; name a folder for these files alone";
            return Err(settings.bad(kind.key(), problem).hint(hint));
        }
    }
    Ok(())
}

/// Two queues that empty one folder would each get some of its files.
pub fn refuse_shared_folder(settings: &Settings, config: &Config) -> Result<()> {
    let folder_of = |input: &Settings| {
        let glob = anchored(input, &setting::FOLDER, input.text(&setting::FOLDER)?).ok()?;
        Some(resolved(&glob))
    };
    let Some(folder) = folder_of(settings) else {
        return Ok(());
    };
    let takes_it = |input: &Settings| folder_of(input).as_ref() == Some(&folder);
    let mut others = config
        .named_queues()
        .filter(|name| **name != settings.queue);
    match others.find(|name| config.settings(name).inputs().iter().any(takes_it)) {
        Some(other) => Err(settings
            .bad(
                &setting::FOLDER,
                format!("the queue {other} takes the same files"),
            )
            .hint("read them once, and use copy_to to send them to several outputs")),
        None => Ok(()),
    }
}

/// An absolute glob, with no links or `..` before its first wildcard.
fn resolved(glob: &str) -> String {
    let plain_end = glob
        .find(['*', '?', '['])
        .map(|at| glob[..at].rfind('/').unwrap_or(0));
    let (plain, rest) = glob.split_at(plain_end.unwrap_or(glob.len()));
    let plain = resolve(&Path::new("/").join(plain));
    glob::Pattern::escape(plain.to_string_lossy().trim_end_matches('/')) + rest
}
