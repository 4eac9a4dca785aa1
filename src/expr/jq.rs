//! `--where`: a jq filter on the record.

use std::collections::HashMap;

use jaq_core::data::JustLut;
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, ValT, Vars};
use jaq_json::Val;

use super::projection::Projection;
use crate::error::{Error, Result};
use crate::event::{Body, Id, Record};

const MAX_REMEMBERED: usize = 4096;
const MAX_REMEMBERED_BYTES: usize = 256;

pub struct Jq {
    filter: Filter<JustLut<Val>>,
    projection: Projection,
    record: Vec<u8>,
    input: Vec<u8>,
    /// The answers for the first inputs. The fields that people filter on mostly have few values, and jaq is slow to start.
    answers: HashMap<Vec<u8>, bool>,
    /// How many records the filter failed on, and the first of them with its error. None of them is selected.
    pub failures: Option<(u64, Id, String)>,
}

impl Jq {
    pub fn compile(code: &str) -> Result<Self> {
        let refuse = |why: String| {
            Error::usage(format!("--where: {why}"))
                .hint("write a jq condition, like '.payload.total > 100'")
        };
        let arena = Arena::default();
        let modules = Loader::new(
            jaq_core::defs()
                .chain(jaq_std::defs())
                .chain(jaq_json::defs()),
        )
        .load(&arena, File { code, path: () })
        .map_err(|errors| {
            refuse(
                errors
                    .first()
                    .map(|(_, error)| describe(error))
                    .unwrap_or_default(),
            )
        })?;
        let filter = Compiler::default()
            .with_funs(
                jaq_core::funs()
                    .chain(jaq_std::funs())
                    .chain(jaq_json::funs()),
            )
            .compile(modules)
            .map_err(|errors| {
                let first = errors.iter().flat_map(|(_, undefined)| undefined).next();
                refuse(
                    first
                        .map(|(name, kind)| format!("there is no {} {name}", kind.as_str()))
                        .unwrap_or_default(),
                )
            })?;
        Ok(Self {
            filter,
            projection: Projection::of(code),
            record: Vec::new(),
            input: Vec::new(),
            answers: HashMap::new(),
            failures: None,
        })
    }

    /// Whether the payload is all of the record that the filter looks at.
    pub fn sees_only_payload(&self) -> bool {
        self.projection.only("payload").is_some()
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
        self.judge(record.meta.id)
    }

    /// The same, for a filter that sees only the payload.
    pub fn accepts_payload(&mut self, id: Id, payload: Body<'_>) -> bool {
        self.record.clear();
        self.input.clear();
        payload.write_json(&mut self.record);
        self.input.extend_from_slice(b"{\"payload\":");
        self.projection
            .only("payload")
            .unwrap_or(&Projection::Whole)
            .write(&self.record, &mut self.input);
        self.input.push(b'}');
        self.judge(id)
    }

    fn judge(&mut self, id: Id) -> bool {
        let is_short = self.input.len() <= MAX_REMEMBERED_BYTES;
        if is_short && let Some(answer) = self.answers.get(&self.input) {
            return *answer;
        }
        let answer = self
            .run()
            .map_err(|why| self.failures.get_or_insert((0, id, why)).0 += 1);
        if let (Ok(answer), true) = (answer, is_short && self.answers.len() < MAX_REMEMBERED) {
            self.answers.insert(self.input.clone(), answer);
        }
        answer == Ok(true)
    }

    fn run(&self) -> std::result::Result<bool, String> {
        let input = jaq_json::read::parse_single(&self.input).map_err(|why| why.to_string())?;
        for output in self.filter.id.run((
            Ctx::<JustLut<Val>>::new(&self.filter.lut, Vars::new([])),
            input,
        )) {
            // Not jaq's `unwrap_valr`, which ends the process on `halt`.
            let value = output.map_err(|stop| {
                stop.get_err()
                    .map_or_else(|_| "it halted".to_owned(), |why| why.to_string())
            })?;
            if value.as_bool() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn describe(error: &jaq_core::load::Error<&str>) -> String {
    let expected = |what: &str, found: &str| match found {
        "" => format!("expected {what} at the end"),
        _ => format!("expected {what} at `{}`", crate::event::clip(found, 20)),
    };
    match error {
        jaq_core::load::Error::Io(errors) => errors.first().map(|(_, why)| why.clone()),
        jaq_core::load::Error::Lex(errors) => errors
            .first()
            .map(|(what, found)| expected(what.as_str(), found)),
        jaq_core::load::Error::Parse(errors) => errors
            .first()
            .map(|(what, found)| expected(what.as_str(), found)),
    }
    .unwrap_or_default()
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
            "(.payload | keys | length) == 2 or .payload.a == null",
        ];
        let whole = [
            ".payload.a as $a | .payload.l[0] == $a",
            "select(.payload.a) | .tries == 0",
            "[..] | length > 12",
            "length > 3",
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
            let mut projected = Jq::compile(code).unwrap();
            assert_eq!(
                projected.projection == Projection::Whole,
                whole.contains(&code),
                "{code}"
            );
            let mut plain = Jq {
                projection: Projection::Whole,
                ..Jq::compile(code).unwrap()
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
