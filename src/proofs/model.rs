//! Operations on a simulated spool, and a plain model of what each should do.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::delivery::inline::InlineForwarder;
use crate::config::Config;
use crate::delivery::RunOptions;
use crate::error::Result;
use crate::event::{Event, Format, Id, Lane, Meta, Mode, Schedule, Time};
use crate::output::{Class, Failure, Outcome, Outcomes, Output};
use crate::queue::{Change, Changed, IdSet, NewEvents, Opener, Queue, Reporter, Selection};
use crate::store::sim::Sim;
use crate::store::{Frames, State};

const SETTINGS: &str =
    "[defaults]\nsegment_size = 1500\ndlq_segment_size = 20000\nretry_delay = '1h'\n";
pub const BATCH: usize = 3;

/// Events are known by number. Some are large enough to span the blocks that a removal punches out.
pub fn payload(n: u32, is_edited: bool) -> Vec<u8> {
    let padding = if n % 11 == 4 {
        9000
    } else {
        n as usize % 5 * 60
    };
    format!(
        "\"<{n}{}>{}\"",
        if is_edited { "e" } else { "" },
        "x".repeat(padding)
    )
    .into_bytes()
}

pub fn id(n: u32) -> Id {
    Id((u128::MAX / 3 + u128::from(n)).to_be_bytes())
}

pub fn number(id: Id) -> u32 {
    (u128::from_be_bytes(id.0) - u128::MAX / 3) as u32
}

#[derive(Default)]
pub struct Heard(pub Mutex<Vec<String>>);

impl Reporter for Heard {
    fn warn(&self, _: &str) {}

    fn damage(&self, message: &str) {
        self.0.lock().unwrap().push(message.to_owned());
    }
}

pub fn open_with(sim: &Sim, settings: &str, heard: Arc<Heard>) -> Result<Queue> {
    let config = Arc::new(Config::parse(&format!("{SETTINGS}{settings}"))?);
    Opener {
        dir: "spool".into(),
        config,
        reporter: heard,
        lock_timeout: Duration::ZERO,
    }
    .on(sim.root())
    .ensure_queue(&Default::default())
}

pub fn open(sim: &Sim) -> Result<Queue> {
    open_with(sim, "", Arc::default())
}

#[derive(Clone, Debug)]
pub enum Op {
    Enqueue(Vec<u32>),
    /// Enqueues events that are not due before this time.
    Schedule(Vec<u32>, Time),
    MakeDue(Vec<u32>),
    SetMode(Mode),
    DeferSource,
    /// The endpoint rejects these. With `retries`, they go to the retry lane for an hour rather than die.
    Forward {
        rejects: Vec<u32>,
        retries: bool,
        limit: Option<u64>,
    },
    Hold(Vec<u32>),
    Replay(Vec<u32>),
    Purge(Vec<u32>),
    Edit(Vec<u32>),
    Release(Vec<u32>),
    ReleaseAndOpen,
    Repair,
    /// Takes the lock and does nothing else.
    Recover,
}

struct Endpoint {
    rejects: Vec<u32>,
    received: Arc<Mutex<Vec<u32>>>,
}

impl Output for Endpoint {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let numbers: Vec<u32> = batch.iter().map(|event| number(event.meta.id)).collect();
        if numbers.iter().any(|n| self.rejects.contains(n)) {
            return Outcomes::from(Failure::new(Class::Rejected, "test:no", "no"));
        }
        self.received.lock().unwrap().extend(numbers);
        Outcome::Delivered.into()
    }
}

pub fn forward(queue: Queue, output: impl Output + 'static, limit: Option<u64>) -> Result<()> {
    run_forwarder(queue, output, BATCH, limit)
}

pub fn run_forwarder(
    queue: Queue,
    output: impl Output + 'static,
    batch: usize,
    limit: Option<u64>,
) -> Result<()> {
    let options = RunOptions {
        limit,
        ..RunOptions::default()
    };
    InlineForwarder::new(&queue, output, batch, options).visit()?;
    Ok(())
}

fn enqueue(queue: &Queue, numbers: &[u32], schedule: Option<Schedule>) -> Result<()> {
    let mut frames = Frames::default();
    for n in numbers {
        let mut meta = Meta::new(Format::Json, Default::default());
        meta.enqueued_at = queue.now();
        meta.scheduled_for = schedule.and_then(|it| it.due(meta.enqueued_at));
        meta.due_at = meta.scheduled_for;
        meta.id = id(*n);
        frames.push(0, &meta, &payload(*n, false));
    }
    let events = NewEvents {
        frames: &mut frames,
        source: None,
        is_indivisible: true,
        obeys_mode: true,
    };
    queue.accept(&mut [events]).map(drop)
}

/// Makes a change to these events.
pub fn change(queue: &Queue, change: &Change<'_>, numbers: &[u32]) -> Result<()> {
    let mut selection = Selection {
        ids: Some(IdSet::new(numbers.iter().map(|n| id(*n)).collect())),
        ..Selection::default()
    };
    queue.change(
        change,
        &mut selection,
        false,
        &mut (),
        &mut Changed::default(),
    )
}

impl Op {
    pub const DRAIN: Self = Self::Forward {
        rejects: Vec::new(),
        retries: false,
        limit: None,
    };

    /// Returns how it ended, and the events that the endpoint took.
    pub fn run(&self, sim: &Sim) -> (Result<()>, Vec<u32>) {
        self.run_heard(sim, Arc::default())
    }

    pub fn run_heard(&self, sim: &Sim, heard: Arc<Heard>) -> (Result<()>, Vec<u32>) {
        let received = Arc::<Mutex<Vec<u32>>>::default();
        let settings = if let Self::Forward { retries: true, .. } = self {
            "max_tries = 0"
        } else {
            ""
        };
        let outcome =
            open_with(sim, settings, heard).and_then(|queue| self.run_on(queue, &received));
        (outcome, received.lock().unwrap().clone())
    }

    pub fn run_on(&self, queue: Queue, received: &Arc<Mutex<Vec<u32>>>) -> Result<()> {
        let change = |what: Change<'_>, numbers: &[u32]| change(&queue, &what, numbers);
        match self {
            Self::Enqueue(numbers) => enqueue(&queue, numbers, None),
            Self::Schedule(numbers, time) => enqueue(&queue, numbers, Some(Schedule::At(*time))),
            Self::MakeDue(numbers) => change(Change::MakeDue, numbers),
            Self::SetMode(mode) => queue.set_mode(*mode).map(drop),
            Self::DeferSource => queue.set_source_mode("erp", Some(Mode::Defer)).map(drop),
            Self::Forward { rejects, limit, .. } => forward(
                queue,
                Endpoint {
                    rejects: rejects.clone(),
                    received: received.clone(),
                },
                *limit,
            ),
            Self::Hold(numbers) => change(Change::Hold, numbers),
            Self::Replay(numbers) => change(
                Change::Replay {
                    takes_invalid: true,
                    spread: None,
                },
                numbers,
            ),
            Self::Purge(numbers) => change(Change::Purge(Lane::Dead), numbers),
            Self::Edit(numbers) => {
                let payloads: HashMap<_, _> = numbers
                    .iter()
                    .map(|n| (id(*n), (Format::Json, payload(*n, true))))
                    .collect();
                change(Change::Edit(&payloads), numbers)
            }
            Self::Release(numbers) => change(Change::Release, numbers),
            Self::ReleaseAndOpen => queue.release_and_open(&mut (), &mut Changed::default()),
            Self::Repair => queue.repair(&mut drop).map(drop),
            Self::Recover => queue.store.update(|_| ()).map(drop),
        }
    }

    fn new_events(&self) -> &[u32] {
        match self {
            Self::Enqueue(numbers) | Self::Schedule(numbers, _) => numbers,
            _ => &[],
        }
    }

    /// What should become of an event that was at `place`, or did not exist. `None` is out of the spool.
    fn moves(&self, n: u32, place: Option<Place>, mode: Mode) -> Option<Place> {
        let Some(place) = place else {
            let lane = if mode == Mode::Defer {
                Lane::Deferred
            } else {
                Lane::Pending
            };
            let is_due = matches!(self, Self::Enqueue(_));
            return self.new_events().contains(&n).then_some(Place {
                lane: if is_due { lane } else { Lane::Retry },
                is_edited: false,
                is_due,
            });
        };
        let to = |lane| {
            Some(Place {
                lane,
                is_due: true,
                ..place
            })
        };
        match (self, place.lane) {
            (
                Self::Forward {
                    rejects, retries, ..
                },
                Lane::Pending | Lane::Retry,
            ) if place.is_due => {
                if !rejects.contains(&n) {
                    return None;
                }
                if !retries {
                    return to(Lane::Dead);
                }
                Some(Place {
                    lane: Lane::Retry,
                    is_due: false,
                    ..place
                })
            }
            (Self::Hold(chosen), Lane::Pending | Lane::Retry) if chosen.contains(&n) => {
                to(Lane::Dead)
            }
            (Self::Replay(chosen), Lane::Dead) if chosen.contains(&n) => to(Lane::Retry),
            (Self::MakeDue(chosen), Lane::Retry) if chosen.contains(&n) => to(Lane::Retry),
            (Self::Purge(chosen), Lane::Dead) if chosen.contains(&n) => None,
            (Self::Edit(chosen), Lane::Dead) if chosen.contains(&n) => Some(Place {
                is_edited: true,
                ..place
            }),
            (Self::Release(chosen), Lane::Deferred) if chosen.contains(&n) => to(Lane::Pending),
            (Self::ReleaseAndOpen, Lane::Deferred) => to(Lane::Pending),
            _ => Some(place),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub lane: Lane,
    is_edited: bool,
    is_due: bool,
}

/// All that can be seen of a spool.
#[derive(Clone, Debug)]
pub struct View {
    pub places: BTreeMap<u32, Place>,
    /// Events that are in more than one place.
    pub doubled: Vec<u32>,
    pub defers_source: bool,
    pub state: State,
    pub damage: Vec<String>,
}

pub type Verdict = std::result::Result<(), String>;

macro_rules! require {
    ($holds:expr, $($why:tt)+) => {
        let holds = $holds;
        if !holds {
            return Err(format!($($why)+));
        }
    };
}

pub(super) use require;

impl View {
    pub fn of(sim: &Sim) -> std::result::Result<Self, String> {
        let heard = Arc::<Heard>::default();
        let queue = open_with(&sim.fork(), "", heard.clone()).map_err(|e| e.message)?;
        let state = queue.store.snapshot().map_err(|e| e.message)?;
        let mut places = BTreeMap::new();
        let mut doubled = Vec::new();
        let mut damage = Vec::new();
        for lane in Lane::ALL {
            let mut scanner = queue.store.scan(lane, &state).map_err(|e| e.message)?;
            while let Some(item) = scanner.next_stored().map_err(|e| e.message)? {
                let Ok(stored) = item else { continue };
                let n = number(stored.event.meta.id);
                let is_edited = stored.event.meta.edits > 0;
                require!(
                    stored.event.payload == payload(n, is_edited),
                    "event {n} was misread"
                );
                doubled.extend(
                    places
                        .insert(
                            n,
                            Place {
                                lane,
                                is_edited,
                                is_due: stored.event.meta.due_at.is_none(),
                            },
                        )
                        .map(|_| n),
                );
            }
        }
        queue
            .store
            .verify(&mut |finding| damage.push(finding.to_string()), &mut drop)
            .map_err(|e| e.message)?;
        let defers_source = !queue.source_modes().map_err(|e| e.message)?.is_empty();
        Ok(Self {
            places,
            doubled,
            defers_source,
            state,
            damage,
        })
    }

    /// What holds of every spool that nothing has damaged.
    pub fn is_sound(&self) -> Verdict {
        require!(self.damage.is_empty(), "damage: {:?}", self.damage);
        require!(self.doubled.is_empty(), "in two places: {:?}", self.doubled);
        self.books_balance()
    }

    pub fn books_balance(&self) -> Verdict {
        let totals = &self.state.totals;
        let held = Lane::ALL
            .map(|lane| self.state.count(lane))
            .iter()
            .sum::<u64>();
        require!(
            totals.accepted
                == held + totals.delivered + totals.purged + totals.discarded + totals.damaged,
            "books: {totals:?}, {held} held"
        );
        Ok(())
    }

    /// Whether this is what `op` may leave of `before`: all of its effect if it succeeded, and else any part.
    pub fn follows(&self, before: &Self, op: &Op, succeeded: bool, received: &[u32]) -> Verdict {
        self.is_sound()?;
        let is_complete = succeeded && !matches!(op, Op::Forward { limit: Some(_), .. });
        for n in before
            .places
            .keys()
            .chain(self.places.keys())
            .chain(op.new_events())
            .copied()
            .collect::<BTreeSet<u32>>()
        {
            let was = before.places.get(&n).copied();
            let is = self.places.get(&n).copied();
            let should = op.moves(n, was, before.state.mode);
            require!(
                is == should || (!is_complete && is == was),
                "event {n} was {was:?} and is {is:?}, not {should:?}"
            );
            require!(
                is.is_some()
                    || was.is_none()
                    || matches!(op, Op::Purge(_))
                    || received.contains(&n),
                "event {n} left unsent"
            );
        }
        let resent: Vec<_> = received
            .iter()
            .filter(|n| self.places.contains_key(n))
            .collect();
        require!(
            resent.len() <= if succeeded { 0 } else { BATCH },
            "{resent:?} will be sent again"
        );
        require!(
            resent.is_empty() || !self.state.flights.is_empty(),
            "{resent:?} were sent and are not in doubt"
        );
        let mode = match op {
            Op::SetMode(mode) => *mode,
            Op::ReleaseAndOpen => Mode::Open,
            _ => before.state.mode,
        };
        require!(
            self.state.mode == mode || (!succeeded && self.state.mode == before.state.mode),
            "the mode is {}",
            self.state.mode
        );
        let is_stranding = matches!(op, Op::ReleaseAndOpen)
            && self.state.mode != before.state.mode
            && self.state.count(Lane::Deferred) > 0;
        require!(!is_stranding, "the queue opened with events still deferred");
        require!(
            self.defers_source
                || !(before.defers_source || succeeded && matches!(op, Op::DeferSource)),
            "the source's mode is lost"
        );
        Ok(())
    }
}

/// The files in which this event's payload can be found.
pub fn files_with(sim: &Sim, n: u32) -> Vec<String> {
    let holds = |bytes: &[u8]| {
        [format!("<{n}>"), format!("<{n}e>")]
            .iter()
            .any(|text| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    };
    sim.files()
        .into_iter()
        .filter(|(path, bytes)| !path.ends_with("state") && holds(bytes))
        .map(|(path, _)| path)
        .collect()
}

/// A spool on which these have been run, all of it durable.
pub fn spool_after(ops: &[Op]) -> Sim {
    let sim = Sim::new();
    for op in ops {
        op.run(&sim).0.unwrap();
    }
    sim.fork()
}

/// Several segments in each lane, with gaps in them.
pub fn busy_spool() -> Sim {
    spool_after(&[
        Op::Enqueue((1..=24).collect()),
        Op::Hold(vec![2, 3, 4, 7, 9, 12, 13, 15, 16]),
        Op::Replay(vec![13]),
        Op::Replay(vec![3, 9]),
        Op::SetMode(Mode::Defer),
        Op::Enqueue((25..=31).collect()),
        Op::SetMode(Mode::Open),
    ])
}
