//! The first write to a spool of format version 1, with a fault at every call to the disk.

use std::collections::BTreeMap;

use super::faults::after_every_fault;
use super::model::{Op, open, payload};
use crate::event::{Lane, Meta, Mode};
use crate::queue::{BookmarkOwner, Incidents};
use crate::store::sim::{Cut, Fault, Sim, Trouble};

const STATE: &str = "queues/default/state";

fn version_1() -> Sim {
    Sim::holding(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v1/spool"))
}

/// What an upgrade has to keep.
#[derive(Debug, PartialEq)]
struct Kept {
    events: Vec<(Lane, Meta, Vec<u8>)>,
    source_modes: BTreeMap<String, Mode>,
    imports: BTreeMap<Vec<u8>, Vec<u8>>,
    incidents: Incidents,
    delivered: u64,
}

impl Kept {
    fn of(sim: &Sim) -> Self {
        let queue = open(&sim.fork()).unwrap();
        let state = queue.snapshot().unwrap();
        let mut events = Vec::new();
        for lane in Lane::ALL {
            let mut scanner = queue.store.scan(lane, &state).unwrap();
            while let Some(stored) = scanner.next_stored().unwrap() {
                let event = stored.unwrap().event;
                events.push((lane, event.meta, event.payload));
            }
        }
        let mut damage = |finding: crate::store::Finding| panic!("{finding}");
        queue.store.verify(&mut damage, &mut drop).unwrap();
        Self {
            events,
            source_modes: queue.source_modes().unwrap(),
            imports: queue.peek_bookmarks(BookmarkOwner::Logstash).unwrap(),
            incidents: Incidents::of(&state),
            delivered: state.totals.delivered,
        }
    }
}

/// The highest version in any copy of the state.
fn version_of(sim: &Sim) -> u8 {
    let state = &sim.files()[STATE];
    state.chunks(32 << 10).map(|copy| copy[4]).max().unwrap()
}

#[test]
fn an_upgrade_that_is_cut_short_anywhere_keeps_everything() {
    let start = version_1();
    let before = Kept::of(&start);
    assert_eq!((before.events.len(), before.imports.len()), (10, 2));
    assert_ne!(before.incidents, Incidents::default());
    let enqueue = |sim: &Sim| Op::Enqueue(vec![1]).run(sim).0;
    after_every_fault(&start, enqueue, |left| {
        let story = &left.story;
        let take_out = |n: u32, kept: &mut Kept| {
            let is_new = |event: &mut (Lane, Meta, Vec<u8>)| event.2 == payload(n, false);
            kept.events.extract_if(.., is_new).count()
        };
        let mut found = Kept::of(&left.sim);
        let stored = take_out(1, &mut found);
        assert!(
            stored == 1 || (stored == 0 && !left.has_succeeded),
            "{story}"
        );
        assert_eq!(found, before, "{story}");

        Op::Enqueue(vec![2]).run(&left.sim).0.unwrap();
        let sim = left.sim.after(Cut::LoseAll);
        let mut found = Kept::of(&sim);
        assert_eq!(
            [1, 2].map(|n| take_out(n, &mut found)),
            [stored, 1],
            "{story}"
        );
        assert_eq!((&found, version_of(&sim)), (&before, 3), "{story}");
    });
}

#[test]
fn an_upgrade_is_one_commit_and_changes_no_other_file() {
    let sim = version_1();
    let before = sim.files();
    assert_eq!(version_of(&sim), 1);
    open(&sim).unwrap().set_paused(true).unwrap();
    let is_changed = |(path, bytes): &(String, _)| before.get(path) != Some(bytes);
    let changed = sim.files().into_iter().filter(is_changed);
    let changed: Vec<String> = changed.map(|(path, _)| path).collect();
    assert_eq!(changed, [STATE, "queues/default/write.lock"]);
    assert_eq!(version_of(&sim), 3);
}

#[test]
fn reading_writes_nothing() {
    let sim = version_1().with_fault(Fault {
        at_call: 0,
        trouble: Trouble::NoSpace,
        lasts: true,
    });
    let queue = open(&sim).unwrap();
    assert_eq!(queue.snapshot().unwrap().count(Lane::Dead), 5);
    assert_eq!(sim.files(), version_1().files());
}
