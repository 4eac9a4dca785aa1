//! Printing events one at a time, in the form that the options ask for.

use super::args::ListArgs;
use super::letter;
use super::rows::{Layout, Rows};
use crate::cli::console::{Console, Progress, unless_pipe_closed};
use crate::cli::table::Screen;
use crate::error::Result;
use crate::event::{Body, Format, Id, Record, escape};
use crate::queue::{Queue, Scanned, Selected};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Records,
    Table,
    /// Each event at length, because it was asked for by its id.
    InFull,
    Payloads,
    Ids,
    Count,
}

impl Form {
    fn of(args: &ListArgs, console: &Console) -> Self {
        if args.payload {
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
            Self::Table
        }
    }
}

pub struct Lister<'a> {
    args: &'a ListArgs,
    console: &'a Console,
    form: Form,
    is_terminal: bool,
    quotes_text: bool,
    screen: Screen,
    rows: Rows,
    buffer: Vec<u8>,
    /// Whether the last raw payload did not end with a newline.
    is_line_open: bool,
    count: u64,
}

impl<'a> Lister<'a> {
    pub fn new(args: &'a ListArgs, console: &'a Console, layout: Layout) -> Self {
        let screen = Screen::of(console);
        Self {
            args,
            console,
            form: Form::of(args, console),
            is_terminal: console.is_stdout_terminal(),
            quotes_text: console.is_json_forced(),
            screen,
            rows: Rows::new(screen, layout),
            buffer: Vec::with_capacity(2 * BUFFER_BYTES),
            is_line_open: false,
            count: 0,
        }
    }

    /// A bar, unless it would be drawn among the rows, or over a program that reads them from a
    /// pipe.
    pub fn progress(&self, total_bytes: u64) -> Progress {
        if self.form == Form::Count || self.console.is_stdout_file() {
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
            Form::Records | Form::Table | Form::InFull => self.record(Record {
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
        match self.form {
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
            Form::Table => self.rows.add(record, &mut self.buffer),
        }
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

    #[inline]
    pub fn flush_if_full(&mut self) -> Result<()> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.console.write(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Writes what is left, even after an error.
    pub fn finish(mut self, noun: &str, outcome: Result<()>) -> Result<()> {
        self.console.end_progress();
        match self.form {
            Form::Count if outcome.is_ok() => {
                self.buffer.extend(format!("{}\n", self.count).bytes())
            }
            Form::Table if self.count > 0 => self.rows.draw(&mut self.buffer),
            Form::Table if outcome.is_ok() => self
                .buffer
                .extend(self.args.selection.none_found(noun).bytes()),
            _ => {}
        }
        let written = self.console.write(&self.buffer);
        unless_pipe_closed(outcome.and(written))
    }
}
