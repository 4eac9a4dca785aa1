//! Printing events one at a time, in the form that the options ask for.

use super::args::ListArgs;
use super::rows::{Layout, Rows};
use super::sheet_rows::SheetRows;
use super::values::ValueRows;
use super::{letter, steps};
use crate::cli::console::{Console, Exit, Progress, unless_pipe_closed};
use crate::cli::selection::{warn_of_failures, warn_of_slip};
use crate::cli::sheet::Sheet;
use crate::cli::table::{Screen, StreamedTable};
use crate::error::{Kind, Result};
use crate::event::{Body, Format, Id, Record, escape};
use crate::expr::{Evaluator, Expression, Purpose};
use crate::queue::{LoggedStep, Queue, Scanned, Selected};

const BUFFER_BYTES: usize = 64 << 10;

enum Form {
    Records,
    Table(Rows),
    /// Each event at length, because it was asked for by its id.
    InFull,
    Sheet(SheetRows),
    /// What `--select` gives: in rows, or else as JSON Lines.
    Values(Box<Evaluator>, Option<Box<ValueRows>>),
    Payloads,
    Ids,
    Count,
}

impl Form {
    /// A header goes to `out`.
    fn of(args: &ListArgs, console: &Console, layout: Layout, out: &mut Vec<u8>) -> Result<Self> {
        let screen = Screen::of(console);
        let sheet = args.csv.then(|| Sheet::new(console)).transpose()?;
        Ok(if let Some(code) = &args.select {
            let expression = Expression::compile(code, Purpose::Display);
            let expression = expression.map_err(|error| error.context("--select"))?;
            warn_of_slip("--select", code, Purpose::Display, console);
            let has_rows = args.csv || console.shows_tables();
            let rows = has_rows.then(|| Box::new(ValueRows::new(sheet, screen)));
            Self::Values(Box::new(Evaluator::new(expression)), rows)
        } else if let Some(sheet) = sheet {
            Self::Sheet(SheetRows::begin(sheet, layout.subject, out))
        } else if args.payload {
            Self::Payloads
        } else if args.ids_only {
            Self::Ids
        } else if args.count {
            Self::Count
        } else if !console.shows_tables() {
            Self::Records
        } else if !args.selection.ids.is_empty() && !args.selection.reads_stdin() {
            Self::InFull
        } else {
            Self::Table(Rows::new(screen, layout))
        })
    }
}

pub struct Lister<'a> {
    args: &'a ListArgs,
    console: &'a Console,
    form: Form,
    is_terminal: bool,
    quotes_text: bool,
    screen: Screen,
    /// The table of what the transaction log has on events that are gone.
    steps: Option<StreamedTable>,
    buffer: Vec<u8>,
    /// Whether the last raw payload did not end with a newline.
    is_line_open: bool,
    count: u64,
}

impl<'a> Lister<'a> {
    pub fn new(args: &'a ListArgs, console: &'a Console, layout: Layout) -> Result<Self> {
        let mut buffer = Vec::with_capacity(2 * BUFFER_BYTES);
        Ok(Self {
            args,
            console,
            form: Form::of(args, console, layout, &mut buffer)?,
            is_terminal: console.is_stdout_terminal(),
            quotes_text: console.is_json_forced(),
            screen: Screen::of(console),
            steps: None,
            buffer,
            is_line_open: false,
            count: 0,
        })
    }

    /// A bar, unless it would be drawn among the rows, or over a program that reads them from a
    /// pipe.
    pub fn progress(&self, total_bytes: u64) -> Progress {
        if matches!(self.form, Form::Count) || self.console.is_stdout_file() {
            return self.console.byte_progress("reading", total_bytes);
        }
        Progress::default()
    }

    /// Adds a stored event, decoding its metadata only if the form shows it.
    #[inline]
    pub(super) fn stored(&mut self, queue: &Queue, mut picked: Selected<'_>) -> Scanned<()> {
        let frame = picked.frame;
        match self.form {
            Form::Count => self.count += 1,
            Form::Ids => self.write_id(frame.id_and_format()?.0),
            Form::Payloads => self.write_payload(frame.id_and_format()?.1, frame.payload),
            _ => self.record(Record {
                queue: queue.name().as_str(),
                lane: frame.span.lane,
                meta: &picked.meta()?,
                payload: frame.payload,
            }),
        }
        Ok(())
    }

    pub fn record(&mut self, record: Record<'_>) {
        self.count += 1;
        match &mut self.form {
            Form::Count => {}
            Form::Ids => self.write_id(record.meta.id),
            Form::Payloads => self.write_payload(record.meta.format, record.payload),
            Form::Records => {
                let start = self.buffer.len();
                record.write_json(&mut self.buffer);
                self.end_line(start);
            }
            Form::InFull => {
                if self.count > 1 {
                    self.buffer.push(b'\n');
                }
                let text = letter::in_full(record, self.screen);
                self.buffer.extend_from_slice(text.as_bytes());
            }
            Form::Table(rows) => rows.add(record, &mut self.buffer),
            Form::Sheet(rows) => rows.add(record, &mut self.buffer),
            Form::Values(evaluator, Some(rows)) => {
                for json in evaluator.all_json(record) {
                    rows.add(record.meta.id, &String::from_utf8_lossy(&json));
                }
            }
            Form::Values(evaluator, None) => {
                for json in evaluator.all_json(record) {
                    self.write_line(&json);
                }
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether [`Self::logged_step`] adds anything.
    pub(super) fn shows_steps(&self) -> bool {
        matches!(self.form, Form::Records | Form::Table(_) | Form::InFull)
    }

    /// Adds an entry of the transaction log, unless the form is one that only events have.
    pub(super) fn logged_step(&mut self, step: &LoggedStep, json: &[u8]) {
        match &mut self.form {
            Form::Records => return self.write_line(json),
            Form::Table(rows) => rows.draw(&mut self.buffer),
            Form::InFull => {}
            _ => return,
        }
        if self.steps.is_none() && self.count > 0 {
            self.buffer.push(b'\n');
        }
        let new_table = || StreamedTable::new(self.screen, steps::TITLES);
        let selection = &self.args.selection;
        let row = steps::row(step, selection.ids.len() == 1 && !selection.reads_stdin());
        self.steps
            .get_or_insert_with(new_table)
            .add(row, &mut self.buffer);
    }

    fn write_line(&mut self, json: &[u8]) {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(json);
        self.end_line(start);
    }

    #[inline]
    fn write_id(&mut self, id: Id) {
        self.buffer.extend_from_slice(id.to_string().as_bytes());
        self.buffer.push(b'\n');
    }

    #[inline]
    fn write_payload(&mut self, format: Format, payload: &[u8]) {
        if self.is_line_open {
            self.buffer.push(b'\n');
            self.is_line_open = false;
        }
        let start = self.buffer.len();
        if self.quotes_text {
            Body::of(format, payload).write_json(&mut self.buffer);
            self.end_line(start);
            return;
        }
        self.buffer.extend_from_slice(payload);
        if format == Format::Raw && !self.is_terminal {
            // One raw event sent to a file must come out as exactly the bytes that went in, so a
            // newline is added only if another event follows.
            self.is_line_open = !payload.ends_with(b"\n");
        } else {
            self.end_line(start);
        }
    }

    /// Ends the line that begins at `start` in the buffer. For a terminal, it is escaped first.
    #[inline]
    fn end_line(&mut self, start: usize) {
        if self.is_terminal {
            let line = self.buffer.split_off(start);
            let escaped = escape(&String::from_utf8_lossy(&line));
            self.buffer.extend_from_slice(escaped.as_bytes());
        }
        self.buffer.push(b'\n');
    }

    /// It also ends a listing whose `--select` has gone past a limit.
    #[inline]
    pub fn flush_if_full(&mut self) -> Result<()> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.console.write(&self.buffer)?;
            self.buffer.clear();
        }
        match &self.form {
            Form::Values(evaluator, _) => evaluator.check_limits("--select"),
            _ => Ok(()),
        }
    }

    /// Writes what is left, even after an error.
    pub fn finish(mut self, noun: &str, outcome: Result<()>) -> Result<()> {
        self.console.end_progress();
        if self.count == 0 && outcome.as_ref().is_err_and(|it| it.kind == Kind::Usage) {
            // Nothing has begun, so not even a header is written.
            return outcome;
        }
        let mut outcome = outcome.and_then(|()| self.flush_if_full());
        let mut is_table = false;
        match &mut self.form {
            Form::Count if outcome.is_ok() => {
                self.buffer.extend(format!("{}\n", self.count).bytes())
            }
            Form::Table(rows) => {
                is_table = true;
                rows.draw(&mut self.buffer);
            }
            Form::Values(evaluator, rows) => {
                if let Some(rows) = rows {
                    is_table = !self.args.csv;
                    outcome = outcome.and(rows.finish(self.console, &mut self.buffer));
                }
                if let Some(failures) = &evaluator.failures {
                    self.console.raise(Exit::WithLosses);
                    warn_of_failures("--select", failures, "left out", self.console);
                }
            }
            _ => {}
        }
        if let Some(steps) = &mut self.steps {
            steps.draw(&mut self.buffer);
        } else if is_table && self.count == 0 && outcome.is_ok() {
            self.buffer
                .extend(self.args.selection.none_found(noun).bytes());
        }
        let written = self.console.write(&self.buffer);
        unless_pipe_closed(outcome.and(written))
    }
}
