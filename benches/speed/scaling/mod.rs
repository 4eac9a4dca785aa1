//! The `scaling` group: work that could cost more than its size, at one size and at ten times that.
//!
//! `SPOOL_BENCH_DIVISOR=N` makes every size N times smaller.

mod follow;
mod measure;
mod shapes;

use std::path::Path;

use crate::support::Rig;
use measure::{Cost, Outcome};
use shapes::{SHAPES, Shape};

const ROUNDS: usize = 3;
/// A shape that takes longer than this is not run again at that size.
const SLOW_SECONDS: f64 = 1.5;

fn scaled(size: u64) -> u64 {
    let divisor = std::env::var("SPOOL_BENCH_DIVISOR").map_or(1, |divisor| {
        divisor.parse().expect("SPOOL_BENCH_DIVISOR is a number")
    });
    (size / divisor).max(1)
}

pub fn run(binary: &Path) {
    println!("| Work | n | Time | At 10n | Ratio | Peak memory | At 10n |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for shape in &SHAPES {
        let size = scaled(shape.size);
        let cells = match compare(shape, size, binary) {
            Ok(cells) => cells,
            Err(why) => format!("{why} | | | |"),
        };
        println!("| {} | {size} | {cells} |", shape.name);
    }
    println!("\n| Under `--follow` | Result |\n|---|---|");
    for queues in [scaled(1000), scaled(10_000)] {
        let result = follow::idle(&Rig::using(binary.to_owned()), queues);
        let result = result.unwrap_or_else(|why| why);
        println!("| Idle, with {queues} queues and 1,024 descriptors | {result} |");
    }
    let result = follow::latency(&Rig::using(binary.to_owned()), scaled(200));
    let result = result.unwrap_or_else(|why| why);
    println!("| From the start of `enqueue` to delivery | {result} |");
}

fn compare(shape: &Shape, size: u64, binary: &Path) -> Outcome<String> {
    let small = quickest(shape, size, binary)?;
    let large = quickest(shape, 10 * size, binary)?;
    Ok(format!(
        "{:.2} s | {:.2} s | {:.1} | {} MiB | {} MiB",
        small.seconds,
        large.seconds,
        large.seconds / small.seconds,
        small.peak_kibibytes.div_ceil(1024),
        large.peak_kibibytes.div_ceil(1024),
    ))
}

/// The quickest of a few rounds, each on a new spool.
fn quickest(shape: &Shape, size: u64, binary: &Path) -> Outcome<Cost> {
    let round = || {
        let cost = (shape.run)(&Rig::using(binary.to_owned()), size);
        cost.map_err(|why| format!("at {size}, {why}"))
    };
    let began = std::time::Instant::now();
    let mut best = round()?;
    if began.elapsed().as_secs_f64() > SLOW_SECONDS {
        return Ok(best);
    }
    for _ in 1..ROUNDS {
        let cost = round()?;
        if cost.seconds < best.seconds {
            best = cost;
        }
    }
    Ok(best)
}
