//! `dlq edit --jq`: a program that turns each record into its corrected form.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::nulls::has_new_null;
use super::or_unchanged;
use super::record::EditedRecord;
use crate::error::Result;
use crate::event::{Event, Format, Lane, Record, clip};
use crate::expr::{Expression, Purpose};
use crate::queue::{Correction, Edits, Queue};

const NOT_A_RECORD: &str = "the program must give the whole record, as '.payload.total = 0' does";
const NO_RECORD: &str = "the program gives no record for it, or makes text of a field that it lacks; \
                         --where chooses the letters to edit";
const NEW_NULL: &str = "the program puts a null in it, which is what jq makes of a missing field; \
                        if that is meant, write `// null` after the field";

type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub struct EditProgram {
    program: Expression,
    /// Gives the payload as jq prints it when nothing has been changed.
    identity: Expression,
    mentions_null: bool,
}

impl EditProgram {
    pub fn compile(code: &str) -> Result<Self> {
        let program = Expression::compile(code, Purpose::Edit);
        let program = program.map_err(|error| error.context("--jq"))?;
        let identity = Expression::compile("[.payload] | .[0]", Purpose::Display)?;
        Ok(Self {
            program,
            identity,
            mentions_null: code.contains("null"),
        })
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
            return Err(NO_RECORD.to_owned());
        }
        let edited: EditedRecord = serde_json::from_slice(&output).map_err(|_| NOT_A_RECORD)?;
        check_other_fields(record, &output)?;
        let mut correction = edited.correction(letter, queue)?;
        if let Some((Format::Json, payload)) = &correction.payload
            && !self.mentions_null
            && has_new_null(payload, &letter.payload)
        {
            return Err(NEW_NULL.to_owned());
        }
        // jq spells some escapes in its own way, which is no reason to store a payload again.
        if let Some((Format::Json, payload)) = &correction.payload
            && letter.meta.format == Format::Json
            && letter.payload.contains(&b'\\')
        {
            let mut unchanged = Vec::new();
            self.identity.json(record, &mut unchanged)?;
            if *payload == unchanged {
                correction.payload = None;
            }
        }
        Ok(correction)
    }
}

/// Refuses a change that would be ignored. A program that sets `.total` was meant to set `.payload.total`.
fn check_other_fields(record: Record<'_>, output: &[u8]) -> std::result::Result<(), String> {
    let mut input = Vec::new();
    let without_payload = Record {
        payload: b"null",
        ..record
    };
    without_payload.write_json(&mut input);
    let before = fields(&input)?;
    let parse = |json: &RawValue| serde_json::from_str::<Value>(json.get()).ok();
    for (name, new) in fields(output)? {
        let is_same = |old: &&RawValue| old.get() == new.get() || parse(old) == parse(new);
        let may_change = matches!(name.as_str(), "payload" | "format" | "labels");
        if !may_change && !before.get(&name).is_some_and(is_same) {
            let name = clip(&name, 80);
            return Err(format!(
                "the program sets .{name}, and only .payload and .labels can be changed"
            ));
        }
    }
    Ok(())
}

fn fields(record: &[u8]) -> std::result::Result<Fields<'_>, String> {
    serde_json::from_slice(record).map_err(|_| NOT_A_RECORD.to_owned())
}

impl Edits for EditProgram {
    fn correction_for(
        &self,
        queue: &Queue,
        letter: &Event,
        warn: &mut dyn FnMut(&str),
    ) -> Result<Correction> {
        Ok(or_unchanged(self.run(queue, letter), letter, warn))
    }
}
