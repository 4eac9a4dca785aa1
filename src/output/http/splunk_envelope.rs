//! The JSON around each event that goes to Splunk: its time, and the `splunk_*` fields.

use std::io::Write;

use serde_json::Value;

use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::{Body, Event, Record, Time, clip};
use crate::expr::{Escape, Expression, Template};
use crate::output::{Class, Failure, SettingTemplate, write_json};

/// As seconds this is in the year 5138, so a larger number is in some smaller unit.
const MAX_SECONDS: f64 = 1e11;
const MAX_QUOTED_BYTES: usize = 40;

pub struct Envelope {
    queue: String,
    time: Option<Expression>,
    /// The keys that every envelope has, each with its comma.
    fixed_keys: String,
    templates: Vec<(&'static str, SettingTemplate)>,
}

impl Envelope {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut fixed_keys = String::new();
        let mut templates = Vec::new();
        for (key, setting) in [
            ("index", &setting::SPLUNK_INDEX),
            ("source", &setting::SPLUNK_SOURCE),
            ("sourcetype", &setting::SPLUNK_SOURCETYPE),
            ("host", &setting::SPLUNK_HOST),
        ] {
            let Some(text) = settings.text(setting) else {
                continue;
            };
            let template =
                Template::parse(text).map_err(|error| settings.locate(setting, error))?;
            if template.is_literal() {
                fixed_keys += &key_and_value(key, text);
            } else {
                let template = SettingTemplate::new(setting, template, Escape::Verbatim, settings);
                templates.push((key, template));
            }
        }
        Ok(Self {
            queue: settings.queue.to_string(),
            time: settings.expression(&setting::SPLUNK_TIME)?,
            fixed_keys,
            templates,
        })
    }

    pub fn has_index_template(&self) -> bool {
        self.templates.iter().any(|(key, _)| *key == "index")
    }

    /// Writes envelopes up to the first event that can have none. Returns how many, and why it stopped.
    pub fn write_all(
        &self,
        batch: &[&Event],
        stored: &[&Event],
        body: &mut Vec<u8>,
    ) -> (usize, Option<Failure>) {
        for (place, (event, stored)) in batch.iter().zip(stored).enumerate() {
            let start = body.len();
            if let Err(failure) = self.write(event, stored, body) {
                body.truncate(start);
                return (place, Some(failure));
            }
        }
        (batch.len(), None)
    }

    fn write(&self, event: &Event, stored: &Event, body: &mut Vec<u8>) -> Result<(), Failure> {
        if is_blank(event) {
            let what = "the event is blank, which Splunk refuses";
            return Err(Failure::new(Class::Rejected, "splunk:13", what));
        }
        let time = self
            .time_of(stored)
            .map_err(|why| Failure::of_event("splunk_time", &why))?;
        let mut own_keys = String::new();
        for (key, template) in &self.templates {
            own_keys += &key_and_value(key, &template.render(stored)?);
        }
        let id = event.meta.id;
        let fixed_keys = &self.fixed_keys;
        write!(
            body,
            r#"{{"time":{time},{fixed_keys}{own_keys}"fields":{{"spool_id":"{id}"}},"event":"#
        )
        .expect("a Vec takes every write");
        write_json(event, body)?;
        body.extend_from_slice(b"}\n");
        Ok(())
    }

    /// Seconds since 1970, as a JSON number.
    fn time_of(&self, event: &Event) -> Result<String, String> {
        let Some(expression) = &self.time else {
            return Ok(seconds_of(event.meta.enqueued_at));
        };
        let text = expression.text(Record::of(&self.queue, event))?;
        let text = text.ok_or("it gave no value")?;
        let quoted = || clip(&text, MAX_QUOTED_BYTES);
        if let Ok(seconds) = serde_json::from_str::<f64>(&text) {
            if seconds.is_sign_negative() || seconds >= MAX_SECONDS {
                return Err(format!(
                    "{} is not seconds since 1970; divide milliseconds by 1000",
                    quoted()
                ));
            }
            if text.contains(['e', 'E']) {
                return Ok(seconds.to_string());
            }
            return Ok(text);
        }
        match text.parse::<jiff::Timestamp>() {
            Ok(time) if time >= jiff::Timestamp::UNIX_EPOCH => Ok(seconds_of(time.into())),
            _ => Err(format!(
                "{} is neither seconds since 1970 nor a time since then like 2030-01-31T09:00:00Z",
                quoted()
            )),
        }
    }
}

fn seconds_of(time: Time) -> String {
    format!("{}.{:03}", time.0 / 1000, time.0 % 1000)
}

fn key_and_value(key: &str, value: &str) -> String {
    format!("\"{key}\":{},", Value::from(value))
}

/// Splunk refuses these, and with them the rest of their batch.
fn is_blank(event: &Event) -> bool {
    match event.body() {
        Body::Json([b'"', ..]) => serde_json::from_slice::<String>(&event.payload)
            .is_ok_and(|text| text.trim().is_empty()),
        Body::Json(json) => json == b"null",
        Body::Text(text) => text.trim().is_empty(),
        Body::Binary(_) => false,
    }
}
