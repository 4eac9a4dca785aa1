//! Reading who has what from the records of format version 2, so that its hand-overs are finished like any other.

use bincode::Decode;

use super::offer::{Cargo, Ends, Takers};
use crate::config::{QueueName, setting};
use crate::error::{Error, Result};
use crate::event::{Lane, Record};
use crate::expr::{Expression, Purpose};
use crate::queue::waiting::hash;
use crate::queue::{BookmarkOwner, Queue};
use crate::store::{self, Owner, Span, State, Stored};

const VERSION: u8 = 1;

/// A target's bookmark: it has taken every event before `read_to` that fitted it.
#[derive(Decode)]
struct Cursor {
    token: u64,
    filter_hash: u64,
    /// What lies before this was read under another condition.
    filtered_from: Ends,
    read_to: Ends,
}

pub fn read_version_2<'a>(
    source: &'a Queue,
    state: &State,
    cargo: Cargo,
) -> Result<(Ends, Option<Takers<'a>>)> {
    match cargo {
        Cargo::Copies => read_cursors(source, state),
        Cargo::Letters => Ok((Ends::default(), read_move(source, state)?)),
    }
}

fn read_cursors<'a>(source: &'a Queue, state: &State) -> Result<(Ends, Option<Takers<'a>>)> {
    let record = state.decode_record::<(u64, Ends)>(Owner::Offer, VERSION);
    let (token, ends) = record.unwrap_or_default();
    let offered = [Lane::Retry, Lane::Pending].into_iter().zip(ends);
    if !offered
        .into_iter()
        .any(|(lane, end)| state.count(lane) > 0 && state.lane(lane).start < end)
    {
        return Ok((ends, None));
    }
    let key = source.name().as_str().as_bytes();
    let names = Vec::from_iter(source.spool.queue_names()?);
    let mut cursors = Vec::new();
    for target in source.spool.queues(&names) {
        let target = target?;
        if target
            .peek_bookmark(BookmarkOwner::HandOver, key)?
            .is_some()
            && let Some(value) = target.bookmark(BookmarkOwner::HandOver, key)?
            && let Some((VERSION, cursor)) = store::decode::<(u8, Cursor)>(&value)
            && cursor.token == token
        {
            let filter = filter_of(source, target.name(), cursor.filter_hash)?;
            cursors.push((target.name().clone(), cursor, filter));
        }
    }
    let takers = move |stored: &Stored| {
        let lane = usize::from(stored.span.lane == Lane::Pending);
        let start = stored.span.start();
        let record = Record::of(source.name().as_str(), &stored.event);
        let mut names = Vec::new();
        for (name, cursor, filter) in &cursors {
            // Where the condition is no longer known, version 2 would not have given it the event again either.
            let known = filter
                .as_ref()
                .filter(|_| start >= cursor.filtered_from[lane]);
            let was_left_out = known.is_some_and(|it| it.is_true(record) == Ok(false));
            if start < cursor.read_to[lane] && !was_left_out {
                names.push(name.clone());
            }
        }
        names
    };
    Ok((ends, Some(Box::new(takers))))
}

/// The target's condition, if it has one and that has this hash.
fn filter_of(source: &Queue, name: &QueueName, wanted: u64) -> Result<Option<Expression>> {
    let settings = &source.settings;
    let mut targets = settings.list(&setting::COPY_TO).iter();
    let code = targets.find(|it| it.queue == *name);
    let code = code.and_then(|it| it.filter.as_deref());
    let code = code.filter(|code| hash(code.as_bytes()).get() == wanted);
    code.map(|code| settings.compile(&setting::COPY_TO, code, Purpose::Route))
        .transpose()
}

fn read_move(source: &Queue, state: &State) -> Result<Option<Takers<'static>>> {
    let Some((name, number)) = state.decode_record::<(String, u64)>(Owner::Move, VERSION) else {
        return Ok(None);
    };
    let name: QueueName = name.parse().map_err(Error::failed)?;
    let Some(target) = source.spool.queue(&name)? else {
        return Ok(None);
    };
    let value = target.bookmark(BookmarkOwner::OldMove, source.name().as_str().as_bytes())?;
    let taken: Option<(u8, u64, Vec<Span>)> = value.as_deref().and_then(store::decode);
    let Some((_, _, spans)) = taken.filter(|(_, taken, _)| *taken == number) else {
        return Ok(None);
    };
    Ok(Some(Box::new(move |letter| {
        let is_taken = spans.iter().any(|span| span.contains(letter.span));
        Vec::from_iter(is_taken.then(|| name.clone()))
    })))
}
