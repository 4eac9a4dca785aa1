//! Selections: which events a command is about. Every command selects here, so that all agree.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use memchr::memmem::Finder;

use super::{CauseName, IdSet, Queue, Spool};
use crate::config::{Code, Pattern, QueueName};
use crate::error::Result;
use crate::event::{Body, Event, Fault, Lane, Meta, Reason, Record, Time};
use crate::expr::Evaluator;
use crate::store::{Frame, Pos, Scanned, State, Stored};

/// Conditions that must all hold. Within `reasons`, `codes` or `causes`, any one will do.
#[derive(Default)]
pub struct Selection {
    pub ids: Option<IdSet>,
    pub reasons: Vec<Reason>,
    pub codes: Vec<Code>,
    pub causes: Vec<CauseName>,
    /// Must match somewhere in the message of the last failure.
    pub message: Option<Pattern>,
    pub labels: Vec<(String, String)>,
    /// At or after.
    pub since: Option<Time>,
    /// Before.
    pub until: Option<Time>,
    pub contains: Vec<Finder<'static>>,
    pub filter: Option<Evaluator>,
    pub limit: Option<u64>,
    /// How many have been picked, in all the queues so far.
    pub picked: u64,
    /// If there are any, only the events that these queues had at these points are picked.
    pub horizons: Option<BTreeMap<QueueName, Horizon>>,
}

/// A point in a queue's history. Unlike a time, it does not depend on any clock having been right.
#[derive(Clone, Copy, Default)]
pub struct Horizon {
    last_arrival: u64,
    dead_end: Pos,
}

impl Horizon {
    pub fn at(state: &State) -> Self {
        Self {
            last_arrival: state.last_arrival,
            dead_end: state.lane(Lane::Dead).end,
        }
    }

    /// Whether the event had arrived by then or, if it is dead, had died.
    fn includes(self, frame: &Frame<'_>) -> bool {
        match frame.span.lane {
            Lane::Dead => frame.span.start() < self.dead_end,
            _ => frame.arrival <= self.last_arrival,
        }
    }
}

/// A selected event, still in the scanner's buffer.
pub struct Selected<'a> {
    pub frame: &'a Frame<'a>,
    /// Its metadata, if the selection had to decode it.
    decoded: &'a mut Option<Meta>,
}

impl Selected<'_> {
    pub fn meta(&mut self) -> Scanned<Meta> {
        match self.decoded.take() {
            Some(meta) => Ok(meta),
            None => self.frame.meta(),
        }
    }

    /// Copies the event out of the scanner's buffer.
    pub fn into_stored(mut self) -> Scanned<Stored> {
        let event = Event {
            arrival: self.frame.arrival,
            meta: self.meta()?,
            payload: self.frame.payload.to_vec(),
        };
        Ok(Stored {
            span: self.frame.span,
            event: Box::new(event),
        })
    }
}

impl Selection {
    pub fn of_ids(ids: IdSet) -> Self {
        Self {
            ids: Some(ids),
            ..Self::default()
        }
    }

    pub fn is_at_limit(&self) -> bool {
        self.limit.is_some_and(|limit| self.picked >= limit)
    }

    /// Whether nothing more can be picked, at least in the queue that is being searched.
    pub fn is_finished(&self) -> bool {
        self.is_at_limit()
            || self.ids.as_ref().is_some_and(IdSet::are_all_found)
            || self.filter.as_ref().is_some_and(Evaluator::is_stopped)
    }

    /// An error if the filter went past a limit, which also finishes the selection.
    pub fn check_filter_limits(&self) -> Result<()> {
        let Some(filter) = &self.filter else {
            return Ok(());
        };
        let hint = "neither that record nor any after it was selected";
        filter
            .check_limits("--where")
            .map_err(|error| error.hint(hint))
    }

    /// Forgets a trial pass, such as the count that a confirmation shows.
    pub fn rewind_to(&mut self, picked: u64) {
        self.picked = picked;
        if let Some(ids) = &mut self.ids {
            ids.forget_found();
        }
    }

    /// Tests an event that is not in a spool, and counts it if it is picked.
    pub fn picks(&mut self, record: Record<'_>) -> bool {
        if let Some(ids) = &mut self.ids
            && !ids.mark_found(record.meta.id)
        {
            return false;
        }
        if !self.matches_text(record.payload) || !self.matches_record(record) {
            return false;
        }
        self.picked += 1;
        true
    }

    /// Tests a stored event, decoding no more of it than the conditions need.
    #[inline]
    fn pick(&mut self, queue: &str, event: &mut Selected<'_>) -> Scanned<bool> {
        let frame = event.frame;
        if let Some(ids) = &mut self.ids {
            let (id, _) = frame.id_and_format()?;
            if !ids.mark_found(id) {
                return Ok(false);
            }
        }
        if !self.matches_text(frame.payload) {
            return Ok(false);
        }
        if self.needs_meta() {
            let record = Record {
                queue,
                lane: frame.span.lane,
                meta: event.decoded.insert(frame.meta()?),
                payload: frame.payload,
            };
            if !self.matches_record(record) {
                return Ok(false);
            }
        } else if let Some(filter) = &mut self.filter {
            let (id, format) = frame.id_and_format()?;
            if !filter.accepts_payload(id, Body::of(format, frame.payload)) {
                return Ok(false);
            }
        }
        self.picked += 1;
        Ok(true)
    }

    #[inline]
    fn matches_text(&self, payload: &[u8]) -> bool {
        let is_found = |text: &Finder<'_>| text.find(payload).is_some();
        self.contains.iter().all(is_found)
    }

    #[inline]
    fn needs_meta(&self) -> bool {
        let filter = self.filter.as_ref();
        !self.reasons.is_empty()
            || !self.codes.is_empty()
            || !self.causes.is_empty()
            || self.message.is_some()
            || !self.labels.is_empty()
            || self.since.is_some()
            || self.until.is_some()
            || filter.is_some_and(|filter| !filter.sees_only_payload())
    }

    fn matches_record(&mut self, record: Record<'_>) -> bool {
        let meta = record.meta;
        let reason = meta.error.as_ref().map(|fault| fault.reason);
        if !self.reasons.is_empty() && !self.reasons.iter().any(|wanted| Some(*wanted) == reason) {
            return false;
        }
        let code = meta.error.as_ref().and_then(|fault| fault.code.as_ref());
        if !self.codes.is_empty() && !self.codes.iter().any(|wanted| Some(&wanted.0) == code) {
            return false;
        }
        for (name, value) in &self.labels {
            if meta.labels.get(name) != Some(value) {
                return false;
            }
        }
        let time = meta.time_in(record.lane);
        if self.since.is_some_and(|since| time < since)
            || self.until.is_some_and(|until| time >= until)
        {
            return false;
        }
        if !self.matches_message(meta.error.as_ref()) {
            return false;
        }
        match &mut self.filter {
            Some(filter) => filter.accepts(record),
            None => true,
        }
    }

    fn matches_message(&self, fault: Option<&Fault>) -> bool {
        let Some(fault) = fault else {
            return self.causes.is_empty() && self.message.is_none();
        };
        if !self.causes.is_empty() && !self.causes.contains(&CauseName::of(fault)) {
            return false;
        }
        let pattern = self.message.as_ref();
        pattern.is_none_or(|pattern| pattern.0.is_match(&fault.message))
    }
}

impl Queue {
    /// Visits the selected events of one lane, as of `state`, and reports any damage on the way.
    ///
    /// `visit` returns the damage if it cannot decode an event. `progress` is told the size of
    /// each event that is read.
    pub fn select(
        &self,
        lane: Lane,
        state: &State,
        selection: &mut Selection,
        mut progress: impl FnMut(u64),
        mut visit: impl FnMut(Selected<'_>) -> Result<Scanned<ControlFlow<()>>>,
    ) -> Result<()> {
        if let Some(ids) = &mut selection.ids {
            if !ids.has_checked_queues() {
                ids.check_queues(&self.spool.queue_names()?);
            }
            ids.enter_queue(self.name());
        }
        let mut scanner = self.store.scan(lane, state)?;
        let horizons = selection.horizons.as_ref();
        let horizon = horizons.map(|all| all.get(self.name()).copied().unwrap_or_default());
        let mut found = 0;
        let mut is_damaged = false;
        while !selection.is_finished() {
            // A frame is only ever borrowed here. Moving it about took a quarter of a listing's time.
            let flow = match scanner.next() {
                Ok(Some(Ok(ref frame))) => {
                    found += 1;
                    progress(frame.span.bytes());
                    if horizon.is_some_and(|horizon| !horizon.includes(frame)) {
                        continue;
                    }
                    let decoded = &mut None;
                    let mut event = Selected { frame, decoded };
                    match selection.pick(self.name().as_str(), &mut event) {
                        Ok(true) => visit(event)?,
                        Ok(false) => continue,
                        Err(damage) => Err(damage),
                    }
                }
                Ok(Some(Err(damage))) => Err(damage),
                Ok(None) => {
                    if !is_damaged && let Some(finding) = self.store.miscount(lane, state, found)? {
                        self.store.report_damage(&finding.to_string());
                    }
                    break;
                }
                Err(error) => return Err(error),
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

impl Spool {
    /// Visits the selected events of `lanes` in each of the queues, as [`Queue::select`] does.
    pub fn select(
        &self,
        names: &[QueueName],
        lanes: &[Lane],
        selection: &mut Selection,
        mut progress: impl FnMut(u64),
        mut visit: impl FnMut(&Queue, Selected<'_>) -> Result<Scanned<()>>,
    ) -> Result<()> {
        for queue in self.queues(names) {
            let queue = queue?;
            for lane in lanes {
                // Taken anew, so that an event that has moved here from an earlier lane is seen.
                let state = queue.snapshot()?;
                queue.select(*lane, &state, selection, &mut progress, |picked| {
                    Ok(visit(&queue, picked)?.map(ControlFlow::Continue))
                })?;
            }
        }
        Ok(())
    }
}
