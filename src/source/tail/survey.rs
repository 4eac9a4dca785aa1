//! Gathering the facts that [`super::decision`] goes by, and turning its verdicts into a plan.
//!
//! A file is compared only with the files and bookmarks of its own log, and with bookmarks that begin as it does.
//! So the work grows in step with the number of files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::clock::Clock;
use super::content::{Obstacle, is_cut_short};
use super::decision::{DISTINCTIVE_BYTES, Match, Orphan, Present, Verdict, decide};
use super::evidence::{Examiner, is_own_file, is_repetitive};
use super::facts::Facts;
use super::ledger::{Change, Ledger, Progress};
use super::listing::{Listing, Patterns, Stamp, Whereabouts};
use super::names::{self, Logs, name_of};
use super::plan::{Plan, Task, Unsettled};

/// Among files that all begin alike, a stranger is compared with this many of the newest.
const MAX_ORIGINALS: usize = 8;
/// How long an archive that gives no content yet is taken to be in the making.
const ARCHIVE_WAIT: Duration = Duration::from_secs(60);

pub struct Survey<'a> {
    pub ledger: &'a Ledger,
    pub patterns: &'a Patterns,
    pub listing: &'a Listing,
    pub examiner: Examiner,
    pub clock: &'a dyn Clock,
}

impl<'a> Survey<'a> {
    pub fn plan(&self) -> Result<Plan, Unsettled> {
        let mut plan = Plan::default();
        let mut logs = Logs::default();
        for file in &self.listing.files {
            logs.add(&file.path);
        }
        for progress in self.ledger.files.values() {
            logs.add(&progress.log);
        }
        let mut files = self.find_own_files(&logs, &mut plan)?;
        question_rewritten_files(&mut files, &mut plan);
        let mut orphans = self.orphans(&logs, &plan);
        let bereft = orphans.iter().filter(|it| !it.progress.is_gone);
        let bereft: HashSet<&str> = bereft.map(|it| it.log).collect();
        // A large copy is settled, unless it is needed as an heir.
        files.retain(|it| {
            !it.was_copy || it.file.stamp.size < DISTINCTIVE_BYTES || bereft.contains(it.log)
        });
        let mut facts = self.read_strangers(files, &mut plan)?;
        facts.sort_generations();
        self.compare_with_orphans(&mut facts, &mut orphans, &mut plan)?;
        self.compare_within_logs(&mut facts, &mut plan)?;
        self.compare_with_live_files(&mut facts, &mut plan)?;
        let verdicts = decide(&facts.files, &orphans);
        self.make_tasks(&facts, &verdicts, &logs, &mut plan);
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

    fn find_own_files(
        &self,
        logs: &Logs<'a>,
        plan: &mut Plan,
    ) -> Result<Vec<Present<'a>>, Unsettled> {
        // Where an inode has had several bookmarks, this keeps the newest.
        let bookmarks = self.ledger.files.iter();
        let by_identity: HashMap<_, _> = bookmarks.map(|(n, it)| (it.identity, (*n, it))).collect();
        let mut files = Vec::new();
        for file in &self.listing.files {
            let mut bookmark = by_identity.get(&file.identity).copied();
            if let Some((number, progress)) = bookmark {
                let is_own = plan.unless_failed(file, is_own_file(progress, file))?;
                if is_own == Some(false) {
                    bookmark = None;
                } else {
                    plan.numbers.insert(file.identity, number);
                }
                if is_own.is_none() {
                    continue;
                }
            }
            let copy = self.ledger.copies.get(&file.identity);
            files.push(Present {
                file,
                log: logs.log_of(bookmark.map_or(&file.path, |(_, it)| &it.log)),
                is_compressed: bookmark.is_some_and(|(_, it)| it.is_compressed),
                idle_for: self.clock.age(file.stamp.modified_at),
                rank: 0,
                bookmark,
                was_copy: bookmark.is_none() && copy.is_some_and(|it| it.has_stamp(file.stamp)),
                is_repetitive: false,
                originals: Vec::new(),
                has_left_log: false,
                is_log_renamed: false,
            });
        }
        Ok(files)
    }

    fn orphans(&self, logs: &Logs<'a>, plan: &Plan) -> Vec<Orphan<'a>> {
        let claimed: BTreeSet<u64> = plan.numbers.values().copied().collect();
        let mut orphans = Vec::new();
        for (&number, progress) in &self.ledger.files {
            if claimed.contains(&number) {
                continue;
            }
            // Another command's file is an orphan only if it has surely left its place.
            let is_followed = progress.is_followed_by(self.patterns);
            if is_followed || progress.whereabouts() == Whereabouts::Left {
                orphans.push(Orphan {
                    number,
                    progress,
                    log: logs.log_of(&progress.log),
                    is_followed,
                    continued_by: Vec::new(),
                    begun_by: Vec::new(),
                });
            }
        }
        orphans
    }

    /// Leaves out the strangers that cannot be read, and rotated names that have no content yet.
    fn read_strangers(
        &self,
        files: Vec<Present<'a>>,
        plan: &mut Plan,
    ) -> Result<Facts<'a>, Unsettled> {
        let mut facts = Facts::default();
        let mut empty_files = Vec::new();
        for mut present in files {
            let (file, index) = (present.file, facts.files.len());
            if present.bookmark.is_none() && file.stamp.size > 0 {
                plan.has_met_strangers |= !present.was_copy;
                let head = match self.examiner.head(file) {
                    Err(Obstacle::Failed(_)) if file.is_beside => continue,
                    Err(Obstacle::Failed(error))
                        if is_cut_short(&error)
                            && self.clock.age(file.stamp.changed_at) < ARCHIVE_WAIT =>
                    {
                        continue;
                    }
                    head => plan.unless_failed(file, head)?,
                };
                let Some(head) = head else { continue };
                present.is_compressed = head.is_compressed;
                present.is_repetitive = is_repetitive(&head.bytes);
                if !head.bytes.is_empty() {
                    facts.heads.insert(index, head);
                }
            }
            if present.bookmark.is_some() || present.is_live() || facts.heads.contains_key(&index) {
                facts.logs.entry(present.log).or_default().push(index);
                facts.files.push(present);
            } else if !present.is_compressed {
                empty_files.push(present);
            }
        }
        facts.find_renamed_logs(&empty_files);
        Ok(facts)
    }

    fn compare_with_orphans(
        &self,
        facts: &mut Facts<'a>,
        orphans: &mut [Orphan<'a>],
        plan: &mut Plan,
    ) -> Result<(), Unsettled> {
        let mut by_log: HashMap<&str, Vec<usize>> = HashMap::new();
        let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
        let mut by_start: HashMap<u32, Vec<usize>> = HashMap::new();
        for (index, orphan) in orphans.iter().enumerate() {
            by_log.entry(orphan.log).or_default().push(index);
            if !orphan.is_followed {
                by_name.entry(name_of(orphan.log)).or_default().push(index);
            }
            if let Some(crc) = orphan.progress.fingerprint.crc_of_first(DISTINCTIVE_BYTES) {
                by_start.entry(crc).or_default().push(index);
            }
        }
        for &index in facts.logs.values().flatten() {
            let (stranger, Some(head)) = (&facts.files[index], facts.heads.get(&index)) else {
                continue;
            };
            let start = head.bytes.get(..DISTINCTIVE_BYTES as usize);
            let start = start.filter(|_| !stranger.is_repetitive);
            let alike = start.and_then(|bytes| by_start.get(&crc32fast::hash(bytes)));
            let candidates = [
                by_log.get(stranger.log),
                by_name.get(name_of(stranger.log)),
                alike,
            ];
            let candidates = candidates.into_iter().flatten().flatten();
            let candidates = Vec::from_iter(candidates.copied().collect::<BTreeSet<_>>());
            if candidates.is_empty() {
                continue;
            }
            let prints: Vec<_> = candidates
                .iter()
                .map(|it| &orphans[*it].progress.fingerprint)
                .collect();
            let comparison = self.examiner.compare(stranger.file, &prints);
            let Some(comparison) = plan.unless_failed(stranger.file, comparison)? else {
                facts.heads.remove(&index);
                continue;
            };
            let shared = |bytes: u64| Match {
                file: index,
                bytes,
                is_repetitive: stranger.is_repetitive
                    || head.bytes.get(..bytes as usize).is_some_and(is_repetitive),
            };
            for at in comparison.contains {
                orphans[candidates[at]]
                    .continued_by
                    .push(shared(prints[at].length));
            }
            let is_whole = comparison.has_ended || !comparison.begins.is_empty();
            for at in comparison.begins {
                orphans[candidates[at]]
                    .begun_by
                    .push(shared(comparison.own.length));
            }
            if is_whole {
                facts.prints.insert(index, comparison.own);
            }
        }
        Ok(())
    }

    /// Finds, for each stranger under a rotated name, the files of its log that begin with all of it.
    fn compare_within_logs(&self, facts: &mut Facts<'a>, plan: &mut Plan) -> Result<(), Unsettled> {
        for members in facts.logs.values() {
            let is_rotated_stranger =
                |it: &usize| facts.heads.contains_key(it) && !facts.files[*it].is_live();
            let strangers: Vec<usize> = members
                .iter()
                .copied()
                .filter(is_rotated_stranger)
                .collect();
            if strangers.is_empty() {
                continue;
            }
            let mut own_heads = HashMap::new();
            for &index in members
                .iter()
                .filter(|it| facts.files[**it].bookmark.is_some())
            {
                let file = facts.files[index].file;
                let head = plan.unless_failed(file, self.examiner.head(file))?;
                own_heads.extend(head.map(|head| (index, head)));
            }
            let head_of = |index: &usize| facts.heads.get(index).or(own_heads.get(index));
            let ranked = members.iter().rev().enumerate();
            let mut by_head: Vec<_> = ranked
                .filter_map(|(rank, it)| Some((head_of(it)?, rank, *it)))
                .collect();
            by_head.sort_by(|a, b| a.0.bytes.cmp(&b.0.bytes));
            for index in strangers {
                let (copy, head) = (facts.files[index].file, &facts.heads[&index]);
                let first = by_head.partition_point(|it| it.0.bytes < head.bytes);
                let alike = by_head[first..]
                    .iter()
                    .take_while(|it| it.0.bytes.starts_with(&head.bytes));
                let mut alike: Vec<_> = alike.filter(|it| it.2 != index).collect();
                alike.sort_by_key(|(head, rank, _)| (head.is_compressed, *rank));
                for &(original_head, _, original) in alike.into_iter().take(MAX_ORIGINALS) {
                    let file = facts.files[original].file;
                    let shared = self
                        .examiner
                        .shared_bytes((copy, head), (file, original_head));
                    if let Some(bytes) = plan.unless_failed(copy, shared)?.flatten() {
                        let is_repetitive =
                            facts.files[index].is_repetitive || is_repetitive(&original_head.bytes);
                        facts.files[index].originals.push(Match {
                            file: original,
                            bytes,
                            is_repetitive,
                        });
                    }
                }
            }
        }
        Ok(())
    }

    /// Finds the copies of logs that were truncated, and have since got all that was read from them again.
    fn compare_with_live_files(
        &self,
        facts: &mut Facts<'a>,
        plan: &mut Plan,
    ) -> Result<(), Unsettled> {
        for members in facts.logs.values() {
            let Some((&live, rotated)) = members.split_last() else {
                continue;
            };
            let Some((_, read)) = facts.files[live]
                .bookmark
                .filter(|_| facts.files[live].is_live())
            else {
                continue;
            };
            for index in rotated.iter().filter(|it| facts.heads.contains_key(it)) {
                let copy = &mut facts.files[*index];
                if copy.file.stamp.modified_at >= read.stamp.modified_at
                    && copy.originals.iter().all(|it| it.file != live)
                {
                    let comparison = self.examiner.compare(copy.file, &[&read.fingerprint]);
                    let comparison = plan.unless_failed(copy.file, comparison)?;
                    copy.has_left_log = comparison.is_some_and(|it| !it.contains.is_empty());
                }
            }
        }
        Ok(())
    }

    fn make_tasks(
        &self,
        facts: &Facts<'a>,
        verdicts: &[Verdict],
        logs: &Logs<'a>,
        plan: &mut Plan,
    ) {
        let mut newest: HashMap<&str, (u64, &Progress)> = HashMap::new();
        for (number, progress) in &self.ledger.files {
            newest.insert(logs.log_of(&progress.log), (*number, progress));
        }
        let mut by_age: Vec<_> = facts.logs.iter().collect();
        by_age.sort_by_key(|(_, members)| facts.files[members[0]].file.stamp.modified_at);
        for (log, members) in by_age {
            let newest = newest.get(log);
            let mut tasks = Vec::new();
            for &index in members {
                let task =
                    self.task_for(facts, index, verdicts[index], newest.map(|it| it.1), plan);
                tasks.extend(task);
            }
            // Bookmarks are numbered in the order of their content.
            tasks.sort_by_key(|it| (it.file.path == **log, it.number.unwrap_or(u64::MAX)));
            if !tasks.is_empty() {
                plan.logs.push((newest.map(|it| it.0), tasks));
            }
        }
    }

    /// `newest` is the newest bookmark of the file's log. `None` if there is nothing to read.
    fn task_for(
        &self,
        facts: &Facts<'a>,
        index: usize,
        verdict: Verdict,
        newest: Option<&Progress>,
        plan: &mut Plan,
    ) -> Option<Task> {
        let present = &facts.files[index];
        let file = present.file;
        let mut task = Task {
            file: file.clone(),
            log: present.log.to_owned(),
            number: None,
            is_rotated: facts.is_rotated(present),
            doubtful_bytes: match verdict {
                Verdict::InDoubt(bytes) | Verdict::ContinuesInDoubt(_, bytes) => bytes,
                Verdict::Restarts(number) => self.ledger.files[&number].fingerprint.length,
                _ => 0,
            },
        };
        match verdict {
            Verdict::Continues(number)
            | Verdict::ContinuesInDoubt(number, _)
            | Verdict::Restarts(number)
            | Verdict::EarlyCopy(number) => {
                let old = &self.ledger.files[&number];
                task.number = Some(number);
                task.is_rotated |= old.is_rotated || name_of(&old.path) != name_of(&file.path);
                if present.bookmark.is_some() {
                    let is_done = old.is_caught_up && old.has_stamp(file.stamp) && !old.is_gone;
                    // One that no pattern covers is looked for under its last name.
                    let is_misplaced = file.is_beside && old.path != file.path;
                    return (!is_done || is_misplaced).then_some(task);
                }
                if std::mem::take(&mut task.doubtful_bytes) > old.own_header_bytes() {
                    plan.doubtful_heirs.push(file.path.clone());
                }
                let kept = match verdict {
                    Verdict::Restarts(_) => old.unread(),
                    Verdict::EarlyCopy(_) => old.cut_to(&facts.prints[&index]),
                    _ => old.clone(),
                };
                let progress = facts.inherited(kept, index, &task);
                plan.numbers.insert(file.identity, number);
                plan.changes.push(Change::File(number, Some(progress)));
            }
            Verdict::CopyOf(original) => {
                let is_sure = present
                    .originals
                    .iter()
                    .any(|it| it.file == original && !it.is_repetitive);
                if is_sure && !present.was_copy {
                    plan.copies
                        .push((file.clone(), facts.files[original].file.identity));
                }
                return None;
            }
            Verdict::Undecided => {
                plan.undecided_logs.insert(task.log);
                return None;
            }
            Verdict::New | Verdict::InDoubt(_) => {
                // Of the files that no pattern covers, only generations that came and went between two looks are read.
                let is_missed = names::is_numbered_after(&file.path, present.log)
                    && newest.is_some_and(|it| file.stamp.modified_at > it.stamp.modified_at);
                let has_content = facts.heads.contains_key(&index) || present.bookmark.is_some();
                if !has_content || (file.is_beside && !is_missed) {
                    return None;
                }
                // Any bookmark that it had has passed to its copy.
                plan.numbers.remove(&file.identity);
            }
        }
        if self.ledger.copies.contains_key(&file.identity) {
            plan.changes.push(Change::Copy(file.identity, None));
        }
        Some(task)
    }
}

/// A short log that was written to and has not grown was truncated, and got the same bytes again. If a new file has
/// appeared beside it, the log becomes a stranger, so that the bookmark can pass to its copy.
fn question_rewritten_files(files: &mut [Present<'_>], plan: &mut Plan) {
    let strangers = files
        .iter()
        .filter(|it| it.bookmark.is_none() && !it.was_copy);
    let rotated: HashSet<&str> = strangers.map(|it| it.log).collect();
    for present in files
        .iter_mut()
        .filter(|it| it.is_live() && rotated.contains(it.log))
    {
        let now = present.file.stamp;
        let is_rewritten =
            |then: Stamp| then.size == now.size && then.modified_at < now.modified_at;
        if now.size < DISTINCTIVE_BYTES
            && present
                .bookmark
                .take_if(|(_, it)| is_rewritten(it.stamp))
                .is_some()
        {
            plan.numbers.remove(&present.file.identity);
        }
    }
}
