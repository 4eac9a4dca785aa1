//! The frame reader on files that have been mangled at random, and on headers forged with a correct checksum.

use fastrand::Rng;

use super::effort;
use super::model::{Op, View, busy_spool};
use crate::store::sim::Sim;

/// Gives the header at `at` the checksum that its content calls for.
fn forge(bytes: &mut [u8], at: usize) {
    let salt = u32::from_le_bytes(bytes[12..16].try_into().unwrap());
    let crc = crc32fast::hash(&bytes[at..at + 24]) ^ salt ^ at as u32;
    bytes[at + 24..at + 28].copy_from_slice(&crc.to_le_bytes());
}

fn mangle(bytes: &mut Vec<u8>, forges: bool, rng: &mut Rng) {
    let at = rng.usize(..bytes.len().max(1));
    let len = 1 << rng.usize(..11);
    let to = bytes.len().min(at + len);
    let headers: Vec<usize> = (64..bytes.len().saturating_sub(27))
        .filter(|at| bytes[*at] == 0xF5)
        .collect();
    match rng.u8(..if forges { 9 } else { 6 }) {
        0 => bytes[at..to].fill(0),
        1 => rng.fill(&mut bytes[at..to]),
        2 => bytes.truncate(at),
        3 => drop(bytes.drain(at..to)),
        4 => drop(bytes.splice(at..at, bytes[at..to].to_vec())),
        5 => {
            let place = rng.usize(..=bytes.len() - (to - at));
            bytes.copy_within(at..to, place);
        }
        _ => {
            let Some(&header) = rng.choice(&headers) else {
                return;
            };
            let value = [
                0,
                1,
                27,
                56,
                57,
                rng.u32(..2000),
                1 << 24,
                1 << 30,
                u32::MAX,
            ][rng.usize(..9)];
            bytes[header + 1] = b"EEGgS"[rng.usize(..5)];
            bytes[header + 4 * rng.usize(1..5)..][..4].copy_from_slice(&value.to_le_bytes());
            forge(bytes, header);
        }
    }
}

fn mangled(sound: &Sim, forges: bool, rng: &mut Rng) -> Sim {
    (0..rng.u8(1..4)).fold(sound.fork(), |sim, _| {
        let segments: Vec<_> = sim
            .files()
            .into_iter()
            .filter(|(path, _)| path.ends_with(".seg"))
            .collect();
        let (path, bytes) = rng.choice(segments).unwrap();
        let mut bytes = bytes.to_vec();
        mangle(&mut bytes, forges, rng);
        sim.tampered(&path, Some(bytes))
    })
}

#[test]
fn mangled_segments_are_never_misread_and_can_always_be_repaired() {
    let sound = busy_spool();
    let places = View::of(&sound).unwrap().places;
    let mut losses = 0;
    for seed in 0..400 * effort() {
        let sim = mangled(&sound, false, &mut Rng::with_seed(seed));
        let seen = View::of(&sim).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        assert!(
            seen.places.iter().all(|(n, place)| places[n] == *place) && seen.doubled.is_empty(),
            "seed {seed}"
        );
        assert!(
            seen.places == places || !seen.damage.is_empty(),
            "seed {seed}: a silent loss"
        );
        Op::Repair.run(&sim).0.unwrap();
        let mended = View::of(&sim).unwrap();
        mended
            .is_sound()
            .unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        assert_eq!(mended.places, seen.places, "seed {seed}");
        losses += places.len() - seen.places.len();
    }
    assert!(losses > 0, "no event was ever damaged");
}

#[test]
fn forged_lengths_cause_no_panic_and_no_endless_loop() {
    let sound = busy_spool();
    for seed in 0..200 * effort() {
        let sim = mangled(&sound, true, &mut Rng::with_seed(seed));
        for op in [
            Op::Purge(vec![4, 7]),
            Op::DRAIN,
            Op::ReleaseAndOpen,
            Op::Repair,
        ] {
            op.run(&sim)
                .0
                .unwrap_or_else(|error| panic!("seed {seed}, {op:?}: {error}"));
        }
        View::of(&sim)
            .and_then(|view| view.books_balance())
            .unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    }
}
