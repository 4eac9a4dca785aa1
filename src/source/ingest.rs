//! Where new events go: their queue, or its fallback spool when they cannot be committed there.

use crate::alert::Alerter;
use crate::config::{QueueName, Settings};
use crate::error::{Error, Kind, Result};
use crate::event::{Fault, Mode, Reason};
use crate::queue::Frames;
use crate::queue::{NewEvents, Opener, Queue, Receipt};

/// What became of one offer.
#[derive(Clone, Debug)]
pub struct IngestResult {
    pub receipt: Receipt,
    /// Why the events after `receipt.taken` are in the fallback spool, if they are.
    pub diverted: Option<Error>,
}

pub struct Ingest {
    opener: Opener,
    pub settings: Settings,
    queue: Option<Queue>,
    fallback: Option<Queue>,
    /// For the queue and for its fallback, once dead letters have gone there. Both alert by the queue's settings.
    alerters: [Option<Alerter>; 2],
}

impl Ingest {
    /// Fails only for a queue that may not be created. Other trouble shows when events are offered.
    pub fn open(opener: &Opener, name: &QueueName) -> Result<Self> {
        let settings = opener.config.settings(name);
        let mut ingest = Self {
            opener: opener.clone(),
            settings,
            queue: None,
            fallback: None,
            alerters: [None, None],
        };
        match ingest.queue() {
            Err(error) if error.kind == Kind::Usage => Err(error),
            _ => Ok(ingest),
        }
    }

    fn queue(&mut self) -> Result<&Queue> {
        Ok(match &mut self.queue {
            Some(queue) => queue,
            unopened => unopened.insert(self.opener.create_queue(&self.settings.queue)?),
        })
    }

    /// Refuses at once if the mode would, so that nobody waits for input that will not be taken.
    pub fn check_mode(&self, source: Option<&str>) -> Result<()> {
        let Some(queue) = &self.queue else {
            return Ok(());
        };
        match queue
            .snapshot()
            .and_then(|state| queue.mode_for(source, &state))
        {
            Ok(Mode::Reject) => Err(queue.closed_error(source)),
            _ => Ok(()),
        }
    }

    /// Commits the offers together. Whatever a result has no refusal for is durable, here or in the fallback spool.
    pub fn accept(&mut self, offers: &mut [NewEvents<'_>]) -> Vec<IngestResult> {
        let receipts = self
            .queue()
            .and_then(|queue| queue.accept(offers))
            .unwrap_or_else(|error| {
                vec![
                    Receipt {
                        mode: Mode::Open,
                        taken: 0,
                        dead: 0,
                        refusal: Some(error)
                    };
                    offers.len()
                ]
            });
        let results: Vec<IngestResult> = offers
            .iter()
            .zip(receipts)
            .map(|(offer, receipt)| self.land(offer.frames, receipt))
            .collect();
        let have_dead = [
            results.iter().any(|result| result.receipt.dead > 0),
            results.iter().any(|result| result.diverted.is_some()),
        ];
        for ((queue, alerter), has_dead) in [&self.queue, &self.fallback]
            .into_iter()
            .zip(&mut self.alerters)
            .zip(have_dead)
        {
            if let Some(queue) = queue.as_ref().filter(|_| has_dead) {
                let queue: Queue = Queue {
                    settings: self.settings.clone().into(),
                    ..queue.clone()
                };
                alerter.get_or_insert_with(|| Alerter::new(&queue)).look();
            }
        }
        results
    }

    fn land(&mut self, frames: &Frames, mut receipt: Receipt) -> IngestResult {
        let may_divert = self.settings.fallback_dir.is_some() && receipt.taken < frames.len();
        let Some(cause) = receipt
            .refusal
            .take_if(|refusal| may_divert && refusal.kind != Kind::Closed)
        else {
            return IngestResult {
                receipt,
                diverted: None,
            };
        };
        match self.divert(frames, receipt.taken, &cause) {
            Ok(()) => IngestResult {
                receipt,
                diverted: Some(cause),
            },
            Err(second) => {
                let message = format!("{cause}; fallback_dir failed too: {second}");
                IngestResult {
                    receipt: Receipt {
                        refusal: Some(Error { message, ..cause }),
                        ..receipt
                    },
                    diverted: None,
                }
            }
        }
    }

    fn divert(&mut self, frames: &Frames, from: usize, cause: &Error) -> Result<()> {
        let fallback = match (&mut self.fallback, &self.settings.fallback_dir) {
            (Some(queue), _) => queue,
            (unopened, dir) => {
                self.settings.require_trust(|key| key == "fallback_dir")?;
                let dir = self
                    .settings
                    .path("fallback_dir", dir.as_deref().unwrap_or(&self.opener.dir));
                unopened.insert(
                    self.opener
                        .elsewhere(&dir)?
                        .create()?
                        .force_queue(&self.settings.queue)?,
                )
            }
        };
        let mut letters = Frames::default();
        for n in from..frames.len() {
            let mut event = frames.event(n);
            // An invalid one keeps its reason, or a replay would send it on as if it were sound.
            if event.meta.died_of.is_none() {
                event
                    .meta
                    .die(Fault::new(Reason::NotCommitted, &cause.message));
            }
            letters.push_event(&event);
        }
        let offer = NewEvents {
            frames: &mut letters,
            source: None,
            is_indivisible: true,
            obeys_mode: false,
        };
        fallback
            .accept(&mut [offer])?
            .remove(0)
            .refusal
            .map_or(Ok(()), Err)
    }

    /// Waits for the alerts that are on their way.
    pub fn finish(&mut self) {
        self.alerters.iter_mut().flatten().for_each(Alerter::finish);
    }
}
