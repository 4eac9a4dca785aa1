//! Finding Logstash's files among others.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::checkpoint::{self, Checkpoint};
use super::page::Page;
use super::segment::Segment;
use super::window::Window;
use crate::error::{Error, Kind, Result};
use crate::queue::Reporter;

/// A folder with one of these in it is Logstash's, even if it holds no event.
const SIGNS: [&str; 5] = [
    ".lock",
    ".queue-version",
    checkpoint::HEAD,
    "dead_letter_queue",
    "queue",
];
const NAMES: &str = "dead letters are in data/dead_letter_queue/PIPELINE/N.log, and queued events in data/queue/PIPELINE/page.N";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    pub(super) folder: PathBuf,
    pub(super) is_page: bool,
    /// `None` if it has been renamed, and is known by its content.
    pub(super) number: Option<u64>,
    pub(super) path: PathBuf,
    pub bytes: u64,
}

impl Found {
    pub fn pipeline(&self) -> String {
        self.folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }
}

fn number_in(digits: &str) -> Option<u64> {
    digits
        .parse()
        .ok()
        .filter(|number: &u64| number.to_string() == digits)
}

/// Whether it is a page, and its number.
fn by_name(name: &str) -> Option<(bool, Option<u64>)> {
    let segment = || {
        [".log", ".log.tmp", ".err"]
            .iter()
            .find_map(|suffix| number_in(name.strip_suffix(suffix)?))
    };
    let page = name.strip_prefix("page.").and_then(number_in);
    page.or_else(segment)
        .map(|number| (page.is_some(), Some(number)))
}

fn by_content(path: &Path) -> std::io::Result<Option<(bool, Option<u64>)>> {
    if (Segment {
        window: Window::open(path)?,
        at: 1,
        max_entry_bytes: 0,
    })
    .begins_soundly()?
    {
        return Ok(Some((false, None)));
    }
    Ok(Page::new(Window::open(path)?, 0)
        .begins_soundly()?
        .then_some((true, None)))
}

/// The segments and pages at or under these paths, each folder's in Logstash's order.
pub fn find(paths: &[PathBuf], reporter: &dyn Reporter) -> Result<Vec<Found>> {
    let mut all = Vec::new();
    for given in paths {
        let unreadable = |path: &Path, cause: &std::io::Error| {
            Error::io(
                "read",
                path,
                std::io::Error::new(cause.kind(), cause.to_string()),
            )
            .with_kind(Kind::Usage)
        };
        let root = given
            .canonicalize()
            .map_err(|cause| unreadable(given, &cause))?;
        let before = all.len();
        let mut is_logstash = false;
        for entry in WalkDir::new(&root).follow_links(true) {
            // A link that leads nowhere or in a circle hides nothing, and a running Logstash deletes files.
            if entry.as_ref().is_err_and(|why| {
                why.io_error()
                    .is_none_or(|cause| cause.kind() == std::io::ErrorKind::NotFound)
            }) {
                continue;
            }
            let entry = entry.map_err(|why| Error::usage(why.to_string()))?;
            let path = entry.path();
            let name = entry.file_name().to_str().unwrap_or_default();
            let folder = path.parent().unwrap_or(path).to_owned();
            is_logstash |= SIGNS.contains(&name) && root.is_dir();
            let Some(about) = path.metadata().ok().filter(|about| about.is_file()) else {
                continue;
            };
            let kind = match by_name(name) {
                None if entry.depth() == 0 => {
                    by_content(path).map_err(|cause| unreadable(path, &cause))?
                }
                // Logstash deletes a leftover that has been finished under its proper name.
                Some(_)
                    if name.ends_with(".tmp")
                        && entry.depth() > 0
                        && path.with_extension("").exists() =>
                {
                    None
                }
                named => named,
            };
            if let Some((is_page, number)) = kind {
                all.push(Found {
                    folder,
                    is_page,
                    number,
                    path: path.to_owned(),
                    bytes: about.len(),
                });
            } else if entry.depth() > 0
                && name.starts_with("checkpoint.")
                && !name.ends_with(".tmp")
            {
                report_missing_page(path, &folder, reporter);
            }
        }
        if all.len() == before && !is_logstash {
            let what = if root.is_dir() {
                "has no Logstash dead-letter or queue file in it"
            } else {
                "is not a Logstash dead-letter segment or queue page"
            };
            return Err(Error::usage(format!("{} {what}", given.display())).hint(NAMES));
        }
    }
    all.sort_unstable();
    all.dedup_by(|a, b| a.path == b.path);
    Ok(all)
}

fn report_missing_page(checkpoint: &Path, folder: &Path, reporter: &dyn Reporter) {
    let Some(checkpoint) =
        Checkpoint::read(checkpoint).and_then(|read| Checkpoint::of_page(folder, read.page))
    else {
        return;
    };
    let page = folder.join(format!("page.{}", checkpoint.page));
    let owed = checkpoint.owed_from(0);
    let is_reached = Checkpoint::read(&folder.join(checkpoint::HEAD))
        .is_none_or(|head| head.reaches(checkpoint.page));
    if owed > 0 && is_reached && !page.exists() {
        reporter.damage(&format!(
            "{} is missing, and its checkpoint says that {owed} of its events are owed",
            page.display()
        ));
    }
}
