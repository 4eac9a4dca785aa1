//! Events that pass from one queue to another, or are dropped for room, with a fault at every call to the disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::faults::{Aftermath, after_every_fault};
use super::model::{Op, change, number, open_with, payload};
use crate::error::Result;
use crate::event::{Lane, Mode, Time};
use crate::queue::{Bookmark, BookmarkOwner, Change, Frames, NewEvents, Queue};
use crate::store::sim::{Cut, Sim};

/// The ids of events 1 to 9 end in 6 to e. So `a` takes 1 to 6, `b` takes 4 to 8, and 9 fits neither.
const COPIES: &str = "\
[queues.default]
copy_to = [
    { queue = 'a', where = '.id[-1:] < \"c\"' },
    { queue = 'b', where = '.id[-1:] | . >= \"9\" and . < \"e\"' },
]
[queues.a]
[queues.b]
compress = true
";

fn open(sim: &Sim, settings: &str, name: &str) -> Result<Queue> {
    let default = open_with(sim, settings, Arc::default())?;
    default.spool.ensure_queue(&name.parse().unwrap())
}

fn run(sim: &Sim, settings: &str, name: &str, op: &Op) -> Result<()> {
    op.run_on(open(sim, settings, name)?, &Arc::default())
}

/// The events in each lane that has any, once it is seen that the queue is sound and its books balance.
fn lanes(sim: &Sim, name: &str) -> BTreeMap<&'static str, Vec<u32>> {
    let store = open(&sim.fork(), "", name).unwrap().store;
    let state = store.snapshot().unwrap();
    let mut lanes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for lane in Lane::ALL {
        let mut scanner = store.scan(lane, &state).unwrap();
        while let Some(stored) = scanner.next_stored().unwrap() {
            let event = stored.unwrap().event;
            let n = number(event.meta.id);
            assert_eq!(event.payload, payload(n, false));
            lanes.entry(lane.name()).or_default().push(n);
        }
    }
    let mut damage = |finding: crate::store::Finding| panic!("{finding}");
    store.verify(&mut damage, &mut drop).unwrap();
    let totals = &state.totals;
    let held = lanes.values().map(Vec::len).sum::<usize>() as u64;
    let gone = totals.delivered + totals.purged + totals.discarded;
    assert_eq!(totals.accepted, held + gone);
    lanes
}

fn events(sim: &Sim, name: &str) -> Vec<u32> {
    lanes(sim, name).into_values().flatten().collect()
}

fn source_of_nine() -> Sim {
    let sim = Sim::new();
    for op in [
        Op::Enqueue(vec![1, 2, 3, 4, 6, 7, 8, 9]),
        Op::Schedule(vec![5], Time(1 << 45)),
    ] {
        run(&sim, COPIES, "default", &op).unwrap();
    }
    sim.fork()
}

fn copy(sim: &Sim) -> Result<()> {
    run(sim, COPIES, "default", &Op::DRAIN)
}

#[track_caller]
fn assert_all_copied(sim: &Sim, story: &str) {
    let found = ["default", "a", "b"].map(|name| lanes(sim, name));
    let expected = [
        [("dead", vec![9])].into(),
        [("pending", vec![1, 2, 3, 4, 6]), ("retry", vec![5])].into(),
        [("pending", vec![4, 6, 7, 8]), ("retry", vec![5])].into(),
    ];
    assert_eq!(found, expected, "{story}");
}

#[test]
fn a_copy_that_is_cut_short_is_finished_by_the_next_run_with_nothing_twice() {
    after_every_fault(
        &source_of_nine(),
        copy,
        |Aftermath { sim, story, .. }| {
            copy(&sim).unwrap();
            assert_all_copied(&sim.after(Cut::LoseAll), &story);
        },
    );
}

#[test]
fn a_target_that_rejects_delays_only_itself_through_any_fault() {
    let start = source_of_nine();
    run(&start, COPIES, "a", &Op::SetMode(Mode::Reject)).unwrap();
    after_every_fault(&start, copy, |Aftermath { sim, story, .. }| {
        copy(&sim).unwrap();
        assert_eq!(events(&sim, "b"), [4, 6, 7, 8, 5], "{story}");
        assert_eq!(events(&sim, "a"), [0; 0], "{story}");
        run(&sim, COPIES, "a", &Op::SetMode(Mode::Open)).unwrap();
        copy(&sim).unwrap();
        assert_all_copied(&sim.after(Cut::LoseAll), &story);
    });
}

#[test]
fn no_target_gets_twice_what_is_held_and_replayed_after_any_fault() {
    let start = source_of_nine();
    run(&start, COPIES, "a", &Op::SetMode(Mode::Reject)).unwrap();
    after_every_fault(&start, copy, |Aftermath { sim, story, .. }| {
        // Neither command sees the settings, and the conditions are then written in another way.
        for op in [Op::Hold((1..=9).collect()), Op::Replay((1..=9).collect())] {
            run(&sim, "", "default", &op).unwrap();
        }
        run(&sim, COPIES, "a", &Op::SetMode(Mode::Open)).unwrap();
        run(&sim, &COPIES.replace(" < ", "<"), "default", &Op::DRAIN).unwrap();
        assert_all_copied(&sim.after(Cut::LoseAll), &story);
    });
}

fn move_letters(sim: &Sim) -> Result<()> {
    let target = "parked".parse().unwrap();
    let source = open(sim, "", "default")?;
    change(&source, &Change::Move(&target), &[1, 2, 4, 5])
}

#[test]
fn a_moved_letter_ends_in_one_place_whatever_is_done_after_a_fault() {
    let start = Sim::new();
    for op in [Op::Enqueue((1..=5).collect()), Op::Hold((1..=5).collect())] {
        run(&start, "", "default", &op).unwrap();
    }
    after_every_fault(&start, move_letters, |left| {
        let Aftermath { sim, story, .. } = left;
        if left.has_succeeded {
            assert_eq!(events(&sim, "default"), [3], "{story}");
            assert_eq!(events(&sim, "parked"), [1, 2, 4, 5], "{story}");
        }

        // A replay must not take a letter that the other queue has already.
        let replayed = sim.fork();
        run(&replayed, "", "default", &Op::Replay((1..=5).collect())).unwrap();
        let replayed = replayed.after(Cut::LoseAll);
        let mut all = [events(&replayed, "default"), events(&replayed, "parked")].concat();
        all.sort_unstable();
        assert_eq!(all, [1, 2, 3, 4, 5], "{story}");

        move_letters(&sim).unwrap();
        let sim = sim.after(Cut::LoseAll);
        assert_eq!(events(&sim, "default"), [3], "{story}");
        assert_eq!(events(&sim, "parked"), [1, 2, 4, 5], "{story}");
    });
}

#[test]
fn the_oldest_events_are_dropped_only_in_the_commit_that_takes_new_ones() {
    let settings = "max_size = 1200\nwhen_full = 'drop-oldest'";
    let start = Sim::new();
    let before = vec![5, 6, 7, 8, 9, 10];
    run(&start, settings, "default", &Op::Enqueue(before.clone())).unwrap();
    assert_eq!(events(&start, "default"), before);
    let enqueue = |sim: &Sim| run(sim, settings, "default", &Op::Enqueue(vec![12, 13]));
    let whole = start.fork();
    enqueue(&whole).unwrap();
    let after = events(&whole, "default");
    assert!(after[0] > 5 && after.ends_with(&[10, 12, 13]), "{after:?}");
    after_every_fault(&start, enqueue, |left| {
        let found = events(&left.sim, "default");
        let is_undone = found == before && !left.has_succeeded;
        assert!(found == after || is_undone, "{found:?}: {}", left.story);
    });
}

/// Three of these do not fit in the state together, and six fill the journal.
fn set_bookmark(sim: &Sim, key: u8) -> Result<()> {
    let events = NewEvents {
        frames: &mut Frames::default(),
        source: None,
        is_indivisible: false,
        obeys_mode: true,
    };
    let bookmark = Bookmark {
        key: vec![key],
        value: Some(vec![key; 400]),
    };
    let queue = open(sim, "", "default")?;
    queue.accept_with_bookmarks(events, BookmarkOwner::Tail, &[], |_| vec![bookmark])?;
    Ok(())
}

#[test]
fn bookmarks_survive_their_moves_to_the_journal_and_to_a_file() {
    let start = Sim::new();
    for last in 1..=9 {
        if last % 3 == 0 {
            after_every_fault(
                &start,
                |sim| set_bookmark(sim, last),
                |left| {
                    let queue = open(&left.sim, "", "default").unwrap();
                    let found = queue.bookmarks(BookmarkOwner::Tail).unwrap();
                    let is_undone = !left.has_succeeded && found.len() < usize::from(last);
                    let expected =
                        (1..=last - u8::from(is_undone)).map(|key| (vec![key], vec![key; 400]));
                    assert!(found.into_iter().eq(expected), "{}", left.story);
                },
            );
        }
        set_bookmark(&start, last).unwrap();
    }
}

#[test]
fn bookmarks_that_are_lost_are_reported_until_a_repair() {
    let sound = Sim::new();
    (1..=4).for_each(|key| set_bookmark(&sound, key).unwrap());
    for file in ["bookmarks", "bookmark-journal/0000000000000001.seg"] {
        let sim = sound.tampered(&format!("queues/default/{file}"), None);
        let queue = || open(&sim, "", "default").unwrap();
        let mut findings = 0;
        queue().verify(&mut |_| findings += 1, &mut drop).unwrap();
        assert!(
            findings > 0 && queue().bookmarks(BookmarkOwner::Tail).is_err(),
            "{file}"
        );
        queue().repair(&mut drop).unwrap();
        assert!(
            queue()
                .bookmarks(BookmarkOwner::Tail)
                .unwrap()
                .contains_key(&vec![4])
        );
    }
}
