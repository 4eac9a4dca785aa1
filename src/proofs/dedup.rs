//! Dedup keys, through crashes, damage to their index, and the passing of time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::effort;
use super::model::{Heard, open_with};
use crate::error::Result;
use crate::event::{Format, Labels, Lane, Meta, Time};
use crate::queue::{Acknowledgement, Frames, NewEvents, Queue, Receipt, RequestKey};
use crate::store::sim::{Cut, Fault, Sim, Trouble};

const WINDOW: Duration = Duration::from_secs(100);

fn open(sim: &Sim) -> Result<Queue> {
    let settings = "dedup_key = '.payload'\ndedup_window = '100s'";
    open_with(sim, settings, Arc::default())
}

fn frames_of(numbers: impl IntoIterator<Item = u32>) -> Frames {
    let mut frames = Frames::default();
    for n in numbers {
        let meta = Meta::new(Format::Json, Labels::new());
        frames.push(0, &meta, n.to_string().as_bytes());
    }
    frames
}

fn batch(frames: &mut Frames) -> NewEvents<'_> {
    NewEvents {
        frames,
        source: None,
        is_indivisible: false,
        obeys_mode: true,
    }
}

fn offer(queue: &Queue, numbers: impl IntoIterator<Item = u32>) -> Result<Receipt> {
    Ok(queue
        .accept(&mut [batch(&mut frames_of(numbers))])?
        .remove(0))
}

fn pending(queue: &Queue) -> Vec<u32> {
    let state = queue.snapshot().unwrap();
    let mut scanner = queue.store.scan(Lane::Pending, &state).unwrap();
    let mut numbers = Vec::new();
    while let Some(frame) = scanner.next().unwrap() {
        numbers.push(serde_json::from_slice(frame.unwrap().payload).unwrap());
    }
    numbers
}

fn index_files(sim: &Sim) -> Vec<(String, Arc<Vec<u8>>)> {
    let files = sim.files().into_iter();
    files
        .filter(|(path, _)| path.contains("key-index"))
        .collect()
}

/// Runs `work` with a fault at each call in turn, and gives `check` what a kill or a power cut then leaves.
fn after_each_fault(start: &Sim, work: impl Fn(&Sim) -> Result<()>, check: impl Fn(&Sim, &str)) {
    let whole = start.fork();
    work(&whole).unwrap();
    for at_call in 0..whole.calls() {
        for trouble in [Trouble::Kill, Trouble::ShortWrite, Trouble::NoSpace] {
            let sim = start.with_fault(Fault {
                at_call,
                trouble,
                lasts: trouble == Trouble::Kill,
            });
            let _ = work(&sim);
            let case = format!("{trouble:?} at {at_call}");
            check(&sim.fork(), &case);
            check(&sim.after(Cut::LoseAll), &case);
            check(&sim.after(Cut::Scramble(at_call)), &case);
        }
    }
}

#[test]
fn a_producer_that_is_cut_short_anywhere_can_run_again_with_nothing_lost_or_doubled() {
    // Each part has enough new keys for a run, so the fourth run is written and merged while the faults strike.
    let parts: [RangeInclusive<u32>; 6] = [1..=12, 10..=24, 20..=36, 30..=48, 40..=60, 1..=64];
    let produce = |sim: &Sim, parts: &[RangeInclusive<u32>]| {
        let queue = open(sim)?;
        for part in parts {
            offer(&queue, part.clone())?;
        }
        Ok(())
    };
    let check = |sim: &Sim, case: &str| {
        let queue = open(sim).unwrap();
        offer(&queue, 1..=64).unwrap();
        assert_eq!(pending(&queue), Vec::from_iter(1..=64), "{case}");
    };
    after_each_fault(&Sim::new(), |sim| produce(sim, &parts[..1]), check);
    let start = Sim::new();
    produce(&start, &parts[..4]).unwrap();
    assert_eq!(index_files(&start).len(), 3);
    after_each_fault(&start, |sim| produce(sim, &parts[4..]), check);
    produce(&start, &parts[4..5]).unwrap();
    assert_eq!(index_files(&start).len(), 1);
}

#[test]
fn a_request_that_is_cut_short_anywhere_is_stored_once_and_told_its_ids() {
    let post = |sim: &Sim| {
        let queue = open_with(sim, "", Arc::default())?;
        let mut frames = frames_of(1..=3);
        let key = Some(RequestKey::of(&[b"key"]));
        let receipt = queue
            .accept_requests(&mut [batch(&mut frames)], &[key])?
            .remove(0);
        let first = Acknowledgement::of(&frames, &receipt);
        Ok(receipt.repeats.unwrap_or(first))
    };
    let check = |sim: &Sim, case: &str| {
        let answer = post(sim).unwrap();
        let sim = sim.after(Cut::LoseAll);
        assert_eq!(post(&sim).unwrap(), answer, "{case}");
        let queue = open(&sim).unwrap();
        assert_eq!(pending(&queue), [1, 2, 3], "{case}");
        let state = queue.snapshot().unwrap();
        let mut scanner = queue.store.scan(Lane::Pending, &state).unwrap();
        let first = scanner.next_stored().unwrap().unwrap().unwrap();
        assert_eq!(first.event.meta.id, answer.ids[0], "{case}");
    };
    after_each_fault(&Sim::new(), |sim| post(sim).map(drop), check);
}

/// Removes one file of the index, changes a bit of it, cuts it short, or gives it another's content.
fn harm_index(sim: &Sim, rng: &mut Rng) -> Sim {
    let files = index_files(sim);
    let Some((path, content)) = rng.choice(&files).filter(|(_, bytes)| !bytes.is_empty()) else {
        return sim.fork();
    };
    let mut bytes = content.to_vec();
    let at = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => return sim.tampered(path, None),
        1 => bytes[at] ^= 1 << rng.u8(..8),
        2 => bytes.truncate(at),
        _ => bytes = rng.choice(&files).unwrap().1.to_vec(),
    }
    sim.tampered(path, Some(bytes))
}

#[test]
fn exactly_the_keys_of_the_window_match_whatever_happens_to_the_index() {
    for seed in 0..10 * effort() {
        let mut rng = Rng::with_seed(seed);
        let mut sim = Sim::new();
        let mut now = Time(1 << 40);
        let mut accepted = BTreeMap::new();
        for step in 0..150 {
            match rng.u8(..12) {
                0 => sim = sim.after(Cut::Scramble(rng.u64(..))),
                1 => sim = harm_index(&sim, &mut rng),
                2 => now = now.plus(Duration::from_secs(rng.u64(..60))),
                _ => now = now.plus(Duration::from_secs(1)),
            }
            sim.set_clock(now);
            let count = [1, 3, 20, 150][rng.usize(..4)];
            let numbers: Vec<u32> = (0..count).map(|_| rng.u32(..3000)).collect();
            let mut duplicates = Vec::new();
            for (place, n) in numbers.iter().enumerate() {
                if accepted.get(n).is_some_and(|at| now.since(*at) < WINDOW) {
                    duplicates.push(place);
                } else {
                    accepted.insert(*n, now);
                }
            }
            let receipt = offer(&open(&sim).unwrap(), numbers).unwrap();
            assert_eq!(receipt.duplicates, duplicates, "seed {seed}, step {step}");
        }
        sim.set_clock(now.plus(WINDOW));
        open(&sim).unwrap().give_space_back().unwrap();
        let left: Vec<String> = sim.files().into_keys().collect();
        assert!(!left.iter().any(|path| path.contains("/key")), "{left:?}");
    }
}

/// The lane begins again at the same places, so the old runs would hide its keys if they were believed.
#[test]
fn the_index_of_a_lost_state_is_not_believed() {
    let sim = Sim::new();
    for first in [1, 21, 41] {
        offer(&open(&sim).unwrap(), first..first + 20).unwrap();
    }
    let sim = sim.tampered("queues/default/state", None);
    let queue = open(&sim).unwrap();
    offer(&queue, 1000..1200).unwrap();
    assert_eq!(offer(&queue, 1000..1200).unwrap().duplicates.len(), 200);
}

#[test]
fn a_damaged_frame_of_keys_is_reported_and_costs_only_its_own() {
    let sim = Sim::new();
    for n in [1, 2] {
        offer(&open(&sim).unwrap(), [n]).unwrap();
    }
    let mut files = sim.files().into_iter();
    let (path, bytes) = files.find(|(path, _)| path.contains("/keys/")).unwrap();
    let mut bytes = bytes.to_vec();
    bytes[100] ^= 1;
    let sim = sim.tampered(&path, Some(bytes));
    let heard = Arc::<Heard>::default();
    let queue = open_with(&sim, "dedup_key = '.payload'", heard.clone()).unwrap();
    assert_eq!(offer(&queue, [1, 2]).unwrap().duplicates, [1]);
    assert!(heard.0.lock().unwrap()[0].contains("keys there are forgotten"));
}

#[test]
fn one_event_reads_little_however_many_keys_there_are() {
    let sim = Sim::new();
    let queue = open(&sim).unwrap();
    for first in (0..30_000).step_by(1000) {
        offer(&queue, first..first + 1000).unwrap();
    }
    offer(&queue, [30_000]).unwrap();
    let before = sim.bytes_read();
    assert_eq!(offer(&queue, [12_345, 30_001]).unwrap().duplicates, [0]);
    let read = sim.bytes_read() - before;
    assert!(read < 32 << 10, "{read} bytes");
}
