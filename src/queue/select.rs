//! Selections: which events a command is about. Every command picks its events here, so that they all agree.

use std::ops::ControlFlow;

use memchr::memmem::Finder;

use super::Queue;
use crate::config::Code;
use crate::error::Result;
use crate::event::{Body, Id, Lane, Meta, Reason, Record, Time};
use crate::expr::Jq;
use crate::store::{Frame, Scanned, State};

/// Ids to look for, in full or as [`Id::short`], and which of them have turned up.
pub struct IdSet {
    ids: Vec<Id>,
    found: Vec<bool>,
    missing: usize,
}

impl IdSet {
    pub fn new(mut ids: Vec<Id>) -> Self {
        ids.sort_unstable();
        ids.dedup();
        Self {
            found: vec![false; ids.len()],
            missing: ids.len(),
            ids,
        }
    }

    fn tick_off(&mut self, id: Id) -> bool {
        // A short id stands for one event, even in the one case in millions where two end alike.
        let by_short = || {
            self.ids
                .binary_search(&id.short())
                .ok()
                .filter(|place| !self.found[*place])
        };
        let Some(place) = self.ids.binary_search(&id).ok().or_else(by_short) else {
            return false;
        };
        self.missing -= usize::from(!std::mem::replace(&mut self.found[place], true));
        true
    }

    fn restart(&mut self) {
        self.found.fill(false);
        self.missing = self.ids.len();
    }

    pub fn missing(&self) -> impl Iterator<Item = Id> {
        self.ids
            .iter()
            .zip(&self.found)
            .filter(|(_, found)| !**found)
            .map(|(id, _)| *id)
    }
}

/// Conditions that must all hold. Within `reasons` and within `codes`, any one will do.
#[derive(Default)]
pub struct Selection {
    pub ids: Option<IdSet>,
    pub reasons: Vec<Reason>,
    pub codes: Vec<Code>,
    pub labels: Vec<(String, String)>,
    /// At or after.
    pub since: Option<Time>,
    /// Before.
    pub until: Option<Time>,
    pub contains: Vec<Finder<'static>>,
    pub filter: Option<Jq>,
    pub limit: Option<u64>,
    /// How many have been picked, in all the queues so far.
    pub picked: u64,
}

/// A selected event, still in the scanner's buffer.
pub struct Selected<'a> {
    pub frame: Frame<'a>,
    /// Its metadata, if the selection had to decode it.
    decoded: Option<Meta>,
}

impl Selected<'_> {
    pub fn meta(&mut self) -> Scanned<Meta> {
        self.decoded.take().map_or_else(|| self.frame.meta(), Ok)
    }
}

impl Selection {
    pub fn is_at_limit(&self) -> bool {
        self.limit.is_some_and(|limit| self.picked >= limit)
    }

    /// Whether nothing more can be picked.
    pub fn is_finished(&self) -> bool {
        self.is_at_limit() || self.ids.as_ref().is_some_and(|ids| ids.missing == 0)
    }

    /// Forgets a trial pass, such as the count that a confirmation shows.
    pub fn rewind_to(&mut self, picked: u64) {
        self.picked = picked;
        self.ids.as_mut().map(IdSet::restart);
    }

    /// The conditions that can be tested without decoding anything.
    fn admits_bytes(&mut self, id: impl FnOnce() -> Scanned<Id>, payload: &[u8]) -> Scanned<bool> {
        Ok(match &mut self.ids {
            Some(ids) => ids.tick_off(id()?),
            None => true,
        } && self
            .contains
            .iter()
            .all(|text| text.find(payload).is_some()))
    }

    fn needs_meta(&self) -> bool {
        !(self.reasons.is_empty() && self.codes.is_empty() && self.labels.is_empty())
            || (self.since.is_some()
                || self.until.is_some()
                || self
                    .filter
                    .as_ref()
                    .is_some_and(|filter| !filter.sees_only_payload()))
    }

    fn admits_meta(&mut self, record: Record<'_>) -> bool {
        let error = record.meta.error.as_ref();
        let time = record.meta.time_in(record.lane);
        let code = error.and_then(|fault| fault.code.as_ref());
        (self.reasons.is_empty() || error.is_some_and(|fault| self.reasons.contains(&fault.reason)))
            && (self.codes.is_empty() || self.codes.iter().any(|wanted| Some(&wanted.0) == code))
            && self
                .labels
                .iter()
                .all(|(name, value)| record.meta.labels.get(name) == Some(value))
            && self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time < until)
            && self
                .filter
                .as_mut()
                .is_none_or(|filter| filter.accepts(record))
    }

    /// Tests an event that is not in a spool, and counts it if it is picked.
    pub fn picks(&mut self, record: Record<'_>) -> bool {
        let is_picked = self.admits_bytes(|| Ok(record.meta.id), record.payload) == Ok(true)
            && self.admits_meta(record);
        self.picked += u64::from(is_picked);
        is_picked
    }

    #[inline]
    fn pick<'a>(&mut self, queue: &str, frame: Frame<'a>) -> Scanned<Option<Selected<'a>>> {
        if !self.admits_bytes(|| Ok(frame.id_and_format()?.0), frame.payload)? {
            return Ok(None);
        }
        let decoded = self.needs_meta().then(|| frame.meta()).transpose()?;
        if let Some(meta) = &decoded
            && !self.admits_meta(Record {
                queue,
                lane: frame.span.lane,
                meta,
                payload: frame.payload,
            })
        {
            return Ok(None);
        }
        if let Some(filter) = self.filter.as_mut().filter(|_| decoded.is_none()) {
            let (id, format) = frame.id_and_format()?;
            if !filter.accepts_payload(id, Body::of(format, frame.payload)) {
                return Ok(None);
            }
        }
        self.picked += 1;
        Ok(Some(Selected { frame, decoded }))
    }
}

impl Queue {
    /// Visits the selected events of one lane, as of `state`, and reports any damage on the way.
    /// `visit` gives back the damage if it cannot decode an event. `progress` is told of every byte read.
    pub fn select(
        &self,
        lane: Lane,
        state: &State,
        selection: &mut Selection,
        mut progress: impl FnMut(u64),
        mut visit: impl FnMut(Selected<'_>) -> Result<Scanned<ControlFlow<()>>>,
    ) -> Result<()> {
        let mut scanner = self.store.scan(lane, state)?;
        let mut found = 0;
        let mut is_damaged = false;
        while !selection.is_finished() {
            let Some(item) = scanner.next()? else {
                if !is_damaged && let Some(finding) = self.store.miscount(lane, state, found)? {
                    self.store.report_damage(&finding.to_string());
                }
                break;
            };
            let picked = item.and_then(|frame| {
                found += 1;
                progress(frame.span.bytes());
                selection.pick(self.name().as_str(), frame)
            });
            let flow = match picked {
                Ok(Some(picked)) => visit(picked)?,
                Ok(None) => continue,
                Err(damage) => Err(damage),
            };
            match flow {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => break,
                Err(damage) => {
                    is_damaged = true;
                    self.store.report_damage(&damage.to_string());
                }
            }
        }
        Ok(())
    }
}
