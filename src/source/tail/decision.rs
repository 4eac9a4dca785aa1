//! Which file is this? A pure decision, over what was seen before and what is there now.
//!
//! A file that has a bookmark's inode and still begins with what was read is that bookmark's. Any other is a stranger,
//! and gets the first verdict that fits:
//!
//! | A stranger that… | Is |
//! |---|---|
//! | is a beginning of a file that a rotation is replacing with it | a copy |
//! | begins with all that was read for a bookmark with no file, and is where that content would go | its heir |
//! | holds a beginning of that, and was made while the writer went on | its heir |
//! | is a beginning of an older file of its log | a copy, unless the same lines may have been written again |
//! | begins with all that was read from its log, which does not begin with it | the heir of the log, which was truncated |
//! | is none of these | new |
//!
//! Equal content proves little if it is short or repeats itself. Names and times must then agree with it. Where they
//! leave it open, the file is new and in doubt, so that lines may be stored twice but are not skipped. If it may be
//! the copy of a log that was truncated and got the same lines again, it takes the bookmark, and the log is new.
//! An heir that may be a later generation with the same lines takes the bookmark too, but is read from its start.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use super::ledger::Progress;
use super::listing::Listed;
use super::names::{has_number, is_named_after, name_of};

/// Content shorter than this may well be written twice.
pub const DISTINCTIVE_BYTES: u64 = 1024;
/// How long a rotation may pause between one step and the next.
pub const ROTATION_WAIT: Duration = Duration::from_secs(2);

/// A file that is there now.
pub struct Present<'a> {
    pub file: &'a Listed,
    /// The path at which its log is written.
    pub log: &'a str,
    /// Its place among the files of that log, from the oldest.
    pub rank: usize,
    pub is_compressed: bool,
    /// How long ago it was last written.
    pub idle_for: Duration,
    /// Its own bookmark. A stranger has none.
    pub bookmark: Option<(u64, &'a Progress)>,
    /// Whether an earlier look found it to be a copy of what is stored.
    pub was_copy: bool,
    /// Whether its first lines are the same few over and over.
    pub is_repetitive: bool,
    /// For a stranger, the files that begin with all of it, by their indexes.
    pub originals: Vec<Match>,
    /// For a stranger, whether it begins with all that was read from its log, which does not begin with it.
    pub has_left_log: bool,
    /// Whether its log is rotated by renaming, and not by copying.
    pub is_log_renamed: bool,
}

/// A bookmark that has no file.
pub struct Orphan<'a> {
    pub number: u64,
    pub progress: &'a Progress,
    pub log: &'a str,
    /// Whether a pattern covers it. If none does, its folder may have been moved.
    pub is_followed: bool,
    /// The strangers that begin with all that was read, oldest first.
    pub continued_by: Vec<Match>,
    /// The strangers that hold only a beginning of it.
    pub begun_by: Vec<Match>,
}

/// Content that is shared with the file of this index.
#[derive(Clone, Copy)]
pub struct Match {
    pub file: usize,
    pub bytes: u64,
    pub is_repetitive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is read on from the bookmark with this number.
    Continues(u64),
    /// The same, but it ends before the bookmark does.
    EarlyCopy(u64),
    /// It is read on from this bookmark, though another says that this many of its bytes are stored.
    ContinuesInDoubt(u64, u64),
    /// It takes this bookmark and is read from its start, because it may or may not be what that stands for.
    Restarts(u64),
    /// It holds nothing that the file of this index lacks.
    CopyOf(usize),
    /// A rotation may be under way, whose next step will tell.
    Undecided,
    /// It is read from its start, though this many of its bytes may have been stored already.
    InDoubt(u64),
    New,
}

/// Why a stranger may be an heir. The strongest reason is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    SameTime,
    Rotated,
    SavedAnew,
}

/// A verdict for each file.
pub fn decide(files: &[Present<'_>], orphans: &[Orphan<'_>]) -> Vec<Verdict> {
    let live = files.iter().filter(|it| it.is_live());
    let own = |it: &Present<'_>| it.bookmark.map(|(number, _)| Verdict::Continues(number));
    let mut logs: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, file) in files.iter().enumerate() {
        logs.entry(file.log).or_default().push(index);
    }
    let mut scene = Scene {
        logs,
        files,
        live: live.map(|it| (it.log, it.file)).collect(),
        verdicts: files.iter().map(own).collect(),
    };
    scene.find_replacements();
    // Every generation of a table begins with its header, so a bookmark that has read no more takes what is left.
    let (headers, others) = orphans.iter().partition(|it| it.progress.has_only_header());
    let heirless = scene.find_heirs(others);
    scene.find_heirs(headers);
    scene.find_early_copies(&heirless);
    scene.find_copies();
    scene.question_heirs(orphans);
    scene.find_truncations();
    scene.find_doubts(&heirless);
    let verdicts = scene.verdicts.into_iter();
    verdicts.map(|it| it.unwrap_or(Verdict::New)).collect()
}

impl Present<'_> {
    pub fn is_live(&self) -> bool {
        self.file.path == self.log && !self.is_compressed
    }

    /// Whether its content was begun before `other` was made, as an original's is.
    fn precedes(&self, other: &Self) -> bool {
        let first_born_at = self.bookmark.and_then(|(_, it)| it.first_born_at);
        let born_at = first_born_at.or(self.file.identity.born_at);
        match born_at.zip(other.file.identity.born_at) {
            Some((own, others)) if own != others => own < others,
            _ => self.bookmark.is_some() || is_named_after(&other.file.path, &self.file.path),
        }
    }
}

impl Orphan<'_> {
    fn was_live(&self) -> bool {
        self.progress.path == self.log && !self.progress.is_compressed
    }

    /// Whether the file was there before the last of what was read had been written, as a copy that lacks it was.
    fn was_written_after(&self, file: &Listed) -> bool {
        let made_at = [file.identity.born_at, Some(file.stamp.modified_at)];
        let mut made_at = made_at.into_iter().flatten();
        made_at.any(|time| time <= self.progress.stamp.modified_at)
    }
}

impl Match {
    fn is_distinctive(self) -> bool {
        self.bytes >= DISTINCTIVE_BYTES && !self.is_repetitive
    }
}

struct Scene<'a> {
    files: &'a [Present<'a>],
    /// The indexes of each log's files.
    logs: HashMap<&'a str, Vec<usize>>,
    /// The file that each log is being written to.
    live: HashMap<&'a str, &'a Listed>,
    verdicts: Vec<Option<Verdict>>,
}

impl Scene<'_> {
    fn is_open(&self, found: &Match) -> bool {
        self.verdicts[found.file].is_none()
    }

    /// Whether a file is no younger than the one that its log is written to. A copy that copytruncate made is.
    fn predates_live_file(&self, log: &str, born_at: Option<u64>) -> bool {
        let live = self.live.get(log);
        live.is_none_or(|live| born_at.is_some() && born_at <= live.identity.born_at)
    }

    /// Finds the archives and copies that are to replace a rotated file.
    fn find_replacements(&mut self) {
        for (index, copy) in self.files.iter().enumerate() {
            let is_replaced = |found: &&Match| {
                let original = &self.files[found.file];
                let (old, new) = (original.file, copy.file);
                let was_set_aside = original.rank > copy.rank
                    && self.predates_live_file(copy.log, old.identity.born_at)
                    && new.identity.born_at >= Some(old.stamp.changed_at)
                    && match self.live.get(copy.log) {
                        Some(live) => new.identity.born_at >= live.identity.born_at,
                        None => true,
                    };
                !original.is_live()
                    && !original.is_compressed
                    && original.precedes(copy)
                    && (is_named_after(&new.path, &old.path) || was_set_aside)
            };
            if let Some(found) = copy.originals.iter().find(is_replaced) {
                self.verdicts[index] = Some(Verdict::CopyOf(found.file));
            }
        }
    }

    /// Returns the bookmarks that are left without a file.
    fn find_heirs<'b>(&mut self, mut heirless: Vec<&'b Orphan<'b>>) -> Vec<&'b Orphan<'b>> {
        // A rotator removes its oldest files, so the newest bookmark is the likeliest to have an heir.
        heirless.sort_by_key(|it| Reverse(it.number));
        for wanted in [Claim::SameTime, Claim::Rotated, Claim::SavedAnew] {
            // A bookmark that has found its heir no longer stands in another's way.
            while self.grant_claims(&mut heirless, wanted) {}
        }
        heirless
    }

    /// Takes the bookmarks that find an heir out of `heirless`. Returns whether any did.
    fn grant_claims(&mut self, heirless: &mut Vec<&Orphan<'_>>, wanted: Claim) -> bool {
        // Content that several bookmarks begin, as with a banner, belongs to the one that has read most of it.
        let mut longest: HashMap<usize, u64> = HashMap::new();
        for orphan in heirless.iter() {
            for found in orphan.continued_by.iter().filter(|it| !it.is_repetitive) {
                if self.claim(orphan, *found).is_some() {
                    let bytes = longest.entry(found.file).or_default();
                    *bytes = found.bytes.max(*bytes);
                }
            }
        }
        let count = heirless.len();
        heirless.retain(|orphan| {
            let is_heir = |found: &&Match| {
                self.is_open(found)
                    && longest
                        .get(&found.file)
                        .is_none_or(|bytes| *bytes <= found.bytes)
                    && self.claim(orphan, **found) == Some(wanted)
            };
            let Some(heir) = orphan.continued_by.iter().find(is_heir) else {
                return true;
            };
            self.verdicts[heir.file] = Some(Verdict::Continues(orphan.number));
            false
        });
        heirless.len() < count
    }

    /// Whether no older file than the stranger has content that came after the orphan's.
    fn is_in_order(&self, orphan: &Orphan<'_>, stranger: &Present<'_>) -> bool {
        self.logs[stranger.log].iter().all(|&index| {
            let is_later = matches!(self.verdicts[index], Some(Verdict::Continues(number)) if number > orphan.number);
            !is_later || self.files[index].rank >= stranger.rank
        })
    }

    fn claim(&self, orphan: &Orphan<'_>, found: Match) -> Option<Claim> {
        let (old, stranger) = (orphan.progress, &self.files[found.file]);
        let new = stranger.file;
        let is_same_log = stranger.log == orphan.log
            || (!orphan.is_followed && name_of(stranger.log) == name_of(orphan.log));
        let has_same_time = new.stamp.modified_at == old.stamp.modified_at;
        let has_same_size = new.stamp.size == old.stamp.size;
        if new.identity == old.identity && stranger.is_live() {
            return Some(Claim::SavedAnew);
        }
        if new.identity == old.identity
            || (has_same_time && (is_same_log || found.is_distinctive()))
        {
            return Some(Claim::SameTime);
        }
        if is_same_log && stranger.is_live() {
            // Content returns to the log's own name only when an editor or rsync saves it anew.
            let has_grown = !old.is_gone && !has_same_size && !found.is_repetitive;
            let is_saved_anew = orphan.was_live() && (found.is_distinctive() || has_grown);
            return is_saved_anew.then_some(Claim::SavedAnew);
        }
        let is_rotated = if found.is_distinctive() {
            is_same_log
                || stranger.is_compressed
                || has_same_size
                || self.live.contains_key(orphan.log)
        } else if old.is_gone || old.is_compressed {
            false
        } else if orphan.was_live() {
            is_same_log || (stranger.is_compressed && !found.is_repetitive)
        } else {
            // A rotated file is removed in the end, and a later generation may then look like its copy.
            let may_be_replaced = is_named_after(&new.path, &old.path)
                || self.predates_live_file(orphan.log, old.identity.born_at);
            is_same_log && may_be_replaced && self.is_in_order(orphan, stranger)
        };
        is_rotated.then_some(Claim::Rotated)
    }

    fn find_early_copies(&mut self, heirless: &[&Orphan<'_>]) {
        for orphan in heirless {
            let old = orphan.progress;
            let is_early_copy = |found: &&Match| {
                let copy = &self.files[found.file];
                let is_of_live_file =
                    orphan.was_live() && copy.log == orphan.log && !found.is_repetitive;
                self.is_open(found)
                    && !copy.is_live()
                    && copy.file.identity != old.identity
                    && orphan.was_written_after(copy.file)
                    && (is_of_live_file || found.is_distinctive())
            };
            let copies = orphan.begun_by.iter().filter(is_early_copy);
            if let Some(longest) = copies.max_by_key(|it| it.bytes)
                && !old.is_gone
                && !old.is_compressed
            {
                self.verdicts[longest.file] = Some(Verdict::EarlyCopy(orphan.number));
            }
        }
    }

    fn find_copies(&mut self) {
        for (index, copy) in self.files.iter().enumerate() {
            if self.verdicts[index].is_none() {
                let mut verdicts = copy
                    .originals
                    .iter()
                    .filter_map(|it| self.as_copy(copy, *it));
                let remembered = copy.was_copy.then_some(Verdict::CopyOf(index));
                self.verdicts[index] = verdicts.next().or(remembered);
            }
        }
    }

    /// What it means that `copy` is a beginning of another file. `None` if it means nothing.
    fn as_copy(&self, copy: &Present<'_>, found: Match) -> Option<Verdict> {
        let original = &self.files[found.file];
        if !original.precedes(copy) {
            return None;
        }
        if found.is_distinctive() {
            return Some(Verdict::CopyOf(found.file));
        }
        if !original.is_live() {
            return None;
        }
        // Either the log has not been truncated since it was copied, or it has had the same lines again.
        let (old, new) = (original.file.stamp, copy.file.stamp);
        let is_backup = !found.is_repetitive && !has_number(&copy.file.path, copy.log);
        let is_written_since = old.modified_at > new.modified_at;
        Some(if !is_written_since && !copy.is_compressed {
            Verdict::CopyOf(found.file)
        } else if is_written_since && old.size == found.bytes {
            Verdict::New
        } else if is_backup {
            Verdict::CopyOf(found.file)
        } else if copy.idle_for < ROTATION_WAIT {
            Verdict::Undecided
        } else {
            Verdict::InDoubt(found.bytes)
        })
    }

    /// Finds the heirs that have only their content to show, and may be later generations that begin the same.
    fn question_heirs(&mut self, orphans: &[Orphan<'_>]) {
        for orphan in orphans.iter().filter(|it| !it.progress.is_unread()) {
            let inherits = Some(Verdict::Continues(orphan.number));
            let mut matches = orphan.continued_by.iter();
            if let Some(&heir) = matches.find(|it| self.verdicts[it.file] == inherits)
                && self.claim(orphan, heir) == Some(Claim::Rotated)
                && (self.is_no_copy(orphan, heir) || self.is_one_of_several(orphan, heir))
            {
                self.verdicts[heir.file] = Some(Verdict::Restarts(orphan.number));
            }
        }
    }

    /// Whether no rotator would have made the heir from the orphan's file, and its content proves little.
    fn is_no_copy(&self, orphan: &Orphan<'_>, found: Match) -> bool {
        let heir = &self.files[found.file];
        let mut files = self.logs[heir.log].iter().map(|it| self.files[*it].file);
        let was_truncated = files.any(|it| it.identity == orphan.progress.identity);
        if found.is_distinctive() || heir.is_compressed || was_truncated {
            return false;
        }
        // A generation that has its number is replaced only by an archive.
        heir.is_log_renamed || has_number(&orphan.progress.path, orphan.log)
    }

    /// Whether several new generations have the orphan's lines, and the orphan's own may have been removed.
    fn is_one_of_several(&self, orphan: &Orphan<'_>, found: Match) -> bool {
        let heir = &self.files[found.file];
        let mut has_rival = false;
        for &index in &self.logs[heir.log] {
            let other = &self.files[index];
            match self.verdicts[index] {
                // A rotator removes its oldest files first.
                Some(Verdict::Continues(number)) if number < orphan.number => return false,
                // What comes before a known generation is no later one.
                Some(Verdict::Continues(number))
                    if number > orphan.number && other.rank > heir.rank =>
                {
                    return false;
                }
                None | Some(Verdict::New | Verdict::InDoubt(_) | Verdict::Undecided) => {
                    let begins_alike = orphan.continued_by.iter().any(|it| it.file == index);
                    has_rival |= has_number(&other.file.path, other.log)
                        && (found.is_repetitive || begins_alike);
                }
                Some(_) => {}
            }
        }
        has_rival
    }

    /// Passes a log's bookmark to the oldest new file that begins with all that was read, and reads the log anew.
    ///
    /// If the log was truncated, that keeps its lines in order. If not, no more is stored twice than the file holds.
    fn find_truncations(&mut self) {
        for (index, live) in self.files.iter().enumerate() {
            let Some((number, progress)) = live.bookmark.filter(|_| live.is_live()) else {
                continue;
            };
            let members = &self.logs[live.log];
            let is_undecided = |it: &usize| self.verdicts[*it] == Some(Verdict::Undecided);
            if members.iter().any(is_undecided) {
                continue;
            }
            let heirs = members.iter().filter_map(|&other| {
                let copy = &self.files[other];
                if copy.has_left_log && self.verdicts[other].is_none() {
                    return Some((other, Verdict::Continues(number)));
                }
                let found = copy.originals.iter().find(|it| it.file == index)?;
                let is_heir = self.verdicts[other] == Some(Verdict::InDoubt(found.bytes))
                    && found.bytes >= progress.fingerprint.length
                    && !copy.file.is_beside;
                is_heir.then_some((other, Verdict::ContinuesInDoubt(number, found.bytes)))
            });
            if let Some((heir, verdict)) = heirs.min_by_key(|(it, _)| self.files[*it].rank) {
                self.verdicts[heir] = Some(verdict);
                self.verdicts[index] = Some(Verdict::New);
            }
        }
    }

    /// Marks the files that may be the heirs of these bookmarks after all.
    fn find_doubts(&mut self, heirless: &[&Orphan<'_>]) {
        for orphan in heirless {
            if orphan.progress.is_gone || orphan.progress.is_compressed {
                continue;
            }
            // A copy of a rotated file has all of it, unless its writer had not finished.
            let early_copies = orphan.begun_by.iter().filter(|it| {
                orphan.was_live() || orphan.was_written_after(self.files[it.file].file)
            });
            for found in orphan.continued_by.iter().chain(early_copies) {
                let stranger = &self.files[found.file];
                let may_be_heir = match stranger.log == orphan.log {
                    true => orphan.was_live() || !stranger.is_live(),
                    false => found.is_distinctive(),
                };
                if may_be_heir
                    && self.is_open(found)
                    && stranger.file.identity != orphan.progress.identity
                {
                    self.verdicts[found.file] = Some(Verdict::InDoubt(found.bytes));
                }
            }
            for found in &orphan.continued_by {
                if let Some(Verdict::Continues(number)) = self.verdicts[found.file]
                    && self.claim(orphan, *found).is_some()
                {
                    self.verdicts[found.file] =
                        Some(Verdict::ContinuesInDoubt(number, found.bytes));
                }
            }
        }
    }
}
