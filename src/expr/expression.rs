//! An expression that gives a value for each event, as settings and flags hold them.

use std::borrow::Cow;
use std::sync::Arc;

use super::path::{Found, PlainPath};
use super::program::{self, Failure, Program, Wanted};
use super::projection::{Projected, Projection};
use super::purpose::Purpose;
use super::{json, parts};
use crate::error::Result;
use crate::event::{Record, clip, skim};

/// jaq's errors quote the values that they are about, however large.
const MAX_ERROR_BYTES: usize = 300;
const USUAL_INPUT_BYTES: usize = 512;

/// Compiled once, and cheap to clone. An error in running it is about that one record.
#[derive(Clone)]
pub struct Expression(Arc<Compiled>);

struct Compiled {
    form: Form,
    projection: Projection,
}

enum Form {
    Path(PlainPath),
    Program(Program),
}

impl Expression {
    /// The error does not say where the expression was given. The caller adds that.
    pub fn compile(code: &str, purpose: Purpose) -> Result<Self> {
        program::with_stack_for(code, || {
            let mut term = purpose.parse(code)?;
            let projection = Projection::of(&term);
            let form = match PlainPath::of(&term) {
                // A selection remembers its answers, so a path would gain little, and lose jq's errors.
                Some(path) if !matches!(purpose, Purpose::Search | Purpose::Change) => {
                    Form::Path(path)
                }
                _ => {
                    if let Some(missing) = purpose.missing_part() {
                        term = parts::require(term, missing);
                    }
                    Form::Program(Program::of(term, purpose.comparing(), purpose.forbidden())?)
                }
            };
            Ok(Self(Arc::new(Compiled { form, projection })))
        })
    }

    /// Its steps, if it is a plain path.
    #[allow(
        dead_code,
        reason = "only the databases ask, and a build may have none"
    )]
    pub fn steps(&self) -> Option<Vec<String>> {
        match &self.0.form {
            Form::Path(path) => Some(path.steps()),
            Form::Program(_) => None,
        }
    }

    /// False only if it surely looks at no part of the payload.
    pub fn may_read_payload(&self) -> bool {
        match &self.0.projection {
            Projection::Whole => true,
            Projection::Keys(keys) => keys.iter().any(|(key, _)| key.name == "payload"),
        }
    }

    pub(super) fn projection(&self) -> &Projection {
        &self.0.projection
    }

    fn input_for(&self, record: Record<'_>) -> Vec<u8> {
        let mut input = Projected::default();
        input.json.reserve(USUAL_INPUT_BYTES);
        self.0.projection.fill(&mut input, record);
        input.json
    }

    /// Appends the output as compact JSON. It is `Ok(false)` if there is none, or it is null. A second
    /// output is an error. Nothing is appended unless it is `Ok(true)`.
    pub fn json(&self, record: Record<'_>, out: &mut Vec<u8>) -> Result<bool, String> {
        append_or_undo(out, |out| self.write(record, out))
    }

    /// As [`Self::json`], but a failure may leave part of the output.
    pub(super) fn write(&self, record: Record<'_>, out: &mut Vec<u8>) -> Result<bool, Failure> {
        match &self.0.form {
            Form::Path(path) => Ok(write_found(&path.find(record)?, out)?),
            Form::Program(program) => write_output(program, &self.input_for(record), out),
        }
    }

    /// As [`Self::json`], with any valid JSON as the input in place of a record.
    pub fn json_from(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool, String> {
        append_or_undo(out, |out| match &self.0.form {
            Form::Path(path) => Ok(write_found(&path.find_in(input)?, out)?),
            Form::Program(program) => write_output(program, input, out),
        })
    }

    /// Every output as compact JSON, null included.
    pub fn all_json(&self, record: Record<'_>) -> Result<Vec<Vec<u8>>, String> {
        self.outputs(record).map_err(describe)
    }

    pub(super) fn outputs(&self, record: Record<'_>) -> Result<Vec<Vec<u8>>, Failure> {
        match &self.0.form {
            Form::Path(path) => {
                let mut out = Vec::new();
                if !write_found(&path.find(record)?, &mut out)? {
                    out.extend_from_slice(b"null");
                }
                Ok(vec![out])
            }
            Form::Program(program) => program.all_outputs(&self.input_for(record)),
        }
    }

    /// The output: a string without its quotes, or anything else as JSON. Null is `None`.
    pub fn text(&self, record: Record<'_>) -> Result<Option<String>, String> {
        Ok(self.borrowed_text(record)?.map(Cow::into_owned))
    }

    /// The same, without a copy where the event has the text as it is.
    pub fn borrowed_text<'a>(&self, record: Record<'a>) -> Result<Option<Cow<'a, str>>, String> {
        let mut out = Vec::new();
        let has_value = match &self.0.form {
            Form::Path(path) => match path.find(record)? {
                Found::Text(text) => return Ok(Some(text)),
                Found::Json(Cow::Borrowed(json)) if !json.starts_with(['{', '[', 'n']) => {
                    return text_of(json).map(Some);
                }
                found => write_found(&found, &mut out)?,
            },
            Form::Program(..) => self.json(record, &mut out)?,
        };
        if !has_value {
            return Ok(None);
        }
        let text = text_of(&String::from_utf8_lossy(&out))?.into_owned();
        Ok(Some(text.into()))
    }

    /// As jq's `select` would: whether any output is neither false nor null.
    pub fn is_true(&self, record: Record<'_>) -> Result<bool, String> {
        match &self.0.form {
            Form::Path(path) => Ok(path.find(record)?.is_true()),
            Form::Program(_) => self.is_true_for(&self.input_for(record)).map_err(describe),
        }
    }

    /// The same, with any valid JSON as the input.
    pub(super) fn is_true_for(&self, input: &[u8]) -> Result<bool, Failure> {
        match &self.0.form {
            Form::Path(path) => Ok(path.find_in(input)?.is_true()),
            Form::Program(program) => Ok(program.find_output(input, Wanted::FirstTrue)?.is_some()),
        }
    }
}

fn text_of(json: &str) -> Result<Cow<'_, str>, String> {
    if json.starts_with('"') {
        skim::unquote(json)
    } else {
        Ok(json.into())
    }
}

fn append_or_undo(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<bool, Failure>,
) -> Result<bool, String> {
    let start = out.len();
    write(out)
        .inspect_err(|_| out.truncate(start))
        .map_err(describe)
}

fn write_found(found: &Found<'_>, out: &mut Vec<u8>) -> Result<bool, String> {
    match found {
        Found::Json(json) if json == "null" => return Ok(false),
        Found::Json(json) => json::write_compact(json, out)?,
        Found::Text(text) => json::write_string(text, out),
    }
    Ok(true)
}

fn write_output(program: &Program, input: &[u8], out: &mut Vec<u8>) -> Result<bool, Failure> {
    match program.find_output(input, Wanted::Only)? {
        None | Some(jaq_json::Val::Null) => Ok(false),
        Some(value) => Ok(json::write_value(&value, out).map(|()| true)?),
    }
}

fn describe(failure: Failure) -> String {
    match failure {
        Failure::Error(why) => clip(&why, MAX_ERROR_BYTES),
        Failure::Exceeded(exceeded) => exceeded.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Delivery, Format, Lane, Meta};
    use crate::expr::direct::Direct;

    const KEYS: [&str; 5] = [r#""a""#, r#""b""#, r#""\"a""#, r#""\u0061""#, r#""é b""#];
    const SCALARS: [&str; 14] = [
        "null",
        "true",
        "false",
        "0",
        "-1.50",
        "1E400",
        "9007199254740993",
        "123456789012345678901234567890",
        r#""""#,
        r#""null""#,
        r#""a""#,
        r#""]}, [{""#,
        r#""a \"b\" \\ \/ \n""#,
        r#""\u00e9 é \ud83d\ude00""#,
    ];

    fn random_json(random: &mut fastrand::Rng, depth: usize) -> String {
        let is_object = match random.usize(..4) {
            kind if kind == 0 || depth == 0 => return random.choice(SCALARS).unwrap().to_owned(),
            kind => kind > 1,
        };
        let mut items = Vec::new();
        for _ in 0..random.usize(..4) {
            let mut item = random_json(random, depth - 1);
            if is_object {
                item = format!("{} : {item}", random.choice(KEYS).unwrap());
            }
            items.push(item);
        }
        let items = items.join(random.choice([",", " ,\t"]).unwrap());
        if is_object {
            format!("{{{items} }}")
        } else {
            format!("[ {items}]")
        }
    }

    /// What each method gives. The text of errors differs, and only jaq drops a repeated key.
    fn answers(expression: &Expression, record: Record<'_>) -> Option<(Vec<u8>, bool)> {
        let mut out = Vec::new();
        let has_value = expression.json(record, &mut out);
        let text = expression.text(record);
        let is_true = expression.is_true(record);
        assert_eq!([text.is_ok(), is_true.is_ok()], [has_value.is_ok(); 2]);
        assert_eq!(has_value.ok()?, !out.is_empty());
        let json = String::from_utf8(out).unwrap();
        let as_text = serde_json::from_str::<String>(&json).unwrap_or(json.clone());
        assert_eq!(text.unwrap(), (!json.is_empty()).then_some(as_text));
        let mut out = Vec::new();
        if json.starts_with(['{', '[']) {
            let value = jaq_json::read::parse_single(json.as_bytes()).unwrap();
            json::write_value(&value, &mut out).unwrap();
        } else {
            out = json.into_bytes();
        }
        Some((out, is_true.unwrap()))
    }

    #[test]
    fn a_plain_path_gives_what_jaq_gives() {
        let mut paths = Vec::new();
        let steps = ["", ".a", ".b", r#"."é b""#, r#"["a"]"#, "[0]", "[2]"];
        for first in steps {
            paths.extend(steps.map(|second| format!(".payload{first}{second}")));
        }
        let others = ".id .id.a .queue .lane .enqueued_at .labels .labels.a .labels.b .labels.a.b \
                      .tries .format .error.code .history[0] .origin.a .nothing.a .[0]";
        paths.extend(others.split(' ').map(str::to_owned));

        let mut random = fastrand::Rng::with_seed(15);
        let mut events = vec![
            (Format::Lines, b"a \"line\"".to_vec()),
            (Format::Lines, b"null".to_vec()),
            (Format::Raw, vec![0xff, 0]),
        ];
        events.extend((0..300).map(|_| (Format::Json, random_json(&mut random, 3).into_bytes())));
        for code in paths {
            let fast = Expression::compile(&code, Purpose::Display).unwrap();
            let slow = Expression::compile(&format!("(. | .) | {code}"), Purpose::Display).unwrap();
            let projected = Expression::compile(&format!("{code} | ."), Purpose::Display).unwrap();
            assert!(matches!(fast.0.form, Form::Path(_)), "{code}");
            assert!(matches!(slow.0.projection, Projection::Whole));
            for (format, payload) in &events {
                let mut meta = Meta::new(*format, [("a".into(), "x\"y".into())].into());
                meta.origin = Some(r#"{"a":1.0}"#.to_owned());
                let record = Record {
                    queue: "q",
                    lane: Lane::Pending,
                    meta: &meta,
                    payload,
                };
                let payload = String::from_utf8_lossy(payload);
                let expected = answers(&slow, record);
                assert_eq!(answers(&fast, record), expected, "{code} on {payload}");
                assert_eq!(answers(&projected, record), expected, "{code} on {payload}");
            }
        }
    }

    #[test]
    fn an_expression_that_is_worked_out_directly_gives_what_jaq_gives() {
        let mut random = fastrand::Rng::with_seed(16);
        let payloads: Vec<String> = (0..400).map(|_| random_json(&mut random, 2)).collect();
        let meta = Meta::new(Format::Json, Default::default());
        for code in [
            ".payload | {a, b, next: (.a + 1)}",
            r#".payload | {a: .b, "é b": {c: .a?.b, d: "text"}, a: 007}"#,
            "{sum: (.payload.a + .payload.b), rest: (.payload.a - 9223372036854775807)}",
            ".payload | .a | {b}",
            ".payload.a == .payload.b",
            r#".payload | {is: (.a != "a"), none: (.b == 0)}"#,
        ] {
            assert!(
                Direct::of(&program::parse(code).unwrap()).is_some(),
                "{code}"
            );
            let [direct, by_jaq] = [code.to_owned(), format!(". | {code}")]
                .map(|code| Expression::compile(&code, Purpose::Display).unwrap());
            let mut values = 0;
            for payload in &payloads {
                let record = Record {
                    queue: "q",
                    lane: Lane::Pending,
                    meta: &meta,
                    payload: payload.as_bytes(),
                };
                let expected = by_jaq.all_json(record);
                assert_eq!(direct.all_json(record), expected, "{code} on {payload}");
                values += usize::from(expected.is_ok());
            }
            assert!(values > 3, "{code}");
        }
    }

    #[test]
    fn every_field_of_a_record_is_known() {
        let mut meta = Meta::new(Format::Json, Default::default());
        meta.periodic = true;
        meta.due_at = Some(meta.enqueued_at);
        meta.origin = Some("{}".to_owned());
        meta.copied_to = vec!["a".to_owned()];
        meta.delivery = Some(Delivery {
            at: meta.enqueued_at,
            answer: None,
        });
        let record = Record {
            queue: "q",
            lane: Lane::Pending,
            meta: &meta,
            payload: b"1",
        };
        let keys = Expression::compile(r#"keys_unsorted | join(" ")"#, Purpose::Display).unwrap();
        assert_eq!(keys.text(record).unwrap(), Some(Record::FIELDS.join(" ")));
    }

    #[test]
    fn a_key_or_a_template_that_lacks_a_part_has_no_value() {
        let meta = Meta::new(Format::Json, [("source".into(), "erp".into())].into());
        let text = |code: &str, purpose, payload: &str| {
            let record = Record {
                queue: "q",
                lane: Lane::Pending,
                meta: &meta,
                payload: payload.as_bytes(),
            };
            Expression::compile(code, purpose)
                .unwrap()
                .text(record)
                .unwrap()
        };
        for code in [
            "[.labels.source, .payload.id]",
            r#"["order", .payload.id?]"#,
            "{id: .payload.id}",
            ".payload | {n, id}",
            ".payload | pick(.n, .id)",
            r#""order-\(.payload.id)""#,
            ".payload.id | tostring",
            ".labels.source + .payload.id",
            r#"[.payload.n, .payload.id] | join("-")"#,
            "[.payload.n, (.payload.uuid // .payload.id)]",
            r#"[.payload.n, (try getpath(["payload", "id"]))]"#,
            "[.payload] | map([.n, .id])",
            ".payload.id as $id | [.payload.n, $id]",
            "if .payload.n then [.payload.n, .payload.id] else 0 end",
        ] {
            for purpose in [Purpose::DedupKey, Purpose::DocumentId, Purpose::Template] {
                assert!(
                    text(code, purpose, r#"{"n":1,"id":"7"}"#).is_some(),
                    "{code}"
                );
                assert_eq!(text(code, purpose, r#"{"n":1}"#), None, "{code}");
            }
            assert_eq!(
                text(code, Purpose::DedupKey, r#"{"n":1,"id":""}"#),
                None,
                "{code}"
            );
        }
        for (code, key) in [
            (r#"[.payload.n, .payload.id // "none"]"#, r#"[1,"none"]"#),
            ("[.payload.n, .payload.no]", "[1,false]"),
            (".payload | del(.no)", r#"{"n":1,"none":null}"#),
            (r#".payload.id | if . then . else "none" end"#, "none"),
        ] {
            let payload = r#"{"n":1,"no":false,"none":null}"#;
            assert_eq!(text(code, Purpose::DedupKey, payload).as_deref(), Some(key));
        }
    }

    #[test]
    fn a_result_is_valid_json_or_an_error() {
        let run = |code: &str| {
            let mut out = Vec::new();
            let input = br#"{"big":9007199254740993,"price":1.10}"#;
            let outcome = Expression::compile(code, Purpose::Display)
                .unwrap()
                .json_from(input, &mut out);
            (outcome.ok(), String::from_utf8(out).unwrap())
        };
        for (code, json) in [
            ("[.big, .price]", "[9007199254740993,1.10]"),
            ("first(0.5 + 0.5, error)", "1"),
            (r#""+1.5" | tonumber"#, "1.5"),
        ] {
            assert_eq!(run(code), (Some(true), json.to_owned()), "{code}");
        }
        for code in ["empty", "null", ".missing"] {
            assert_eq!(run(code), (Some(false), String::new()), "{code}");
        }
        for code in [
            "1, 2",
            "1, error",
            "[1, nan]",
            "{(1): 2}",
            "halt",
            "def f: 1 + f; f",
        ] {
            assert_eq!(run(code), (None, String::new()), "{code}");
        }
    }
}
