//! The text of `spool.toml` as layers of settings. What cannot be read is a fault of the table that it is in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeString, DeTable};

use super::file::Origin;
use super::layer::{Given, Layer, Level};
use super::reading::Toml;
use super::setting;
use super::values::QueueName;
use crate::error::{Blame, Error};

/// What a table gives, and what could not be read of it.
#[derive(Clone, Default)]
pub struct Section {
    pub layer: Arc<Layer>,
    pub faults: Vec<Error>,
}

#[derive(Clone, Default)]
pub struct Sections {
    /// It also has the faults that belong to no queue, since those may have been meant for any.
    pub defaults: Section,
    pub queues: BTreeMap<QueueName, Section>,
}

struct Parser<'a> {
    origin: &'a Origin,
    /// The offset of each newline.
    newlines: Vec<usize>,
    sections: Sections,
}

pub fn parse(text: &str, origin: &Origin) -> Sections {
    let mut parser = Parser {
        origin,
        newlines: memchr::memchr_iter(b'\n', text.as_bytes()).collect(),
        sections: Sections::default(),
    };
    match DeTable::parse(text) {
        Ok(document) => parser.read_document(document.get_ref()),
        Err(_) => parser.read_around_broken_tables(text),
    }
    parser.sections
}

impl Parser<'_> {
    fn line_at(&self, offset: usize) -> usize {
        1 + self.newlines.partition_point(|newline| *newline < offset)
    }

    fn fault_at(&self, offset: usize, problem: impl std::fmt::Display) -> Error {
        self.origin.fault(self.line_at(offset), problem)
    }

    /// Blanks the tables that are not TOML, and reads the rest.
    fn read_around_broken_tables(&mut self, text: &str) {
        let (_, mut errors) = DeTable::parse_recoverable(text);
        let offset_of = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        // One slip often upsets the parser several times.
        errors.sort_by_key(offset_of);
        errors.dedup_by_key(|error| self.line_at(offset_of(error)));
        let headers = headers_of(text);
        let mut rest = text.as_bytes().to_vec();
        for error in &errors {
            let (bytes, queue) = table_at(&headers, offset_of(error), text.len());
            for byte in rest[bytes].iter_mut().filter(|byte| **byte != b'\n') {
                *byte = b' ';
            }
            let fault = self.syntax_fault(error, offset_of(error));
            match queue {
                Some(name) => self.sections.queues.entry(name).or_default(),
                None => &mut self.sections.defaults,
            }
            .faults
            .push(fault);
        }
        let rest = String::from_utf8(rest).expect("whole lines were blanked");
        match DeTable::parse(&rest) {
            Ok(document) => self.read_document(document.get_ref()),
            // An open quote or bracket hid this from the first look, so no table can be relied on.
            Err(error) => {
                let fault = self.syntax_fault(&error, offset_of(&error));
                self.sections.defaults.faults.push(fault);
            }
        }
    }

    /// The parser's own rendering is not used: it quotes the line, which may hold a password.
    fn syntax_fault(&self, error: &toml::de::Error, offset: usize) -> Error {
        if error.message().starts_with("duplicate key") {
            let fault = self.fault_at(offset, "this table or setting is given earlier too");
            return fault.hint("write each [table] once, with all of its settings under it");
        }
        self.fault_at(offset, error.message().trim())
    }

    fn read_document(&mut self, document: &DeTable<'_>) {
        for (name, value) in document {
            let fault = match (name.get_ref().as_ref(), value.get_ref().as_table()) {
                ("defaults", _) => {
                    let section = self.read_section(value, Level::Defaults);
                    self.sections.defaults.layer = section.layer;
                    self.sections.defaults.faults.extend(section.faults);
                    continue;
                }
                ("queues", Some(queues)) => {
                    for (name, table) in queues {
                        self.read_queue(name, table);
                    }
                    continue;
                }
                (unknown, _) => self.fault_at(name.span().start, format!("unknown key {unknown}")),
            };
            let fault = fault.hint("settings go under [defaults] or [queues.NAME]");
            self.sections.defaults.faults.push(fault);
        }
    }

    fn read_queue(&mut self, name: &Spanned<DeString<'_>>, table: &Toml<'_>) {
        match name.get_ref().parse::<QueueName>() {
            Ok(name) => {
                let read = self.read_section(table, Level::Queue);
                let section = self.sections.queues.entry(name).or_default();
                section.layer = read.layer;
                section.faults.extend(read.faults);
            }
            Err(rule) => {
                let fault = self.fault_at(name.span().start, rule);
                self.sections.defaults.faults.push(fault);
            }
        }
    }

    fn read_section(&self, table: &Toml<'_>, level: Level) -> Section {
        let mut layer = Layer::default();
        let mut faults = Vec::new();
        if !table.get_ref().is_table() {
            let fault = self.fault_at(table.span().start, "a table of settings belongs here");
            faults.push(fault.hint("settings go under [defaults] or [queues.NAME]"));
        }
        let mut entries: Vec<_> = table.get_ref().as_table().into_iter().flatten().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            match self.read_setting(name, value, level) {
                Ok(given) => layer.insert(given),
                Err(fault) => faults.push(fault),
            }
        }
        Section {
            layer: Arc::new(layer),
            faults,
        }
    }

    fn read_setting(
        &self,
        name: &Spanned<DeString<'_>>,
        value: &Toml<'_>,
        level: Level,
    ) -> Result<Given, Error> {
        let (offset, name) = (name.span().start, name.get_ref());
        let Some(key) = setting::named(name) else {
            let near = nearest(name, setting::ALL.iter().map(|key| key.name)).unwrap_or_default();
            let fault = self.fault_at(offset, format!("unknown key {name}"));
            return Err(fault.hint(format!("the nearest known key is {near}")));
        };
        let value = (key.from_toml)(value).map_err(|mistake| {
            let fault = self.fault_at(mistake.offset, format!("{name}: {}", mistake.problem));
            fault.blaming(Blame::Value(key.name))
        })?;
        Ok(Given {
            key,
            value,
            level,
            line: Some(self.line_at(offset)),
        })
    }
}

/// The offset of each line that begins with `[`, and the queue that it names if it is the header of a queue's table.
fn headers_of(text: &str) -> Vec<(usize, Option<QueueName>)> {
    let queue_of = |line: &str| {
        let header = DeTable::parse(line).ok()?;
        let queues = header.get_ref().get("queues")?.get_ref().as_table()?;
        queues.keys().next()?.get_ref().parse().ok()
    };
    let mut headers = Vec::new();
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with('[') {
            headers.push((offset, queue_of(line)));
        }
        offset += line.len();
    }
    headers
}

/// The bytes of the table that `offset` is in, and its queue.
fn table_at(
    headers: &[(usize, Option<QueueName>)],
    offset: usize,
    text_bytes: usize,
) -> (Range<usize>, Option<QueueName>) {
    let next = headers.partition_point(|(start, _)| *start <= offset);
    let end = headers.get(next).map_or(text_bytes, |(start, _)| *start);
    match headers[..next].last() {
        Some((start, queue)) => (*start..end, queue.clone()),
        None => (0..end, None),
    }
}

/// The known name that is most like `given`.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &&str| strsim::jaro_winkler(given, name);
    known
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
