//! A model of the whole product. Seeded histories turn every feature on and off while an operator does anything, and after
//! each step the binary's queues are held against a plain account of where every event must be.
//!
//! ```text
//! enqueue ────────────┬─ in ─┬─ a            keeps order by key, and may fail over
//! log, folder, tables ┘      └─ mid ── b     mid may have a condition; b may be small, drop its oldest, and be renamed b2
//! ```

mod account;
mod inputs;
mod steps;
mod world;

use proptest::collection::vec;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner};

use self::inputs::{INPUTS, Input};
use self::steps::{Hindrance, Letters, Step, Switch};
use self::world::{Fault, Services, World};

fn play(services: &Services, history: &[Step], fault: Option<Fault>) -> Result<(), String> {
    let mut world = World::new(services, fault);
    for step in history {
        world
            .take(step)
            .map_err(|why| format!("after {step:?}: {why}"))?;
    }
    world.finish().map_err(|why| format!("at the end: {why}"))
}

/// `SPOOL_TEST_EFFORT=100` plays a hundred times as many, and `SPOOL_TEST_SEED` others.
#[test]
fn every_promise_holds_through_any_history() {
    let number = |name| std::env::var(name).map_or(1, |text| text.parse::<u32>().unwrap());
    let config = Config {
        cases: 6 * number("SPOOL_TEST_EFFORT"),
        failure_persistence: None,
        max_shrink_iters: 150,
        ..Config::default()
    };
    let seed = number("SPOOL_TEST_SEED").to_le_bytes().repeat(8);
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let services = Services::start();
    let outcome = TestRunner::new_with_rng(config, rng)
        .run(&vec(steps::any_step(), 1..40), |history| {
            play(&services, &history, None).map_err(TestCaseError::fail)
        });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

#[test]
fn the_model_notices_each_fault_that_is_put_in() {
    let all = |queue| Letters { queue, every: 1 };
    let send = |first_is_bad| Step::Enqueue {
        count: 9,
        first_is_bad,
        is_scheduled: false,
    };
    let half_copy = [Step::Close("mid", true), send(true), Step::Forward];
    let archive = [Step::Hold(all("in")), Step::ArchiveAndImport(all("in"))];
    let dropped = vec![supply(Input::Folder), Step::Forward];
    let services = Services::start();
    for (fault, history, words) in [
        (
            Fault::ForgetsWhoHasIt,
            [&half_copy[..], &archive].concat(),
            "2 times",
        ),
        (
            Fault::LosesALetter,
            [&half_copy[..], &archive].concat(),
            "lost",
        ),
        (
            Fault::RemovesAFileEarly,
            dropped.clone(),
            "before it was stored",
        ),
        (Fault::TakesAFileTwice, dropped, "2 times"),
        (
            Fault::KeepsNoOrder,
            vec![send(true), Step::Forward],
            "passed",
        ),
        (
            Fault::HidesStrandedEvents,
            vec![
                Step::Pause("b", true),
                send(false),
                Step::Forward,
                Step::Pause("b", false),
                Step::Flip(Switch::Renamed),
                Step::Forward,
            ],
            "--check passed",
        ),
    ] {
        assert_eq!(play(&services, &history, None), Ok(()));
        let noticed = play(&services, &history, Some(fault)).unwrap_err();
        assert!(noticed.contains(words), "{fault:?}: {noticed}");
    }
}

fn supply(input: Input) -> Step {
    Step::Supply {
        input,
        count: 6,
        first_is_bad: false,
    }
}

#[test]
fn every_input_goes_through_every_hindrance() {
    let mut history = Vec::new();
    for hindrance in [
        Hindrance::ClosedQueue,
        Hindrance::Kill(12),
        Hindrance::FullDisk(8),
    ] {
        history.extend(INPUTS.iter().copied().map(supply));
        history.extend([Step::Collect(hindrance), Step::RotateLog]);
    }
    history.extend([Step::Forward, Step::Flip(Switch::EmptiesInputs)]);
    assert_eq!(play(&Services::start(), &history, None), Ok(()));
}
