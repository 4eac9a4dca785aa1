//! Deciding which file now has the content of each bookmark, and which files are new.
//!
//! | A file that… | Is |
//! |---|---|
//! | has a bookmark's inode, and still begins with what was read | that bookmark's file |
//! | begins with all that was read for a bookmark with no file | its heir: a copy or an archive |
//! | holds only a beginning of that, and is named like a rotation of it | its heir, made while the writer went on |
//! | is a beginning of an older file from whose name its own is made | a copy in the making, and waits |
//! | is none of these | new |
//!
//! Each bookmark has one file at most. If two files could be its heir, either choice stores the same events.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::content::{Attempt, Content, Obstacle, OpenFile};
use super::fingerprint::{Comparison, Fingerprint, Trail, compare};
use super::ledger::{Change, Ledger, Progress};
use super::listing::{
    Identity, Listed, Listing, Pattern, Stamp, age, earlier_names, name_of, shorter_names,
};
use crate::error::Error;

/// Content shorter than this may well be written twice, so it does not show on its own which file it came from.
const DISTINCTIVE_BYTES: u64 = 1024;
/// How much of a file is compared with the one that it may be a copy of.
const COPY_CHECK_BYTES: u64 = 1 << 20;
/// How long a rotation may pause between one step and the next.
const COPY_WAIT: Duration = Duration::from_secs(60);

/// A file that may have something to store.
pub struct Task {
    pub file: Listed,
    /// That of its bookmark, if it has one.
    pub number: Option<u64>,
    pub is_rotated: bool,
}

#[derive(Default)]
pub struct Plan {
    /// In the order in which to read them.
    pub tasks: Vec<Task>,
    /// The bookmarks that pass to an heir.
    pub changes: Vec<Change>,
    /// The bookmark of each file that has one.
    pub numbers: HashMap<Identity, u64>,
    pub errors: Vec<Error>,
    /// Whether a file without a bookmark was looked into.
    pub has_met_strangers: bool,
}

/// A file with no bookmark of its own, and how it compares with the bookmarks that have no file.
struct Stranger<'a> {
    file: &'a Listed,
    is_compressed: bool,
    leading_nuls: u64,
    comparison: Comparison,
}

pub struct Planner<'a> {
    pub ledger: &'a Ledger,
    pub patterns: &'a [Pattern],
    pub listing: &'a Listing,
    pub begins_with_nul: bool,
}

/// The files changed while they were being looked at.
pub struct Unsettled;

impl Plan {
    /// Keeps the error of a file that cannot be read.
    fn unless_failed<T>(&mut self, attempt: Attempt<T>) -> Result<Option<T>, Unsettled> {
        match attempt {
            Ok(value) => Ok(Some(value)),
            Err(Obstacle::Moved) => Err(Unsettled),
            Err(Obstacle::Failed(error)) => {
                self.errors.push(error);
                Ok(None)
            }
        }
    }
}

impl<'a> Planner<'a> {
    pub fn plan(&self) -> Result<Plan, Unsettled> {
        let mut plan = Plan::default();
        let unknown = self.find_own_files(&mut plan)?;
        if !unknown.is_empty() {
            plan.has_met_strangers = true;
            self.place_strangers(&unknown, &mut plan)?;
        }
        let names: HashSet<&str> = self.listing.files.iter().map(Listed::name).collect();
        for task in &mut plan.tasks {
            task.is_rotated |= shorter_names(task.file.name()).any(|name| names.contains(name));
        }
        // Times alone would not do: an archive may be newer than the log, and a writer may add to a renamed file.
        plan.tasks.sort_by_key(|task| {
            let is_live = !task.is_rotated;
            let name_order = (!is_live).then(|| Reverse(task.file.path.clone()));
            let is_new_rotation = !is_live && task.number.is_none();
            (
                is_live,
                is_new_rotation,
                task.file.stamp.modified_at,
                name_order,
            )
        });
        Ok(plan)
    }

    /// Whether a later listing shows that nothing was missed or truncated while `plan` was made.
    pub fn confirm(&self, plan: &Plan, later: &Listing) -> bool {
        let listed: HashSet<_> = self.listing.files.iter().map(|it| it.identity).collect();
        let known: HashSet<_> = self.ledger.files.values().map(|it| it.identity).collect();
        later.files.iter().all(|file| {
            let Some(number) = plan.numbers.get(&file.identity) else {
                return listed.contains(&file.identity) || !known.contains(&file.identity);
            };
            let progress = &self.ledger.files[number];
            let is_heir = progress.identity != file.identity || progress.is_compressed;
            is_heir
                || !matches!(
                    is_own_file(progress, file),
                    Ok(false) | Err(Obstacle::Moved)
                )
        })
    }

    /// Returns the files that have content and no bookmark.
    fn find_own_files(&self, plan: &mut Plan) -> Result<Vec<&'a Listed>, Unsettled> {
        // Where an inode has had several bookmarks, this keeps the newest.
        let bookmarks = self.ledger.files.iter();
        let by_identity: HashMap<_, _> = bookmarks.map(|it| (it.1.identity, it)).collect();
        let mut unknown = Vec::new();
        for file in self.listing.files.iter().filter(|it| it.stamp.size > 0) {
            let Some(&(&number, progress)) = by_identity.get(&file.identity) else {
                unknown.push(file);
                continue;
            };
            let is_own = plan.unless_failed(is_own_file(progress, file))?;
            if is_own == Some(false) {
                unknown.push(file);
                continue;
            }
            plan.numbers.insert(file.identity, number);
            let is_done = progress.is_caught_up && progress.has_stamp(file.stamp);
            if is_own.is_some() && (!is_done || progress.is_gone) {
                plan.tasks.push(Task {
                    file: file.clone(),
                    number: Some(number),
                    is_rotated: progress.is_rotated || name_of(&progress.path) != file.name(),
                });
            }
        }
        Ok(unknown)
    }

    /// The bookmarks that have no file, longest first: content that fits a long one also fits its beginnings.
    fn orphans(&self, plan: &Plan) -> Vec<(u64, &'a Progress)> {
        let claimed: BTreeSet<u64> = plan.numbers.values().copied().collect();
        let mut orphans = Vec::new();
        for (number, progress) in &self.ledger.files {
            let is_ours = || self.patterns.iter().any(|it| it.covers(&progress.path));
            if !claimed.contains(number)
                && (is_ours() || Identity::at(&progress.path) != Some(progress.identity))
            {
                orphans.push((*number, progress));
            }
        }
        orphans.sort_by_key(|(number, it)| Reverse((it.fingerprint.length, *number)));
        orphans
    }

    fn place_strangers(&self, files: &[&'a Listed], plan: &mut Plan) -> Result<(), Unsettled> {
        let orphans = self.orphans(plan);
        let prints: Vec<_> = orphans.iter().map(|(_, it)| &it.fingerprint).collect();
        let mut by_name: HashMap<&str, Vec<&Listed>> = HashMap::new();
        for file in &self.listing.files {
            by_name.entry(file.name()).or_default().push(file);
        }
        let mut strangers = Vec::new();
        for file in files {
            match self.examine(file, &prints) {
                // An archive cannot be read to its end while it is being made.
                Err(Obstacle::Failed(_))
                    if by_name.contains_key(unpacked_name(file))
                        && age(file.stamp.changed_at) < COPY_WAIT => {}
                examined => strangers.extend(plan.unless_failed(examined)?.flatten()),
            }
        }
        strangers.sort_by_key(|it| (it.file.stamp.modified_at, it.file.identity.born_at));
        let mut heirless = Vec::new();
        for (index, (number, progress)) in orphans.into_iter().enumerate() {
            let is_heir = |it: &Stranger| {
                it.comparison.contains.contains(&index) && may_inherit(it, progress)
            };
            match strangers.iter().position(is_heir) {
                Some(heir) => inherit(number, progress.clone(), strangers.remove(heir), plan),
                None => heirless.push((index, number, progress)),
            }
        }
        for (index, number, progress) in heirless {
            let is_heir = |it: &Stranger| {
                it.comparison.begins.contains(&index) && may_be_early_copy(it, progress)
            };
            if let Some(heir) = strangers.iter().position(is_heir) {
                let heir = strangers.remove(heir);
                let mut progress = progress.clone();
                progress.fingerprint = heir.comparison.own.clone();
                progress.restart.offset = progress.restart.offset.min(progress.fingerprint.length);
                inherit(number, progress, heir, plan);
            }
        }
        for stranger in strangers {
            if plan.unless_failed(self.is_copy(&stranger, &by_name, &plan.numbers))? == Some(false)
            {
                plan.tasks.push(Task {
                    file: stranger.file.clone(),
                    number: None,
                    is_rotated: stranger.is_compressed,
                });
            }
        }
        Ok(())
    }

    fn open(&self, file: &Listed) -> Attempt<(OpenFile, Content)> {
        let open = OpenFile::open(file)?;
        match open.content(self.begins_with_nul) {
            Ok(content) => Ok((open, content)),
            Err(cause) => Err(open.cannot_read(cause)),
        }
    }

    /// `None` if the file has no content yet.
    fn examine(&self, file: &'a Listed, prints: &[&Fingerprint]) -> Attempt<Option<Stranger<'a>>> {
        let (open, mut content) = self.open(file)?;
        let cannot_read = |cause| open.cannot_read(cause);
        if content.reader.fill_buf().map_err(cannot_read)?.is_empty() {
            return Ok(None);
        }
        Ok(Some(Stranger {
            file,
            is_compressed: content.is_compressed,
            leading_nuls: content.leading_nuls,
            comparison: compare(content.reader, prints).map_err(cannot_read)?,
        }))
    }

    /// Whether a rotation has copied or compressed a file, and not yet truncated or removed it.
    fn is_copy(
        &self,
        copy: &Stranger<'_>,
        by_name: &HashMap<&str, Vec<&Listed>>,
        numbers: &HashMap<Identity, u64>,
    ) -> Attempt<bool> {
        let names = match copy.is_compressed {
            true => vec![unpacked_name(copy.file).to_owned()],
            false => earlier_names(copy.file.name()),
        };
        for original in names
            .iter()
            .filter_map(|it| by_name.get(it.as_str()))
            .flatten()
        {
            let births = original.identity.born_at.zip(copy.file.identity.born_at);
            if births.is_some_and(|(original, copy)| original >= copy) {
                continue;
            }
            let (open, mut content) = self.open(copy.file)?;
            let mut trail = Trail::default();
            if let Err(cause) = trail.read_to(COPY_CHECK_BYTES, &mut content.reader)
                && cause.kind() != io::ErrorKind::UnexpectedEof
            {
                return Err(open.cannot_read(cause));
            }
            let start = trail.fingerprint;
            let number = numbers.get(&original.identity);
            let last_seen = number.map(|number| self.ledger.files[number].stamp);
            if start.length < DISTINCTIVE_BYTES
                && has_been_rewritten(original.stamp, last_seen, copy.file.stamp)
            {
                continue;
            }
            let (open, content) = self.open(original)?;
            let comparison = compare(content.reader, &[&start]);
            if !comparison
                .map_err(|cause| open.cannot_read(cause))?
                .contains
                .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_own_file(progress: &Progress, file: &Listed) -> Attempt<bool> {
    if progress.has_stamp(file.stamp) || progress.is_compressed {
        return Ok(progress.has_stamp(file.stamp));
    }
    let open = OpenFile::open(file)?;
    let holds = open.holds(progress.leading_nuls, &progress.fingerprint);
    holds.map_err(|cause| open.cannot_read(cause))
}

fn inherit(number: u64, mut progress: Progress, heir: Stranger<'_>, plan: &mut Plan) {
    let file = heir.file;
    progress.is_rotated |= heir.is_compressed || name_of(&progress.path) != file.name();
    progress.path = file.path.clone();
    progress.identity = file.identity;
    progress.stamp = file.stamp;
    progress.is_compressed = heir.is_compressed;
    progress.leading_nuls = heir.leading_nuls;
    progress.is_caught_up = false;
    progress.is_gone = false;
    plan.numbers.insert(file.identity, number);
    plan.tasks.push(Task {
        file: file.clone(),
        number: Some(number),
        is_rotated: progress.is_rotated,
    });
    plan.changes.push(Change::File(number, Some(progress)));
}

/// `app.log.1`, for `app.log.1.gz`.
fn unpacked_name(file: &Listed) -> &str {
    let name = file.name();
    let stem = name.strip_suffix(".gz").or(name.strip_suffix(".zst"));
    stem.unwrap_or_default()
}

fn is_named_after(file: &Listed, name: &str) -> bool {
    earlier_names(file.name()).iter().any(|it| it == name)
}

/// For a stranger that begins with all that was read. Little content needs other evidence besides.
fn may_inherit(stranger: &Stranger<'_>, progress: &Progress) -> bool {
    let file = stranger.file;
    let is_same_size = file.stamp.size == progress.stamp.size;
    let is_same_time = file.stamp.modified_at == progress.stamp.modified_at;
    let old_name = name_of(&progress.path);
    if progress.fingerprint.length >= DISTINCTIVE_BYTES || file.identity == progress.identity {
        true
    } else if is_same_time
        && (old_name.starts_with(file.name()) || (stranger.is_compressed && is_same_size))
    {
        // It was restored, decompressed, or is on a device whose number has changed.
        find_renamed(progress).is_none()
    } else if progress.is_gone || progress.is_compressed {
        false
    } else if file.name() == old_name {
        // An editor or rsync has saved it anew with more lines, unless the old file is still to be found.
        !is_same_size && find_renamed(progress).is_none()
    } else {
        stranger.is_compressed || is_named_after(file, old_name)
    }
}

/// For a stranger that holds only a beginning of what was read.
fn may_be_early_copy(stranger: &Stranger<'_>, progress: &Progress) -> bool {
    let is_distinctive = stranger.comparison.own.length >= DISTINCTIVE_BYTES;
    !progress.is_gone
        && !progress.is_compressed
        && stranger.file.identity != progress.identity
        && (is_named_after(stranger.file, name_of(&progress.path))
            || (stranger.is_compressed && is_distinctive))
}

/// Whether a short file that begins like its copy has been truncated since, and has had the same lines again.
fn has_been_rewritten(original: Stamp, last_seen: Option<Stamp>, copy: Stamp) -> bool {
    let is_newer = original.modified_at > copy.modified_at;
    if original.size != copy.size {
        return is_newer && age(copy.changed_at) > COPY_WAIT;
    }
    is_newer
        || last_seen.is_some_and(|it| it.size == copy.size && it.modified_at < original.modified_at)
}

/// The bookmark's own file, if it is still in its folder under another name.
pub fn find_renamed(progress: &Progress) -> Option<PathBuf> {
    let path = Path::new(&progress.path);
    let entries = path.parent()?.read_dir().ok()?.flatten();
    let mut others = entries
        .map(|entry| entry.path())
        .filter(|other| other != path);
    others.find(|other| Identity::at(other) == Some(progress.identity))
}
