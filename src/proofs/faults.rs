//! Trying one piece of work with a fault at each of its calls to the disk.

use super::effort;
use crate::error::Result;
use crate::store::sim::{Cut, Fault, Sim, Trouble};

/// Each with whether it lasts.
pub const TROUBLES: [(Trouble, bool); 7] = [
    (Trouble::Kill, true),
    (Trouble::Io, false),
    (Trouble::NoSpace, true),
    (Trouble::Io, true),
    (Trouble::NoSpace, false),
    (Trouble::ShortWrite, false),
    (Trouble::ShortWrite, true),
];

/// A disk that some work has left.
pub struct Aftermath {
    pub sim: Sim,
    pub has_succeeded: bool,
    /// The fault and the cut, for the message of a failed test.
    pub story: String,
}

/// Shows `check` each disk that `work` may leave of `start`, as the next process finds it or after a power cut.
///
/// A quick run tries one kind of fault at each call, in rotation, and a kill at every call.
pub fn after_every_fault(
    start: &Sim,
    work: impl Fn(&Sim) -> Result<()>,
    mut check: impl FnMut(Aftermath),
) {
    let whole = start.fork();
    work(&whole).unwrap();
    let mut states = 0;
    for at_call in 0..=whole.calls() {
        let in_rotation = 1 + at_call as usize % (TROUBLES.len() - 1);
        for (n, (trouble, lasts)) in TROUBLES.into_iter().enumerate() {
            if effort() == 1 && n != 0 && n != in_rotation {
                continue;
            }
            let fault = Fault {
                at_call,
                trouble,
                lasts,
            };
            let sim = start.with_fault(fault);
            let has_succeeded = work(&sim).is_ok();
            let scrambles = (0..effort().min(4)).map(|n| Some(Cut::Scramble(at_call * 8 + n)));
            for cut in [None, Some(Cut::LoseAll)].into_iter().chain(scrambles) {
                states += 1;
                check(Aftermath {
                    sim: cut.map_or_else(|| sim.fork(), |cut| sim.after(cut)),
                    has_succeeded,
                    story: format!("{fault:?}, then {cut:?}"),
                });
            }
        }
    }
    println!("{states} crash states");
}
