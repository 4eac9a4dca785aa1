//! `--where`: a jq filter on the record.

use std::collections::HashMap;

use super::limits::Exceeded;
use super::program::{self, Failure, Program};
use super::projection::Projection;
use super::purpose::Purpose;
use crate::error::{Error, Result};
use crate::event::{Body, Id, Record};

const MAX_CACHED_ANSWERS: usize = 4096;
const MAX_CACHED_INPUT_BYTES: usize = 256;

pub struct Jq {
    program: Program,
    projection: Projection,
    /// The record as JSON, and the parts of it that the filter can see.
    record: Vec<u8>,
    input: Vec<u8>,
    /// The answers for the first inputs. The fields that people filter on mostly have few values, and jaq is slow to start.
    answers: HashMap<Vec<u8>, bool>,
    /// How many records the filter failed on, and the first of them with its error. None of them is selected.
    pub failures: Option<(u64, Id, String)>,
    /// The record on which the filter went past a limit. It would most likely do so on every record, so it runs no more.
    stopped_at: Option<(Id, Exceeded)>,
}

impl Jq {
    pub fn compile(code: &str, purpose: Purpose) -> Result<Self> {
        let compiled = program::with_stack_for(code, || {
            let term = purpose.parse(code)?;
            let projection = Projection::of(&term);
            Ok((
                Program::of(term, purpose.comparing(), purpose.forbidden())?,
                projection,
            ))
        });
        let (program, projection) = compiled.map_err(|error| error.context("--where"))?;
        Ok(Self {
            program,
            projection,
            record: Vec::new(),
            input: Vec::new(),
            answers: HashMap::new(),
            failures: None,
            stopped_at: None,
        })
    }

    /// Whether the payload is all of the record that the filter looks at.
    pub fn sees_only_payload(&self) -> bool {
        self.projection.only("payload").is_some()
    }

    /// Whether the filter has gone past a limit, after which it accepts nothing.
    pub fn is_stopped(&self) -> bool {
        self.stopped_at.is_some()
    }

    /// An error if the filter has gone past a limit.
    pub fn check_limits(&self) -> Result<()> {
        match self.stopped_at {
            Some((id, exceeded)) => {
                let message = format!("--where was stopped at the record {id}: {exceeded}");
                Err(Error::failed(message)
                    .hint("neither that record nor any after it was selected"))
            }
            None => Ok(()),
        }
    }

    /// As jq's `select` would: whether any output is neither false nor null.
    pub fn accepts(&mut self, record: Record<'_>) -> bool {
        if self.sees_only_payload() {
            return self.accepts_payload(record.meta.id, record.body());
        }
        self.record.clear();
        self.input.clear();
        record.write_json(&mut self.record);
        self.projection.write(&self.record, &mut self.input);
        self.accepts_input(record.meta.id)
    }

    /// The same, for a filter that sees only the payload.
    pub fn accepts_payload(&mut self, id: Id, payload: Body<'_>) -> bool {
        let projection = self
            .projection
            .only("payload")
            .unwrap_or(&Projection::Whole);
        self.record.clear();
        self.input.clear();
        payload.write_json(&mut self.record);
        self.input.extend_from_slice(b"{\"payload\":");
        projection.write(&self.record, &mut self.input);
        self.input.push(b'}');
        self.accepts_input(id)
    }

    fn accepts_input(&mut self, id: Id) -> bool {
        if self.is_stopped() {
            return false;
        }
        let is_short = self.input.len() <= MAX_CACHED_INPUT_BYTES;
        if is_short && let Some(answer) = self.answers.get(&self.input) {
            return *answer;
        }
        match self.program.is_true_for(&self.input) {
            Ok(answer) => {
                if is_short && self.answers.len() < MAX_CACHED_ANSWERS {
                    self.answers.insert(self.input.clone(), answer);
                }
                return answer;
            }
            Err(Failure::Error(why)) => {
                let (count, ..) = self.failures.get_or_insert((0, id, why));
                *count += 1;
            }
            Err(Failure::Exceeded(exceeded)) => self.stopped_at = Some((id, exceeded)),
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Format, Lane, Meta};

    #[test]
    fn leaving_out_what_a_filter_cannot_see_never_changes_its_answer() {
        let narrow = [
            ".payload.a == 1",
            ".payload.a.b > 1 and .tries == 0",
            ".payload.a | length == 2",
            ".payload[.labels.key] == 1",
            ".payload.l[.payload.a:] == [2]",
            r#""\(.payload.a)-\(.lane)" == "1-dead""#,
            r#".payload."a"?.b // false"#,
            "[.payload.a, .payload.l[]?] | add == 4",
            "{(.lane): .payload.a} == {dead: 1}",
            "(.payload | keys | length) == 2 or .payload.a == null",
        ];
        let whole = [
            ".payload.a as $a | .payload.l[0] == $a",
            "select(.payload.a) | .tries == 0",
            "[..] | length > 12",
            "length > 3",
            "{tries} == {tries: 0}",
        ];
        let payloads = [
            r#"{"a":1,"l":[1,2]}"#,
            r#"{ "a" : {"b":2,"c":3} }"#,
            r#"{"a":2,"a":1}"#,
            r#"{"\u0061":1,"b":2}"#,
            r#"{"a":"ab"}"#,
            "[1]",
            "\"text\"",
            "null",
        ];
        let meta = Meta::new(Format::Json, [("key".into(), "a".into())].into());
        for code in narrow.into_iter().chain(whole) {
            let mut projected = Jq::compile(code, Purpose::Search).unwrap();
            assert_eq!(
                matches!(projected.projection, Projection::Whole),
                whole.contains(&code),
                "{code}"
            );
            let mut plain = Jq {
                projection: Projection::Whole,
                ..Jq::compile(code, Purpose::Search).unwrap()
            };
            let records = payloads.map(|payload| Record {
                queue: "q",
                lane: Lane::Dead,
                meta: &meta,
                payload: payload.as_bytes(),
            });
            let answers = |jq: &mut Jq| {
                (
                    [records, records].map(|all| all.map(|record| jq.accepts(record))),
                    jq.failures.clone(),
                )
            };
            assert_eq!(answers(&mut projected), answers(&mut plain), "{code}");
            assert!(
                records.iter().any(|record| plain.accepts(*record)),
                "{code}"
            );
        }
    }
}
