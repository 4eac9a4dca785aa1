//! Finding Logstash's files among others.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::checkpoint::{self, Checkpoint};
use super::page::Page;
use super::segment::Segment;
use super::window::Window;
use crate::error::{Error, Kind, Result};
use crate::queue::Reporter;

/// A folder with one of these in it is Logstash's, even if it holds no event.
const LOGSTASH_NAMES: [&str; 5] = [
    ".lock",
    ".queue-version",
    checkpoint::HEAD,
    "dead_letter_queue",
    "queue",
];
const SEGMENT_SUFFIXES: [&str; 3] = [".log", ".log.tmp", ".err"];
const LAYOUT_HINT: &str = "dead letters are in data/dead_letter_queue/PIPELINE/N.log, and queued events in data/queue/PIPELINE/page.N";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FileKind {
    /// Part of a dead-letter queue.
    Segment,
    /// Part of a persistent queue.
    Page,
}

/// One of Logstash's files. The order of the fields sorts them as Logstash reads them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    pub(super) folder: PathBuf,
    pub(super) kind: FileKind,
    /// `None` if it has been renamed, and is known by its content.
    pub(super) number: Option<u64>,
    pub(super) path: PathBuf,
    pub bytes: u64,
}

impl Found {
    pub fn pipeline(&self) -> String {
        let name = self.folder.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }
}

/// The segments and pages at or under these paths, each folder's in Logstash's order.
pub fn find(paths: &[PathBuf], reporter: &dyn Reporter) -> Result<Vec<Found>> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(find_under(path, reporter)?);
    }
    files.sort_unstable();
    files.dedup_by(|a, b| a.path == b.path);
    Ok(files)
}

fn find_under(given: &Path, reporter: &dyn Reporter) -> Result<Vec<Found>> {
    let root = given
        .canonicalize()
        .map_err(|cause| unreadable(given, cause))?;
    let mut files = Vec::new();
    let mut has_logstash_name = false;
    for entry in WalkDir::new(&root).follow_links(true) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let path = error.path().unwrap_or(&root).to_owned();
                match error.into_io_error() {
                    Some(cause) if cause.kind() != io::ErrorKind::NotFound => {
                        return Err(unreadable(&path, cause));
                    }
                    // A broken or circular link leads to no file, and a running Logstash deletes files.
                    _ => continue,
                }
            }
        };
        if LOGSTASH_NAMES.contains(&name_of(&entry)) {
            has_logstash_name = true;
        }
        files.extend(examine(&entry, reporter)?);
    }
    let problem = if !files.is_empty() || (root.is_dir() && has_logstash_name) {
        return Ok(files);
    } else if root.is_dir() {
        "has no Logstash dead-letter or queue file in it"
    } else {
        "is not a Logstash dead-letter segment or queue page"
    };
    let message = format!("{} {problem}", given.display());
    Err(Error::usage(message).in_file(given).hint(LAYOUT_HINT))
}

/// `None` if the entry is not a segment or a page.
fn examine(entry: &DirEntry, reporter: &dyn Reporter) -> Result<Option<Found>> {
    let path = entry.path();
    let name = name_of(entry);
    let folder = path.parent().unwrap_or(path);
    let bytes = match path.metadata() {
        Ok(metadata) if metadata.is_file() => metadata.len(),
        _ => return Ok(None),
    };
    let was_named_by_user = entry.depth() == 0;
    if !was_named_by_user {
        let is_temporary = name.ends_with(".tmp");
        // Logstash deletes a temporary file once there is a finished one under the proper name.
        if is_temporary && path.with_extension("").exists() {
            return Ok(None);
        }
        if !is_temporary && name.starts_with("checkpoint.") {
            report_missing_page(path, folder, reporter);
        }
    }
    let (kind, number) = match kind_by_name(name) {
        Some((kind, number)) => (Some(kind), Some(number)),
        None if was_named_by_user => {
            let kind = kind_by_content(path).map_err(|cause| unreadable(path, cause))?;
            (kind, None)
        }
        None => (None, None),
    };
    Ok(kind.map(|kind| Found {
        folder: folder.to_owned(),
        kind,
        number,
        path: path.to_owned(),
        bytes,
    }))
}

fn name_of(entry: &DirEntry) -> &str {
    entry.file_name().to_str().unwrap_or_default()
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    Error::io("read", path, cause).with_kind(Kind::Usage)
}

/// A number as Logstash writes it, with no sign and no leading zero.
fn parse_number(digits: &str) -> Option<u64> {
    let number = digits.parse::<u64>().ok()?;
    if number.to_string() == digits {
        Some(number)
    } else {
        None
    }
}

fn kind_by_name(name: &str) -> Option<(FileKind, u64)> {
    if let Some(digits) = name.strip_prefix("page.") {
        return Some((FileKind::Page, parse_number(digits)?));
    }
    let digits = SEGMENT_SUFFIXES
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix))?;
    Some((FileKind::Segment, parse_number(digits)?))
}

fn kind_by_content(path: &Path) -> io::Result<Option<FileKind>> {
    if Segment::new(Window::open(path)?, 0).has_sound_start()? {
        return Ok(Some(FileKind::Segment));
    }
    if Page::new(Window::open(path)?, 0).has_sound_start()? {
        return Ok(Some(FileKind::Page));
    }
    Ok(None)
}

fn report_missing_page(checkpoint_path: &Path, folder: &Path, reporter: &dyn Reporter) {
    let Some(page_number) = Checkpoint::read(checkpoint_path).map(|read| read.page) else {
        return;
    };
    let Some(checkpoint) = Checkpoint::of_page(folder, page_number) else {
        return;
    };
    let page = folder.join(format!("page.{page_number}"));
    let owed = checkpoint.owed_from(0);
    let head = Checkpoint::read(&folder.join(checkpoint::HEAD));
    let is_in_use = head.is_none_or(|head| head.reaches(page_number));
    if owed > 0 && is_in_use && !page.exists() {
        reporter.damage(&format!(
            "{} is missing, and its checkpoint says that {owed} of its events are owed",
            page.display()
        ));
    }
}
