//! Taking an endpoint's answer out of the state when the letter that it was about leaves the queue.
//!
//! An answer often quotes the payload, and a purged payload must be left in no file.

use super::incidents::Incidents;
use crate::event::{Meta, Reason};
use crate::store::{Note, State};

const GONE: &str = "the answer is no longer kept, since it was about a letter that has gone";

pub(super) fn forget_answers_about(gone: &[Meta], state: &mut State) {
    let forget = |note: &mut Note| {
        if gone.iter().any(|letter| may_quote(note, letter)) {
            GONE.clone_into(&mut note.fault.message);
            note.causes = vec![GONE.to_owned()];
        }
    };
    state.last_error.iter_mut().for_each(forget);
    Incidents::update(state, |incidents| incidents.notes_mut().for_each(forget));
}

fn may_quote(note: &Note, letter: &Meta) -> bool {
    let fault = &note.fault;
    // Such an answer is to a whole batch, of which the note names at most one event.
    let is_for_batch =
        fault.output.is_some() && matches!(fault.reason, Reason::Unavailable | Reason::InDoubt);
    let died_at = letter.error.as_ref().map(|death| death.at);
    let was_waiting = letter.enqueued_at <= fault.at && died_at.is_some_and(|at| fault.at <= at);
    note.id == Some(letter.id) || (is_for_batch && was_waiting)
}
