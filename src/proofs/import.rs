//! An import of Logstash's files, stopped at every call to the disk.

use std::path::Path;

use super::model::{Heard, open};
use crate::error::Result;
use crate::event::Lane;
use crate::source::logstash::writer::{entry, numbered, segment};
use crate::source::logstash::{Decimals, Importer, Letters, Options, find};
use crate::store::sim::{Cut, Fault, Sim, Trouble};

const OPTIONS: Options = Options {
    max_event_bytes: 1 << 20,
    decimals: Decimals::Auto,
    includes_acked: false,
};

fn import(folder: &Path, sim: &Sim) -> Result<()> {
    let queue = open(sim)?;
    let heard = Heard::default();
    let mut importer = Importer {
        queue: &queue,
        is_pending: false,
        imported: 0,
    };
    for found in find(&[folder.to_owned()], &heard)? {
        let mut letters = Letters::open(&found, OPTIONS, &heard)?.unwrap();
        importer.import(&mut letters, drop)?;
    }
    Ok(())
}

/// The `n` of each dead letter.
fn dead_numbers(sim: &Sim) -> Vec<u64> {
    let store = open(sim).unwrap().store;
    let mut scanner = store.scan(Lane::Dead, &store.snapshot().unwrap()).unwrap();
    let mut numbers = Vec::new();
    while let Some(stored) = scanner.next_stored().unwrap() {
        let payload = stored.unwrap().event.payload;
        let payload: serde_json::Value = serde_json::from_slice(&payload).unwrap();
        numbers.push(payload["n"].as_u64().unwrap());
    }
    numbers
}

#[test]
fn an_import_that_is_cut_short_anywhere_is_finished_by_the_next_with_nothing_twice() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    for (name, numbers) in [("1.log", [1, 2]), ("2.log", [3, 4]), ("3.log", [5, 6])] {
        let entries = numbers.map(|n| entry(&numbered(n, 0), ""));
        std::fs::write(folder.join(name), segment(entries)).unwrap();
    }
    let whole = Sim::new();
    import(folder, &whole).unwrap();
    for at_call in 0..whole.calls() {
        for trouble in [Trouble::Kill, Trouble::Io] {
            let sim = Sim::new().with_fault(Fault {
                at_call,
                trouble,
                lasts: trouble == Trouble::Kill,
            });
            let _ = import(folder, &sim);
            for sim in [
                sim.fork(),
                sim.after(Cut::LoseAll),
                sim.after(Cut::Scramble(at_call)),
            ] {
                import(folder, &sim).unwrap();
                let sim = sim.after(Cut::LoseAll);
                import(folder, &sim).unwrap();
                assert_eq!(
                    dead_numbers(&sim),
                    [1, 2, 3, 4, 5, 6],
                    "{trouble:?} at {at_call}"
                );
            }
        }
    }
}
