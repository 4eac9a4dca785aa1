//! A seeded simulation of delivery: the real agenda, forwarder, scheduler, queue and store, on the
//! simulated disk and a simulated clock.
//!
//! A seed chooses the settings, the endpoints and everything that goes wrong. Each request is checked
//! as it is sent, and the queues are checked after each visit. A failure prints its seed, and
//! `SPOOL_TEST_SEED=N` runs that one alone.

mod cost;
mod endpoint;
pub mod inline;
mod ledger;
mod process;
mod sabotage;
mod scenario;
mod world;

use std::collections::BTreeMap;

use self::process::simulate;
use self::sabotage::Rule;
use super::effort;

#[test]
fn no_promise_is_broken_whatever_endpoints_operators_disks_and_clocks_do() {
    let seeds = match std::env::var("SPOOL_TEST_SEED") {
        Ok(seed) => {
            let seed = seed.parse().expect("SPOOL_TEST_SEED is a number");
            seed..seed + 1
        }
        Err(_) => 0..100 * effort(),
    };
    let mut happened = BTreeMap::new();
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        match simulate(seed, None) {
            Ok(counts) => {
                for (what, count) in counts {
                    *happened.entry(what).or_insert(0) += count;
                }
            }
            Err(broken) => failures.push(format!("seed {seed}: {broken}")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("{} seeds: {happened:#?}", seeds.end - seeds.start);
    if seeds.count() > 1 {
        for what in world::HAPPENINGS {
            assert!(happened.contains_key(what), "no seed reached: {what}");
        }
    }
}

#[test]
fn a_promise_is_broken_when_any_one_rule_is() {
    for rule in Rule::ALL {
        let broken = (0..300).find_map(|seed| Some((seed, simulate(seed, Some(rule)).err()?)));
        let Some((seed, broken)) = broken else {
            panic!("nothing noticed that {rule:?} was broken");
        };
        assert!(simulate(seed, None).is_ok(), "seed {seed} fails anyway");
        println!("{rule:?}: seed {seed}: {broken}");
    }
}
