//! `dlq import` and `dlq edit --jq`, stopped at every call to the disk.

use std::collections::BTreeMap;

use super::model::{Op, View, busy_spool, id, number, open, payload};
use crate::error::Result;
use crate::event::{Event, Format, Labels, Lane, Meta, Record};
use crate::queue::{
    Change, Changed, Correction, IdSet, Queue, Restore, Selection, Stored, Trail, Watcher,
};
use crate::source::edit::{EditProgram, Import, RecordInput};
use crate::store::sim::{Cut, Fault, Sim, Trouble};

/// Runs `work` under a fault at each of its calls. `check` is given each disk that may be left, what
/// `work` returned, and a description of the case.
pub fn under_every_fault<T>(start: &Sim, work: impl Fn(&Sim) -> T, check: impl Fn(&Sim, &T, &str)) {
    let whole = start.fork();
    work(&whole);
    for at_call in 0..=whole.calls() {
        for trouble in [Trouble::Kill, Trouble::Io, Trouble::NoSpace] {
            let sim = start.with_fault(Fault {
                at_call,
                trouble,
                lasts: trouble != Trouble::Io,
            });
            let outcome = work(&sim);
            for disk in [
                sim.fork(),
                sim.after(Cut::LoseAll),
                sim.after(Cut::Scramble(at_call)),
            ] {
                check(&disk, &outcome, &format!("{trouble:?} at {at_call}"));
            }
        }
    }
}

#[track_caller]
fn sound_view(sim: &Sim, case: &str) -> View {
    let view = View::of(sim).expect(case);
    view.is_sound().expect(case);
    view
}

fn event(n: u32) -> Event {
    Event {
        arrival: 0,
        meta: Meta {
            id: id(n),
            ..Meta::new(Format::Json, Labels::new())
        },
        payload: payload(n, false),
    }
}

fn import(sim: &Sim, numbers: &[u32]) -> Result<()> {
    let queue = open(sim)?;
    let mut records = Vec::new();
    for n in numbers {
        Record::of("default", &event(*n)).write_json(&mut records);
    }
    let mut import = Import::default();
    let mut input = RecordInput::new("test", &records[..], &queue.spool.config);
    import.read(&mut input, None, &queue.spool.config, &mut drop)?;
    let (_, batch) = import.0.pop_first().unwrap();
    batch.store(&queue, &mut 0, &mut drop)
}

#[test]
fn an_import_that_is_cut_short_is_finished_by_the_next_with_nothing_twice() {
    // The first four are pending, dead, to be retried and deferred. 48 is large.
    let numbers = [1, 2, 3, 25, 46, 47, 48, 47];
    let start = busy_spool();
    let before = sound_view(&start, "start").places;
    let is_complete = |sim: &Sim, case: &str| {
        let mut places = sound_view(sim, case).places;
        let new = places.split_off(&46);
        assert_eq!(places, before, "{case}");
        assert!(new.values().all(|place| place.lane == Lane::Dead), "{case}");
        new.len() == 3
    };
    under_every_fault(
        &start,
        |sim| import(sim, &numbers),
        |sim, outcome, case| {
            assert!(is_complete(sim, case) || outcome.is_err(), "{case}");
            import(sim, &numbers).expect(case);
            assert!(is_complete(&sim.after(Cut::LoseAll), case), "{case}");
        },
    );
}

#[test]
fn an_import_sees_what_others_store_and_move_after_its_search() {
    let sim = busy_spool();
    let queue = open(&sim).unwrap();
    let wanted = [46, 47, 48].map(|n| (id(n), Trail::of(&event(n).meta)));
    let mut restore = Restore::begin(&queue, wanted.into_iter(), &mut drop).unwrap();
    import(&sim, &[46, 47]).unwrap();
    Op::Replay(vec![46]).run(&sim).0.unwrap();
    let receipt = restore.store(&[46, 47, 48].map(event)).unwrap();
    assert_eq!(receipt.taken, 1);
    sound_view(&sim, "after both");
}

/// Stands for `--archive`. A letter is saved once `before` has been called after it was announced.
#[derive(Default)]
struct Archive {
    announced: Vec<u32>,
    saved: Vec<u32>,
}

impl Watcher for Archive {
    fn will_edit(&mut self, _: &Queue, letter: &Event, _: &Correction) -> Result<()> {
        self.announced.push(number(letter.meta.id));
        Ok(())
    }

    fn before(&mut self, _: &Queue, _: &[Stored]) -> Result<()> {
        self.saved.append(&mut self.announced);
        Ok(())
    }
}

fn dead_letters(sim: &Sim) -> BTreeMap<u32, Meta> {
    let store = open(sim).unwrap().store;
    let mut scanner = store.scan(Lane::Dead, &store.snapshot().unwrap()).unwrap();
    let mut letters = BTreeMap::new();
    while let Some(stored) = scanner.next_stored().unwrap() {
        let meta = stored.unwrap().event.meta;
        letters.insert(number(meta.id), meta);
    }
    letters
}

#[test]
fn a_letter_has_its_old_payload_and_labels_or_else_both_new_and_a_saved_record() {
    // 2 and 15 get a new payload and a label, and 16 only the label.
    let chosen = [2, 15, 16];
    let code = r#".labels.fixed = "yes" | .payload |= if startswith("<16>") then . else sub(">"; "e>") end"#;
    let program = EditProgram::compile(code).unwrap();
    let edit = |sim: &Sim| {
        let change = Change::Edit(&program);
        let mut selection = Selection::of_ids(IdSet::new(chosen.map(id).into()));
        let mut archive = Archive::default();
        let outcome = open(sim).and_then(|queue| {
            let changed = &mut Changed::default();
            queue.change(&change, &mut selection, false, &mut archive, changed)
        });
        (outcome, archive.saved)
    };
    let start = busy_spool();
    let before = dead_letters(&start);
    under_every_fault(&start, edit, |sim, (outcome, saved), case| {
        // This also compares each payload with the count of its edits.
        assert_eq!(sound_view(sim, case).places.len(), 31, "{case}");
        let after = dead_letters(sim);
        assert!(after.keys().eq(before.keys()), "{case}");
        for (n, meta) in after {
            if meta == before[&n] {
                assert!(outcome.is_err() || !chosen.contains(&n), "{case}: {n}");
            } else {
                assert!(saved.contains(&n), "{case}: {n}");
                assert_eq!(meta.labels["fixed"], "yes", "{case}: {n}");
                assert_eq!(meta.edits, u32::from(n != 16), "{case}: {n}");
            }
        }
    });
}
