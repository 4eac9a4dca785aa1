//! Finding a mistyped field in the condition of a purge. `.payload.kep | not` holds for every event.

use crate::config::QueueName;
use crate::error::{Error, Result};
use crate::event::Lane;
use crate::expr::{Evaluator, Expression, FieldPath, Purpose};
use crate::queue::{Selection, Spool};

/// The error for the first field that `condition` reads and that no event in these lanes has.
pub fn find(
    condition: &str,
    spool: &Spool,
    names: &[QueueName],
    lanes: &[Lane],
) -> Result<Option<Error>> {
    for path in FieldPath::assumed_by(condition)? {
        let presence = path.presence();
        let filter = Expression::compile(&presence, Purpose::Search)?;
        let mut first = Selection {
            filter: Some(Evaluator::new(filter)),
            limit: Some(1),
            ..Selection::default()
        };
        spool.select(names, lanes, &mut first, |_| {}, |_, _| Ok(Ok(())))?;
        if !first.is_finished() {
            let noun = super::selection::noun_for(lanes);
            let message = format!("--where: no {noun} has {path}, so nothing was purged");
            let hint = format!("if it is spelled right, ask for it with has: '{presence} | not'");
            return Ok(Some(Error::usage(message).hint(hint)));
        }
    }
    Ok(None)
}
