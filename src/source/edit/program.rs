//! `dlq edit --jq`: a program that turns each record into its corrected form.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::not_edited;
use super::record::EditedRecord;
use crate::error::Result;
use crate::event::{Event, Format, Lane, Record, clip};
use crate::expr::Expression;
use crate::queue::{Correction, Edits, Queue};
use crate::source::stream::json;

const NOT_A_RECORD: &str = "the program must give the whole record, as '.payload.total = 0' does";

type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub struct EditProgram {
    program: Expression,
    /// Gives a record as jq prints it when nothing has been changed.
    identity: Expression,
}

impl EditProgram {
    pub fn compile(code: &str) -> Result<Self> {
        let program = Expression::compile(code).map_err(|error| {
            let hint = "write a jq program that changes the record, like '.payload.total = 0'";
            error.context("--jq").hint(hint)
        })?;
        let identity = Expression::compile("[.] | .[0]")?;
        Ok(Self { program, identity })
    }

    fn run(&self, queue: &Queue, letter: &Event) -> std::result::Result<Correction, String> {
        let record = Record {
            queue: queue.name().as_str(),
            lane: Lane::Dead,
            meta: &letter.meta,
            payload: &letter.payload,
        };
        let mut output = Vec::new();
        if !self.program.json(record, &mut output)? {
            return Ok(Correction::default());
        }
        let edited: EditedRecord = serde_json::from_slice(&output).map_err(|_| NOT_A_RECORD)?;
        if edited.id != letter.meta.id.to_string() {
            return Err(cannot_change("id"));
        }
        if edited.names_other_queue(queue) {
            return Err(cannot_change("queue"));
        }
        let mut correction = edited.correction(letter, queue)?;
        // jq spells some escapes in its own way, which is no reason to store a payload again.
        let has_escapes = letter.meta.format == Format::Json && letter.payload.contains(&b'\\');
        if !has_escapes && !correction.is_empty() {
            return Ok(correction);
        }
        let mut unchanged = Vec::new();
        self.identity.json(record, &mut unchanged)?;
        let (before, after) = (fields(&unchanged)?, fields(&output)?);
        let is_same = |name: &str| match (before.get(name), after.get(name)) {
            (Some(old), Some(new)) => {
                json::indented(old.get().as_bytes()) == json::indented(new.get().as_bytes())
            }
            _ => false,
        };
        if is_same("payload") && is_same("format") {
            correction.payload = None;
        }
        // A program that does nothing but set `.total` was meant to set `.payload.total`.
        match after
            .keys()
            .find(|name| *name != "labels" && !is_same(name))
        {
            Some(name) if correction.is_empty() => Err(cannot_change(name)),
            _ => Ok(correction),
        }
    }
}

fn fields(record: &[u8]) -> std::result::Result<Fields<'_>, String> {
    serde_json::from_slice(record).map_err(|_| NOT_A_RECORD.to_owned())
}

fn cannot_change(field: &str) -> String {
    let field = clip(field, 80);
    format!("the program sets .{field}, and only .payload and .labels can be changed")
}

impl Edits for EditProgram {
    fn correction_for(
        &self,
        queue: &Queue,
        letter: &Event,
        warn: &mut dyn FnMut(&str),
    ) -> Result<Correction> {
        Ok(self.run(queue, letter).unwrap_or_else(|why| {
            warn(&not_edited(&letter.meta.id.to_string(), &why));
            Correction::default()
        }))
    }
}
