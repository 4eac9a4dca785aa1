//! Timing shell commands against each other.

use std::time::Instant;

use crate::support::Rig;

const ROUNDS: usize = 5;

/// What prepares a run, and what is timed.
pub type Entrant<'a> = (&'a str, &'a str);

/// Each one's median seconds. They take turns, so that a slow spell of the machine falls on all of them.
pub fn race<const N: usize>(rig: &Rig, entrants: [Entrant<'_>; N]) -> [f64; N] {
    let time = |(prepare, script): Entrant<'_>| {
        rig.sh(&format!("{prepare}\nsync -f .")).exits(0);
        let began = Instant::now();
        rig.sh(script).exits(0);
        began.elapsed().as_secs_f64()
    };
    let rounds: [[f64; N]; ROUNDS] = std::array::from_fn(|_| entrants.map(time));
    std::array::from_fn(|n| {
        let mut seconds = rounds.map(|round| round[n]);
        seconds.sort_by(f64::total_cmp);
        seconds[ROUNDS / 2]
    })
}

pub fn show(work: &str, ours: f64, peer: &str, theirs: f64) {
    println!(
        "| {work} | {ours:.2} s | {peer} | {theirs:.2} s | {:.2} |",
        ours / theirs
    );
}

pub fn show_memory(rig: &Rig, work: &str, command: &str) {
    rig.sh(&format!(
        "/usr/bin/time -q -o peak -f %M spool {command} > /dev/null"
    ))
    .exits(0);
    let kibibytes: u64 = rig
        .read("peak")
        .trim()
        .parse()
        .expect("time writes a number");
    println!(
        "| {work}, peak memory | {} MiB | | | |",
        kibibytes.div_ceil(1024)
    );
}
