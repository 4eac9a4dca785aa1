//! One of a queue's inputs, through the visits of a run. It needs no role, so it goes on whatever holds the sending up.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::caller::{Haul, Inlet, InputTrouble};
use super::forwarder::{Shared, Visit};
use super::scheduler::Next;
use crate::alert::Alerter;
use crate::config::{Settings, setting};
use crate::error::{Error, Kind, Result};
use crate::queue::{COLLECTING_NOTE_INTERVAL, Spool};

/// How many times in a row another process may get in the way with nothing stored, before that is a trouble.
const MAX_TIMES_BUSY: u32 = 3;
/// How many of one visit's troubles the caller is told of. `status` counts them all.
const MAX_TOLD: usize = 20;
const BUSY_WAIT: Duration = Duration::from_millis(200);

/// The spool and an input's settings, as they were last loaded.
pub struct InputSetup {
    pub spool: Spool,
    pub input: Settings,
    /// Those of its queue, with the options of the command.
    pub queue: Arc<Settings>,
}

#[derive(Default)]
pub struct Collector {
    /// `None` if the settings no longer have the input.
    setup: Option<Arc<InputSetup>>,
    inlet: Option<Box<dyn Inlet>>,
    alerter: Option<Alerter>,
    /// When it last noted in the queue that it is collecting.
    noted_at: Option<Instant>,
    times_busy: u32,
    /// Whether the queue has had a chance to send since it was found full, and nothing has been stored since.
    has_waited_for_room: bool,
    /// The troubles that are known to be on record.
    recorded: Option<Vec<String>>,
    /// The troubles that the caller has been told of. It is not told again while they last.
    told: Vec<String>,
}

impl Collector {
    pub fn new(setup: InputSetup) -> Self {
        let mut collector = Self::default();
        collector.reload(Some(setup));
        collector
    }

    pub fn reload(&mut self, setup: Option<InputSetup>) {
        self.setup = setup.map(Arc::new);
        self.inlet = None;
        self.alerter = None;
        self.recorded = None;
    }

    pub fn is_open(&self) -> bool {
        self.inlet.is_some()
    }

    /// Frees its descriptors until the next visit.
    pub fn close(&mut self) {
        self.inlet = None;
    }

    /// Collects until there is no more, or `should_stop` says so. `may_resume` says whether it may then go on later.
    pub fn visit(
        &mut self,
        shared: &Shared<'_>,
        should_stop: &dyn Fn() -> bool,
        may_resume: &dyn Fn() -> bool,
    ) -> Visit {
        let follows = shared.options.follow;
        let Some(setup) = self.setup.clone() else {
            let next = if follows {
                Next::OnChange(None)
            } else {
                Next::Never
            };
            return Visit {
                next,
                has_delivered: false,
            };
        };
        let input = &setup.input;
        let has_stopped = Cell::new(false);
        let haul = self.collect(&setup, shared, &|| {
            has_stopped.set(has_stopped.get() || should_stop());
            has_stopped.get()
        });
        shared.caller.collected(&input.queue, haul.taken, haul.dead);
        if haul.taken > 0 {
            self.times_busy = 0;
            self.has_waited_for_room = false;
        }
        let has_worked = haul.taken > 0 || haul.troubles.is_ok();
        let next = match haul.troubles {
            Ok(_) if has_stopped.get() && may_resume() => Next::Again,
            // It has not seen enough to say that an earlier trouble is over.
            Ok(troubles) if has_stopped.get() && troubles.is_empty() => try_later(follows),
            Ok(troubles) => {
                self.times_busy = 0;
                self.record(&setup, &troubles, shared);
                match follows {
                    true => Next::After(input.value(&setting::INTERVAL).0),
                    false => Next::Never,
                }
            }
            Err(error) => self.after_failure(&setup, error, shared),
        };
        self.note_collecting(&setup);
        if next == Next::Never {
            self.finish();
        }
        Visit {
            next,
            has_delivered: has_worked,
        }
    }

    /// Lets `status` see that inputs are being looked at, even while they have nothing new.
    fn note_collecting(&mut self, setup: &InputSetup) {
        if self
            .noted_at
            .is_none_or(|at| at.elapsed() >= COLLECTING_NOTE_INTERVAL)
            && let Ok(Some(queue)) = setup.spool.queue(&setup.input.queue)
        {
            queue.note_collecting();
            self.noted_at = Some(Instant::now());
        }
    }

    fn collect(
        &mut self,
        setup: &InputSetup,
        shared: &Shared<'_>,
        should_stop: &dyn Fn() -> bool,
    ) -> Haul {
        let inlet = self.inlet.take();
        let InputSetup {
            spool,
            input,
            queue,
        } = setup;
        match inlet.map_or_else(|| shared.caller.open_input(spool, input, queue), Ok) {
            Ok(inlet) => self.inlet.insert(inlet).collect(should_stop),
            Err(error) => Haul {
                taken: 0,
                dead: 0,
                troubles: Err(error),
            },
        }
    }

    fn after_failure(&mut self, setup: &InputSetup, error: Error, shared: &Shared<'_>) -> Next {
        let input = &setup.input;
        let follows = shared.options.follow;
        let is_full = matches!(error.kind, Kind::QueueFull | Kind::DiskFull);
        if error.kind == Kind::Busy && self.times_busy < MAX_TIMES_BUSY {
            self.times_busy += 1;
            return Next::After(BUSY_WAIT);
        }
        // Sending may make room, which is no trouble.
        if is_full && !std::mem::replace(&mut self.has_waited_for_room, true) {
            return match follows {
                true => Next::After(input.value(&setting::INTERVAL).0),
                false => Next::AfterTargets,
            };
        }
        self.record(setup, &[error], shared);
        try_later(follows)
    }

    /// Tells the caller and `status` of what has changed, and sends the alerts that are due.
    fn record(&mut self, setup: &InputSetup, troubles: &[Error], shared: &Shared<'_>) {
        let input = &setup.input;
        let messages: Vec<String> = troubles.iter().map(Error::to_string).collect();
        let mut is_news = true;
        if self.recorded.as_ref() != Some(&messages)
            && let Ok(has_changed) = self.store_trouble(setup, &messages)
        {
            is_news = has_changed;
            self.recorded = Some(messages.clone());
        }
        for (error, message) in troubles.iter().zip(&messages).take(MAX_TOLD) {
            if !self.told.contains(message) {
                shared.caller.input_failed(InputTrouble {
                    input,
                    error,
                    is_news,
                });
            }
        }
        self.told = messages;
        if let Some(alerter) = &mut self.alerter {
            alerter.look();
        }
    }

    /// Returns whether that changed what was on record.
    fn store_trouble(&mut self, setup: &InputSetup, messages: &[String]) -> Result<bool> {
        let input = &setup.input;
        let summary = messages.first().map(|first| match messages.len() - 1 {
            0 => first.clone(),
            more => format!("{first} (and {more} more)"),
        });
        let queue = setup.spool.ensure_queue(&input.queue)?;
        let has_changed = queue.record_input_trouble(input, summary.as_deref())?;
        if has_changed || summary.is_some() {
            self.alerter.get_or_insert_with(|| Alerter::new(&queue));
        }
        Ok(has_changed)
    }

    /// Waits for its alerts.
    pub fn finish(&mut self) {
        self.inlet = None;
        if let Some(alerter) = &mut self.alerter {
            alerter.finish();
        }
    }
}

fn try_later(follows: bool) -> Next {
    if follows { Next::BackOff } else { Next::Never }
}
