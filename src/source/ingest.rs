//! Where new events go: through `prepare`, to their queue, or to its fallback spool when they cannot be committed.

use std::collections::BTreeMap;

use super::prepare::Preparer;
use crate::alert::Alerter;
use crate::config::{Group, Layer, QueueName, Settings, setting};
use crate::error::{Error, Kind, Result};
use crate::event::{Fault, Mode, Reason};
use crate::queue::{
    Bookmark, BookmarkOwner, Frames, Lock, NewEvents, Opener, Prepared, Queue, QueueFolders,
    Receipt, RequestKey,
};

/// What became of one [`NewEvents`].
#[derive(Clone, Debug)]
pub struct IngestResult {
    pub receipt: Receipt,
    /// Why the events after `receipt.taken` are in the fallback spool, if they are.
    pub diverted: Option<Error>,
}

/// Stores events in one queue. If its folder or its spool is replaced, later events go to the new one.
pub struct Ingest {
    opener: Opener,
    pub settings: Settings,
    /// Made from `settings` when it is first needed.
    preparer: Option<Result<Option<Preparer>>>,
    queue: Option<OpenQueue>,
    fallback: Option<OpenQueue>,
    /// How many events have been taken with bookmarks, and how many dead letters they gave.
    counts: (u64, u64),
}

impl Ingest {
    /// Opens or creates nothing until there are events to store.
    pub fn new(opener: Opener, name: &QueueName) -> Self {
        Self {
            settings: opener.config.settings(name),
            opener,
            preparer: None,
            queue: None,
            fallback: None,
            counts: (0, 0),
        }
    }

    /// Creates the queue now. Fails only if it may not be created or a setting is bad; other errors show when events
    /// are stored.
    pub fn open(opener: &Opener, name: &QueueName, flags: &Layer) -> Result<Self> {
        let mut ingest = Self::new(opener.clone(), name);
        ingest.settings = ingest.settings.with_flags(flags);
        ingest.preparer()?;
        ingest.settings.expression(&setting::DEDUP_KEY)?;
        match ingest.queue() {
            Err(error) if error.kind == Kind::Usage => Err(error),
            _ => Ok(ingest),
        }
    }

    /// Refuses at once if the mode would, so that nobody waits for input that will not be taken.
    pub fn check_mode(&self, source: Option<&str>) -> Result<()> {
        if let Some(OpenQueue { queue, .. }) = &self.queue
            && let Ok(state) = queue.snapshot()
            && let Ok(Mode::Reject) = queue.mode_for(source, &state)
        {
            return Err(queue.closed_error(source));
        }
        Ok(())
    }

    /// Commits the batches together. Whatever a result has no refusal for is durable, here or in the fallback spool.
    pub fn accept(&mut self, batches: &mut [NewEvents<'_>]) -> Vec<IngestResult> {
        self.accept_requests(batches, &[])
    }

    /// The same, where `requests` has the key of each batch that is a request and may be a repeat.
    pub fn accept_requests(
        &mut self,
        batches: &mut [NewEvents<'_>],
        requests: &[Option<RequestKey>],
    ) -> Vec<IngestResult> {
        let preparer = match self.preparer() {
            Ok(Some(preparer)) => preparer,
            Ok(None) => return self.store(batches, requests),
            // Not even the fallback spool may have what `prepare` has not seen.
            Err(error) => {
                let result = IngestResult {
                    receipt: Receipt::refused(Mode::Open, error),
                    diverted: None,
                };
                return vec![result; batches.len()];
            }
        };
        let prepare = |batch: &NewEvents<'_>| self.prepare(&preparer, batch.frames);
        let mut prepared: Vec<Frames> = batches.iter().map(prepare).collect();
        let mut prepared_batches = Vec::with_capacity(batches.len());
        for (batch, frames) in batches.iter().zip(&mut prepared) {
            prepared_batches.push(NewEvents { frames, ..*batch });
        }
        let mut results = self.store(&mut prepared_batches, requests);
        for (result, frames) in results.iter_mut().zip(&prepared) {
            count_inputs(&mut result.receipt, frames, result.diverted.is_some());
        }
        results
    }

    fn store(
        &mut self,
        batches: &mut [NewEvents<'_>],
        requests: &[Option<RequestKey>],
    ) -> Vec<IngestResult> {
        let receipts = match self
            .queue()
            .and_then(|queue| queue.accept(batches, requests))
        {
            Ok(receipts) => receipts,
            Err(error) => vec![Receipt::refused(Mode::Open, error); batches.len()],
        };
        let mut results = Vec::with_capacity(batches.len());
        for (n, (batch, receipt)) in batches.iter().zip(receipts).enumerate() {
            results.push(match requests.get(n) {
                // The sender keeps what is refused. In the fallback spool, nothing would know a resend.
                Some(Some(key)) if key.is_relayed() => IngestResult {
                    receipt,
                    diverted: None,
                },
                _ => self.divert_refused(batch.frames, receipt),
            });
        }
        if let Some(queue) = &mut self.queue
            && results.iter().any(|it| it.receipt.may_have_raised_alert())
        {
            queue.alert(&self.settings);
        }
        if let Some(fallback) = &mut self.fallback
            && results.iter().any(|result| result.diverted.is_some())
        {
            fallback.alert(&self.settings);
        }
        results
    }

    pub fn bookmarks(&mut self, reader: BookmarkOwner) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.queue()?.queue.bookmarks(reader)
    }

    /// As [`Queue::accept_with_bookmarks`]. Nothing goes to the fallback spool, since the source keeps what is refused.
    pub fn accept_with_bookmarks(
        &mut self,
        events: NewEvents<'_>,
        reader: BookmarkOwner,
        expected: &[Bookmark],
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt> {
        let preparer = self.preparer()?;
        let prepared = preparer.map(|preparer| self.prepare(&preparer, events.frames));
        let queue = &self.queue()?.queue;
        let receipt = match prepared {
            None => queue.accept_with_bookmarks(events, reader, expected, next)?,
            Some(mut frames) => {
                let events = NewEvents {
                    frames: &mut frames,
                    ..events
                };
                let mut receipt = queue.accept_with_bookmarks(events, reader, expected, next)?;
                count_inputs(&mut receipt, &frames, false);
                receipt
            }
        };
        if let Some(queue) = &mut self.queue
            && receipt.may_have_raised_alert()
        {
            queue.alert(&self.settings);
        }
        self.counts.0 += receipt.taken as u64;
        self.counts.1 += receipt.dead as u64;
        Ok(receipt)
    }

    /// How many events have been taken with bookmarks since the last call, and how many dead letters they gave.
    pub fn take_counts(&mut self) -> (u64, u64) {
        std::mem::take(&mut self.counts)
    }

    pub fn begin_taking_files(&mut self) -> Result<Lock> {
        self.queue()?.queue.begin_taking_files()
    }

    pub fn warn(&self, message: &str) {
        self.opener
            .reporter
            .warn(&format!("{}: {message}", self.settings.queue));
    }

    /// Waits for the alerts that are being sent.
    pub fn finish(&mut self) {
        for queue in [&mut self.queue, &mut self.fallback].into_iter().flatten() {
            queue.finish_alerts();
        }
    }

    fn preparer(&mut self) -> Result<Option<Preparer>> {
        let made = self
            .preparer
            .get_or_insert_with(|| Preparer::of(&self.settings));
        made.clone()
    }

    fn prepare(&self, preparer: &Preparer, inputs: &Frames) -> Frames {
        preparer.run(inputs, |message| self.opener.reporter.warn(message))
    }

    fn queue(&mut self) -> Result<&OpenQueue> {
        let queue = match take_unless_replaced(&mut self.queue) {
            Some(queue) => queue,
            None => OpenQueue::new(&self.opener, &self.settings.queue, |opener, name| {
                Ok(opener
                    .create_queue(name)?
                    .with_settings(self.settings.clone()))
            })?,
        };
        Ok(self.queue.insert(queue))
    }

    fn fallback(&mut self) -> Result<&OpenQueue> {
        let queue = match take_unless_replaced(&mut self.fallback) {
            Some(queue) => queue,
            None => self.open_fallback()?,
        };
        Ok(self.fallback.insert(queue))
    }

    fn open_fallback(&self) -> Result<OpenQueue> {
        let settings = &self.settings;
        let Some(dir) = settings.path(&setting::FALLBACK_DIR) else {
            return Err(Error::failed("fallback_dir is not set"));
        };
        settings.require_trust(|group| group == Group::Intake)?;
        let opener = self.opener.elsewhere(&dir)?;
        OpenQueue::new(&opener, &settings.queue, |opener, name| {
            opener.create()?.force_queue(name)
        })
    }

    /// Moves what the queue refused to the fallback spool, if there is one. A refusal by the mode is final.
    fn divert_refused(&mut self, frames: &Frames, mut receipt: Receipt) -> IngestResult {
        let mut diverted = None;
        if self.settings.has(&setting::FALLBACK_DIR)
            && receipt.taken < frames.len()
            && let Some(mut cause) = receipt.refusal.take_if(|error| error.kind != Kind::Closed)
        {
            match self.store_in_fallback(frames, receipt.taken, &cause) {
                Ok(()) => diverted = Some(cause),
                Err(error) => {
                    cause.message += &format!("; fallback_dir failed too: {error}");
                    receipt.refusal = Some(cause);
                }
            }
        }
        IngestResult { receipt, diverted }
    }

    fn store_in_fallback(&mut self, frames: &Frames, first: usize, cause: &Error) -> Result<()> {
        let fallback = self.fallback()?;
        let mut letters = Frames::default();
        for n in first..frames.len() {
            let mut event = frames.event(n);
            // An invalid one keeps its reason, or a replay would send it on as if it were sound.
            if event.meta.died_of.is_none() {
                let fault = Fault::new(Reason::NotCommitted, &cause.message);
                event.meta.die(fault);
            }
            letters.push_event(&event);
        }
        let batch = NewEvents {
            frames: &mut letters,
            source: None,
            is_indivisible: true,
            obeys_mode: false,
        };
        match fallback.accept(&mut [batch], &[])?.remove(0).refusal {
            Some(refusal) => Err(refusal),
            None => Ok(()),
        }
    }
}

/// Makes the receipt for `prepared` one for the events that they were made from, which are all that the caller knows.
fn count_inputs(receipt: &mut Receipt, prepared: &Frames, is_diverted: bool) {
    let origins = prepared.origins.as_ref().expect("prepare notes them");
    let (kept, kept_inputs) = match receipt.refusal {
        Some(_) => (receipt.taken, origins.inputs_up_to(receipt.taken)),
        None => (prepared.len(), origins.input_count()),
    };
    receipt.prepared = Some(Prepared {
        taken: receipt.taken,
        ids: (0..kept).map(|n| prepared.id(n)).collect(),
        filtered: origins.filtered_among(kept_inputs),
    });
    receipt.taken = match is_diverted {
        true => origins.inputs_up_to(receipt.taken),
        false => kept_inputs,
    };
}

/// A queue, and the folders that it had when it was opened.
struct OpenQueue {
    queue: Queue,
    folders: QueueFolders,
    /// Made when the first dead letter is stored.
    alerter: Option<Alerter>,
}

impl OpenQueue {
    fn new(
        opener: &Opener,
        name: &QueueName,
        open_or_create: impl Fn(&Opener, &QueueName) -> Result<Queue>,
    ) -> Result<Self> {
        // The folders are noted before the queue is opened, so that a replacement in between shows as a change.
        let mut folders = QueueFolders::of(&opener.dir, name);
        if !folders.exist() {
            open_or_create(opener, name)?;
            folders = QueueFolders::of(&opener.dir, name);
        }
        Ok(Self {
            queue: open_or_create(opener, name)?,
            folders,
            alerter: None,
        })
    }

    fn is_replaced(&self) -> bool {
        QueueFolders::of(&self.queue.spool.dir, self.queue.name()) != self.folders
    }

    fn accept(
        &self,
        batches: &mut [NewEvents<'_>],
        requests: &[Option<RequestKey>],
    ) -> Result<Vec<Receipt>> {
        let receipts = self.queue.accept_requests(batches, requests)?;
        // The commit may have waited for a lock for a long time, and then gone to a folder that nobody reads.
        if self.is_replaced() {
            let name = self.queue.name();
            let message = format!("the queue {name} was replaced while events were being stored");
            return Err(Error::new(Kind::UnknownOutcome, message));
        }
        Ok(receipts)
    }

    /// `settings` are those of the queue that the events were meant for, also in a fallback spool.
    fn alert(&mut self, settings: &Settings) {
        let alerter = self
            .alerter
            .get_or_insert_with(|| Alerter::new(&self.queue.with_settings(settings.clone())));
        alerter.look();
    }

    fn finish_alerts(&mut self) {
        if let Some(alerter) = &mut self.alerter {
            alerter.finish();
        }
    }
}

fn take_unless_replaced(slot: &mut Option<OpenQueue>) -> Option<OpenQueue> {
    let mut queue = slot.take()?;
    if queue.is_replaced() {
        queue.finish_alerts();
        return None;
    }
    Some(queue)
}
