//! The text of `spool.toml` as layers of settings. What cannot be read is a fault of the table that it is in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeString, DeTable};

use super::file::Origin;
use super::layer::{Given, InputTable, Layer, Level};
use super::reading::Toml;
use super::setting;
use super::values::QueueName;
use crate::error::{Blame, Error};

/// The key of a queue's inputs. Each is a table of settings.
const FROM: &str = "from";
const INPUT_HINT: &str = "the settings of each input go under a [[queues.NAME.from]] of its own";

/// What a table gives, and what could not be read of it.
#[derive(Clone, Default)]
pub struct Section {
    pub layer: Arc<Layer>,
    pub(super) inputs: Vec<InputTable>,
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
        let headers = headers_of(text);
        let mut rest = text.to_owned();
        // Each is first read alone, so that an open bracket or quote does not run on into the next.
        for table in whole_queue_tables(&headers, text) {
            self.blank_broken_tables(&mut rest, table, &headers);
        }
        self.blank_broken_tables(&mut rest, 0..text.len(), &headers);
        match DeTable::parse(&rest) {
            Ok(document) => self.read_document(document.get_ref()),
            // An open quote or bracket hid this from the first look, so no table can be relied on.
            Err(error) => {
                let fault = self.syntax_fault(&error, offset_of(&error));
                self.sections.defaults.faults.push(fault);
            }
        }
    }

    /// Parses `part` of `text`. Each table that it finds an error in is given the fault, and blanked.
    fn blank_broken_tables(&mut self, text: &mut String, part: Range<usize>, headers: &[Header]) {
        let (_, errors) = DeTable::parse_recoverable(&text[part.clone()]);
        // What is left open is found at the very end, which is where the next table begins.
        let last = text[part.clone()].trim_end().len().saturating_sub(1);
        let placed = |error| (part.start + offset_of(error).min(last), error);
        let mut errors: Vec<_> = errors.iter().map(placed).collect();
        // One slip often upsets the parser several times.
        errors.sort_by_key(|(offset, _)| *offset);
        errors.dedup_by_key(|(offset, _)| self.line_at(*offset));
        for (offset, error) in errors {
            let (bytes, queue) = table_at(headers, offset, text.len());
            let blank = |byte| if byte == b'\n' { '\n' } else { ' ' };
            let blanks: String = text[bytes.clone()].bytes().map(blank).collect();
            text.replace_range(bytes, &blanks);
            let fault = self.syntax_fault(error, offset);
            match queue {
                Some(name) => self.sections.queues.entry(name).or_default(),
                None => &mut self.sections.defaults,
            }
            .faults
            .push(fault);
        }
    }

    /// The parser's own rendering is not used: it quotes the line, which may hold a password.
    fn syntax_fault(&self, error: &toml::de::Error, offset: usize) -> Error {
        if error.message().starts_with("duplicate key") {
            let fault = self.fault_at(offset, "this table or setting is given earlier too");
            return fault.hint("write each [table] once, with all of its settings under it");
        }
        // The parser takes a bare word for the start of true, false, inf or nan.
        let guesses = ["invalid boolean", "invalid float, expected `"];
        if guesses.iter().any(|it| error.message().starts_with(it)) {
            return self.fault_at(offset, "text needs quotes, and a switch is true or false");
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
                section.inputs = read.inputs;
                section.faults.extend(read.faults);
            }
            Err(rule) => {
                let fault = self.fault_at(name.span().start, rule);
                self.sections.defaults.faults.push(fault);
            }
        }
    }

    fn read_section(&self, table: &Toml<'_>, level: Level) -> Section {
        let mut section = Section::default();
        if !table.get_ref().is_table() {
            let fault = self.fault_at(table.span().start, "a table of settings belongs here");
            let hint = "settings go under [defaults] or [queues.NAME]";
            section.faults.push(fault.hint(hint));
        }
        let mut entries: Vec<_> = table.get_ref().as_table().into_iter().flatten().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            if level == Level::Queue && name.get_ref() == FROM {
                self.read_inputs(value, &mut section);
                continue;
            }
            match self.read_setting(name, value, level) {
                Ok(given) => Arc::make_mut(&mut section.layer).insert(given),
                Err(fault) => section.faults.push(fault),
            }
        }
        section
    }

    /// A list of one may be written without its brackets.
    fn read_inputs(&self, from: &Toml<'_>, queue: &mut Section) {
        let tables = from.get_ref().as_array();
        for table in tables.map_or(std::slice::from_ref(from), |tables| tables) {
            let offset = table.span().start;
            if !table.get_ref().is_table() {
                let fault = self.fault_at(offset, "from: each input is a table");
                queue.faults.push(fault.hint(INPUT_HINT));
                continue;
            }
            let input = self.read_section(table, Level::Input);
            // What could not be read of it would show as more faults.
            if input.faults.is_empty() {
                queue.inputs.push(InputTable {
                    layer: input.layer,
                    line: self.line_at(offset),
                });
            }
            queue.faults.extend(input.faults);
        }
    }

    fn read_setting(
        &self,
        name: &Spanned<DeString<'_>>,
        value: &Toml<'_>,
        level: Level,
    ) -> Result<Given, Error> {
        let (offset, name) = (name.span().start, name.get_ref());
        let is_input = level == Level::Input;
        let key = setting::named(name);
        if name == FROM || (!is_input && key.is_some_and(|key| key.group.is_of_inputs())) {
            let fault = self.fault_at(offset, format!("{name}: it does not belong in this table"));
            return Err(fault.hint(INPUT_HINT));
        }
        let Some(key) = key else {
            let known = setting::ALL.iter().copied();
            let known = known.filter(|key| is_input || !key.group.is_of_inputs());
            let near = nearest(name, known.map(|key| key.name).chain([FROM])).unwrap_or_default();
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

fn offset_of(error: &toml::de::Error) -> usize {
    error.span().map_or(0, |span| span.start)
}

/// The offset of a line that begins with `[`, and the queue that it names if it is the header of a queue's table.
type Header = (usize, Option<QueueName>);

/// The bytes of each queue's table whose end is certain. Any other `[` may begin a line within an array.
fn whole_queue_tables(headers: &[Header], text: &str) -> Vec<Range<usize>> {
    let mut tables = Vec::new();
    for (index, (start, queue)) in headers.iter().enumerate() {
        let end = match headers.get(index + 1) {
            None => text.len(),
            Some((next, Some(_))) => *next,
            Some((next, None)) if text[*next..].trim_start().starts_with("[defaults]") => *next,
            Some(_) => continue,
        };
        if queue.is_some() {
            tables.push(*start..end);
        }
    }
    tables
}

fn headers_of(text: &str) -> Vec<Header> {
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
    headers: &[Header],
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
