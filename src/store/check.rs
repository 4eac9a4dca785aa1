//! Finding damage, and mending it.

use std::fmt;
use std::path::PathBuf;

use super::aux_file::{self, AuxFile};
use super::disk::{Access, File};
use super::lock::clear_mark;
use super::segment::{self, DATA_START, Segment};
use super::state::{Note, REST, State, Tally};
use super::{Damage, Owner, Store, Txn, quarantine, recover, state_file};
use crate::error::Result;
use crate::event::{Fault, Lane, Reason};

/// How many damaged places one pass over a lane mends. They fit in one commit.
const MAX_MENDED: usize = 256;
/// How often a lane is surveyed without the lock, before it is surveyed with writers kept waiting.
const UNLOCKED_TRIES: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Finding {
    #[serde(serialize_with = "path_as_text")]
    pub file: PathBuf,
    pub offset: Option<u64>,
    pub problem: String,
}

fn path_as_text<S: serde::Serializer>(
    path: &std::path::Path,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl From<&Damage> for Finding {
    fn from(damage: &Damage) -> Self {
        Self {
            file: damage.path.clone(),
            offset: Some(damage.span.from),
            problem: damage.problem.to_owned(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self
            .offset
            .map(|offset| format!(" at offset {offset}"))
            .unwrap_or_default();
        write!(
            f,
            "{} is damaged{place}: {}",
            self.file.display(),
            self.problem
        )
    }
}

/// What a full read of one lane found.
#[derive(Default)]
struct Survey {
    found: Tally,
    /// The first damaged places.
    damage: Vec<Damage>,
}

impl Store {
    fn survey(
        &self,
        lane: Lane,
        state: &State,
        report: &mut dyn FnMut(Finding),
        progress: &mut dyn FnMut(u64),
    ) -> Result<Survey> {
        let mut survey = Survey::default();
        let mut scanner = self.scan(lane, state)?.checking_gaps();
        while let Some(item) = scanner.next()? {
            match item.and_then(|frame| Ok((frame.span, frame.meta()?))) {
                Ok((span, meta)) => {
                    survey.found.add(span.bytes(), meta.died_of);
                    progress(span.bytes());
                }
                Err(damage) => {
                    report(Finding::from(&damage));
                    if survey.damage.len() < MAX_MENDED {
                        survey.damage.push(damage);
                    }
                }
            }
        }
        Ok(survey)
    }

    /// A finding if a whole scan of `lane` under `state` met `found` events, and nobody's removals explain that.
    pub fn miscount(&self, lane: Lane, state: &State, found: u64) -> Result<Option<Finding>> {
        let counted = state.count(lane);
        if found == counted
            || self
                .read_state()?
                .is_some_and(|now| now.lane(lane).epoch != state.lane(lane).epoch)
        {
            return Ok(None);
        }
        let problem = format!("it should hold {counted} events, and {found} can be read");
        Ok(Some(Finding {
            file: self.folder.path().join(segment::folder_name(lane)),
            offset: None,
            problem,
        }))
    }

    /// Reads everything and changes nothing. Returns how many events are sound, and how many are lost.
    pub fn verify(
        &self,
        report: &mut dyn FnMut(Finding),
        progress: &mut dyn FnMut(u64),
    ) -> Result<(u64, u64)> {
        let (state, is_stored) = self.state_or_estimate()?;
        if !is_stored {
            let problem =
                "it holds no usable state, and will be rebuilt from the segments".to_owned();
            report(Finding {
                file: self.folder.path().join(state_file::NAME),
                offset: Some(0),
                problem,
            });
        } else if let Some(file) = self.folder.open(state_file::NAME, Access::Read)? {
            // A sector that is being written just now is sound on a second look.
            let first_look = state_findings(&file)?;
            let second_look = if first_look.is_empty() {
                Vec::new()
            } else {
                state_findings(&file)?
            };
            for finding in second_look {
                if first_look.contains(&finding) {
                    report(finding);
                }
            }
        }
        for aux in AuxFile::ALL {
            if let Some(finding) = self.aux_file_finding(aux)? {
                report(finding);
            }
        }
        self.missing_bookmarks(&state)?
            .into_iter()
            .for_each(&mut *report);
        let mut sound = 0;
        let mut lost = 0;
        for lane in Lane::STORED {
            let survey = self.survey(lane, &state, report, progress)?;
            if lane.is_counted() {
                sound += survey.found.events;
            }
            if let Some(finding) = self.miscount(lane, &state, survey.found.events)? {
                if lane.is_counted() {
                    lost += state.count(lane).saturating_sub(survey.found.events);
                }
                report(finding);
            }
        }
        Ok((sound, lost))
    }

    fn aux_file_finding(&self, aux: AuxFile) -> Result<Option<Finding>> {
        let Some(copies) = aux_file::read_copies(&self.folder, aux)? else {
            return Ok(None);
        };
        let problem = if copies.content.is_some() {
            "one copy is unreadable"
        } else {
            "its content is lost"
        };
        let file = self.folder.path().join(aux.name());
        Ok(copies.damaged_at.map(|offset| Finding {
            file,
            offset: Some(offset),
            problem: problem.to_owned(),
        }))
    }

    fn missing_bookmarks(&self, state: &State) -> Result<Option<Finding>> {
        let is_expected = state.record(Owner::BookmarkFile).is_some();
        let is_missing = is_expected && !self.has_aux_file(AuxFile::Bookmarks)?;
        Ok(is_missing.then(|| Finding {
            file: self.folder.path().join(AuxFile::Bookmarks.name()),
            offset: None,
            problem: "it is missing".to_owned(),
        }))
    }

    /// Writes the state file and the auxiliary files afresh, if they have damaged parts.
    pub fn mend_files(&self, report: &mut dyn FnMut(Finding)) -> Result<()> {
        let lock = self.write_lock()?;
        let (file, commit) = recover::open_state(self, &lock.file)?;
        let findings = state_findings(&file)?;
        if !findings.is_empty() {
            quarantine::keep(self, &file, state_file::NAME, 0, REST)?;
            clear_mark(&lock.file)?;
            self.folder
                .replace(state_file::NAME, &state_file::image(&commit.state)?)?;
            for finding in findings {
                report(finding);
            }
        }
        self.missing_bookmarks(&commit.state)?
            .into_iter()
            .for_each(&mut *report);
        for aux in AuxFile::ALL {
            let (Some(finding), Some(file)) = (
                self.aux_file_finding(aux)?,
                self.folder.open(aux.name(), Access::Read)?,
            ) else {
                continue;
            };
            quarantine::keep(self, &file, aux.name(), 0, REST)?;
            match aux_file::read_copies(&self.folder, aux)?.and_then(|copies| copies.content) {
                Some(content) => aux_file::write_encoded(&self.folder, aux, &content)?,
                None => self.folder.remove(aux.name())?,
            }
            report(finding);
        }
        if self.missing_bookmarks(&commit.state)?.is_some() {
            aux_file::write(&self.folder, AuxFile::Bookmarks, &Vec::<u8>::new())?;
        }
        Ok(())
    }

    /// Moves the lane's damaged bytes to quarantine and corrects its counts. Returns how many events were lost.
    pub fn mend_lane(&self, lane: Lane, report: &mut dyn FnMut(Finding)) -> Result<u64> {
        let mut lost = 0;
        let mut tries = 0;
        loop {
            let txn = self.begin()?;
            let before = txn.state.clone();
            tries += 1;
            let kept_txn = if tries > UNLOCKED_TRIES {
                Some(txn)
            } else {
                drop(txn);
                None
            };
            let survey = self.survey(lane, &before, &mut drop, &mut drop)?;
            let believed = before.lane(lane);
            if survey.damage.is_empty() && survey.found == believed.tally {
                return Ok(lost);
            }
            let mut txn = match kept_txn {
                Some(txn) => txn,
                None => self.begin()?,
            };
            // Appends since the survey do not matter, unless they had to leave a damaged last segment behind.
            let now = txn.state.lane(lane);
            if now.epoch != believed.epoch
                || (now.end.segment != believed.end.segment && !survey.damage.is_empty())
            {
                continue;
            }
            let mut findings: Vec<Finding> = survey.damage.iter().map(Finding::from).collect();
            if findings.is_empty() {
                findings.extend(self.miscount(lane, &before, survey.found.events)?);
            }
            for damage in &survey.damage {
                self.set_aside(&mut txn, damage)?;
            }
            txn.state
                .lane_mut(lane)
                .tally
                .correct(&believed.tally, &survey.found);
            let mut missing = 0;
            if lane.is_counted() {
                missing = believed.tally.events.saturating_sub(survey.found.events);
                let extra = survey.found.events.saturating_sub(believed.tally.events);
                txn.state.totals.damaged += missing;
                txn.state.totals.accepted += extra;
            }
            txn.recount(lane);
            if let Some(first) = findings.first() {
                let fault = Fault::new(Reason::Invalid, &first.to_string());
                txn.state.damage = Some(Note::new(None, &fault, &[]));
            }
            txn.commit()?;
            for finding in findings {
                report(finding);
            }
            lost += missing;
            tries = 0;
            if survey.damage.len() < MAX_MENDED {
                return Ok(lost);
            }
        }
    }

    fn set_aside(&self, txn: &mut Txn<'_>, damage: &Damage) -> Result<()> {
        let span = damage.span;
        let Some(found) = self.segment(span.lane, span.segment, Access::Write)? else {
            return Ok(());
        };
        let label = format!("{}-{}", segment::folder_name(span.lane), span.segment);
        self.using_reserve(|| quarantine::keep(self, &found.file, &label, span.from, span.to))?;
        if span.to <= DATA_START {
            Segment::write_header(&found)?;
            return found.file.sync();
        }
        txn.remove_bytes(span, true);
        Ok(())
    }
}

fn state_findings(file: &File) -> Result<Vec<Finding>> {
    let finding = |sectors: std::ops::Range<u64>| Finding {
        file: file.path().to_owned(),
        offset: Some(sectors.start),
        problem: "a sector fails its checksum, and another copy stands in for it".to_owned(),
    };
    Ok(state_file::damaged_sectors(file)?
        .into_iter()
        .map(finding)
        .collect())
}
