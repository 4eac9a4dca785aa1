//! What can happen to the spool, and the settings that it can have.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;

use super::inputs::{INPUTS, Input};

/// The events of one queue whose numbers are multiples of `every`.
#[derive(Clone, Copy, Debug)]
pub struct Letters {
    pub queue: &'static str,
    pub every: u64,
}

impl Letters {
    pub fn options(self) -> String {
        format!(
            "-q {} --where '.payload.n % {} == 0'",
            self.queue, self.every
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Switch {
    OnlyEven,
    /// The same condition with other spaces, and the same tables by other names.
    Respelled,
    Expiry,
    Small,
    DropOldest,
    Dedup,
    Compress,
    KeepDelivered,
    Failover,
    Concurrent,
    Renamed,
    /// The growing table is an outbox too, and files are deleted and not moved.
    EmptiesInputs,
}

/// What a run that only collects meets.
#[derive(Clone, Copy, Debug)]
pub enum Hindrance {
    ClosedQueue,
    /// No file can be written beyond so many blocks.
    FullDisk(u64),
    /// It comes after about so many writes.
    Kill(u64),
}

#[derive(Clone, Debug)]
pub enum Step {
    Enqueue {
        count: u64,
        first_is_bad: bool,
        is_scheduled: bool,
    },
    Supply {
        input: Input,
        count: u64,
        first_is_bad: bool,
    },
    RotateLog,
    Collect(Hindrance),
    /// A producer sends the last few events again.
    Resend,
    Forward,
    ForwardAtMost(u64),
    /// The endpoint of `a` or of `b` goes down, or comes back.
    Outage(usize, bool),
    Close(&'static str, bool),
    Pause(&'static str, bool),
    Hold(Letters),
    Mend(Letters),
    Replay(Letters),
    MakeDue(Letters),
    Purge(Letters),
    MoveOutAndBack(Letters),
    ArchiveAndImport(Letters),
    BackUp,
    Restore,
    Flip(Switch),
}

pub const QUEUES: [&str; 4] = ["in", "a", "mid", "b"];

pub fn any_step() -> impl Strategy<Value = Step> {
    use Switch::*;
    let letters =
        || (select(&QUEUES[..]), 1..4u64).prop_map(|(queue, every)| Letters { queue, every });
    let enqueue = (
        1..30u64,
        prop::bool::weighted(0.3),
        prop::bool::weighted(0.15),
    );
    let switches = [
        OnlyEven,
        Respelled,
        Expiry,
        Small,
        DropOldest,
        Dedup,
        Compress,
        KeepDelivered,
        Failover,
        Concurrent,
        Renamed,
        EmptiesInputs,
    ];
    let supply = (select(INPUTS), 1..15u64, prop::bool::weighted(0.15));
    let hindrance = prop_oneof![
        1 => Just(Hindrance::ClosedQueue),
        2 => (0..300u64).prop_map(Hindrance::FullDisk),
        4 => (1..24u64).prop_map(Hindrance::Kill),
    ];
    prop_oneof![
        8 => Just(Step::Forward),
        8 => enqueue.prop_map(|(count, first_is_bad, is_scheduled)| Step::Enqueue { count, first_is_bad, is_scheduled }),
        8 => select(switches.to_vec()).prop_map(Step::Flip),
        12 => supply.prop_map(|(input, count, first_is_bad)| Step::Supply { input, count, first_is_bad }),
        1 => Just(Step::RotateLog),
        7 => hindrance.prop_map(Step::Collect),
        1 => Just(Step::Resend),
        2 => (1..9u64).prop_map(Step::ForwardAtMost),
        3 => (0..2usize, any::<bool>()).prop_map(|(endpoint, is_down)| Step::Outage(endpoint, is_down)),
        4 => (select(&QUEUES[1..]), any::<bool>()).prop_map(|(queue, is_on)| Step::Close(queue, is_on)),
        2 => (select(&QUEUES[..]), any::<bool>()).prop_map(|(queue, is_on)| Step::Pause(queue, is_on)),
        4 => letters().prop_map(Step::Hold),
        2 => letters().prop_map(Step::Mend),
        4 => letters().prop_map(Step::Replay),
        1 => letters().prop_map(Step::MakeDue),
        1 => letters().prop_map(Step::Purge),
        2 => letters().prop_map(Step::MoveOutAndBack),
        2 => letters().prop_map(Step::ArchiveAndImport),
        1 => Just(Step::BackUp),
        1 => Just(Step::Restore),
    ]
}

#[derive(Clone, Default)]
pub struct Switches(pub BTreeSet<Switch>);

impl Switches {
    pub fn has(&self, switch: Switch) -> bool {
        self.0.contains(&switch)
    }

    pub fn name_of_b(&self) -> &'static str {
        if self.has(Switch::Renamed) { "b2" } else { "b" }
    }

    pub fn toml(&self, [a, b, standby]: [String; 3]) -> String {
        use Switch::*;
        let line = |switch, text: &str| {
            if self.has(switch) {
                text.to_owned()
            } else {
                String::new()
            }
        };
        let condition = match (self.has(OnlyEven), self.has(Respelled)) {
            (true, true) => "{ queue = 'mid', where = '.payload.n%2==0' }",
            (true, false) => "{ queue = 'mid', where = '.payload.n % 2 == 0' }",
            (false, _) => "'mid'",
        };
        [
            line(Compress, "compress = true"),
            line(KeepDelivered, "keep_delivered = '1h'"),
            format!("[queues.parked]\n[queues.in]\ncopy_to = ['a', {condition}]\ndedup_key = '.payload.n'"),
            line(Expiry, "expire_after = '1ms'"),
            format!("[queues.mid]\ncopy_to = ['{}']", self.name_of_b()),
            line(Small, "max_size = '3kB'"),
            format!("[queues.a]\nto = '{a}'\norder_key = '.payload.k'"),
            line(Failover, &format!("failover = ['{standby}']")),
            line(Concurrent, "concurrency = 3"),
            line(Dedup, "dedup_key = '.id'"),
            format!("[queues.{}]\nto = '{b}'\nbody = 'ndjson'", self.name_of_b()),
            line(Small, "max_size = '2kB'"),
            if self.has(Small) { line(DropOldest, "when_full = 'drop-oldest'") } else { String::new() },
        ]
        .join("\n")
    }
}
