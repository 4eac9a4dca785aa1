//! Listing events: as JSON Lines, as a table, or one part of each.

use std::ops::ControlFlow;

use super::Context;
use super::console::{Console, Progress};
use super::letter;
use super::selection::SelectionArgs;
use super::table::{Cell, Fit, Screen, Table, Tone, age};
use crate::config::QueueName;
use crate::error::{Kind, Result};
use crate::event::{Body, Format, Id, Lane, Record, clip, escape};
use crate::queue::{Queue, Selected, Spool};
use crate::queue::{Scanned, State};

const BUFFER_BYTES: usize = 64 << 10;
/// A table's columns are sized from this many rows.
const SAMPLE_ROWS: usize = 1000;
/// No terminal is wide enough for more of one cell.
const MAX_CELL_BYTES: usize = 1024;

#[derive(clap::Args, Clone)]
pub struct ListArgs {
    /// Print only the payloads, as they were stored; with --json, text is quoted
    #[arg(long, group = "part")]
    payload: bool,
    /// Print only the ids
    #[arg(long = "ids", group = "part")]
    ids_only: bool,
    /// Print only how many there are
    #[arg(long, group = "part")]
    count: bool,
    #[command(flatten)]
    pub selection: SelectionArgs,
}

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

pub struct Lister<'a> {
    console: &'a Console,
    form: Form,
    is_terminal: bool,
    quotes_text: bool,
    screen: Screen,
    columns: Vec<(&'static str, Fit)>,
    table: Option<Table>,
    sample: Vec<Vec<Cell>>,
    out: Vec<u8>,
    /// Whether a raw payload has been written without a newline after it.
    is_in_line: bool,
    count: u64,
}

impl<'a> Lister<'a> {
    pub fn new(
        args: &ListArgs,
        console: &'a Console,
        shows_errors: bool,
        shows_queue: bool,
    ) -> Self {
        let form = match args {
            ListArgs { payload: true, .. } => Form::Payloads,
            ListArgs { ids_only: true, .. } => Form::Ids,
            ListArgs { count: true, .. } => Form::Count,
            _ if !console.shows_tables() => Form::Records,
            _ if !args.selection.ids.is_empty() && !args.selection.reads_stdin() => Form::InFull,
            _ => Form::Table,
        };
        let screen = Screen::of(console);
        let columns = [
            ("ID", Fit::Left, true),
            ("QUEUE", Fit::Left, shows_queue),
            ("LANE", Fit::Left, !shows_errors),
            ("AGE", Fit::Right, true),
            ("TRIES", Fit::Right, !shows_errors || screen.width >= 120),
            ("REASON", Fit::Left, shows_errors),
            ("CODE", Fit::Left, shows_errors),
            ("MESSAGE", Fit::Elastic, shows_errors),
            ("PAYLOAD", Fit::Elastic, true),
        ];
        Self {
            console,
            form,
            is_terminal: console.is_stdout_terminal(),
            quotes_text: console.is_json_forced(),
            screen,
            columns: columns
                .into_iter()
                .filter(|column| column.2)
                .map(|(title, fit, _)| (title, fit))
                .collect(),
            table: None,
            sample: Vec::new(),
            out: Vec::with_capacity(2 * BUFFER_BYTES),
            is_in_line: false,
            count: 0,
        }
    }

    /// A bar, unless it would be drawn among the rows, or over whatever is reading them from a pipe.
    pub fn progress(&self, total_bytes: u64) -> Progress {
        if self.form == Form::Count || self.console.is_stdout_file() {
            return self.console.progress("reading", Some(total_bytes), true);
        }
        Progress::default()
    }

    #[inline]
    fn stored(&mut self, queue: &Queue, mut picked: Selected<'_>) -> Scanned<()> {
        let frame = picked.frame;
        match self.form {
            Form::Count => self.count += 1,
            Form::Ids | Form::Payloads => {
                let (id, format) = frame.id_and_format()?;
                self.part(id, format, frame.payload);
            }
            _ => {
                let queue = queue.name().as_str();
                let lane = frame.span.lane;
                let meta = &picked.meta()?;
                self.record(Record {
                    queue,
                    lane,
                    meta,
                    payload: frame.payload,
                });
            }
        }
        Ok(())
    }

    #[inline]
    fn part(&mut self, id: Id, format: Format, payload: &[u8]) {
        if std::mem::take(&mut self.is_in_line) {
            self.out.push(b'\n');
        }
        let start = self.out.len();
        match self.form {
            Form::Ids => self.out.extend_from_slice(id.to_string().as_bytes()),
            _ if self.quotes_text => Body::of(format, payload).write_json(&mut self.out),
            // One raw event sent to a file must come out as the very bytes that went in.
            _ if format == Format::Raw && !self.is_terminal => {
                self.is_in_line = !payload.ends_with(b"\n");
                return self.out.extend_from_slice(payload);
            }
            _ => self.out.extend_from_slice(payload),
        }
        self.end_line(start);
    }

    #[inline]
    fn end_line(&mut self, start: usize) {
        if self.is_terminal {
            let line = escape(&String::from_utf8_lossy(&self.out.split_off(start)));
            self.out.extend_from_slice(line.as_bytes());
        }
        self.out.push(b'\n');
    }

    pub fn record(&mut self, record: Record<'_>) {
        self.count += 1;
        match self.form {
            Form::Count => {}
            Form::Ids | Form::Payloads => {
                self.part(record.meta.id, record.meta.format, record.payload)
            }
            Form::Records => {
                let start = self.out.len();
                record.write_json(&mut self.out);
                self.end_line(start);
            }
            Form::InFull => {
                self.out.extend((self.count > 1).then_some(b'\n'));
                self.out
                    .extend_from_slice(letter::in_full(record, self.screen).as_bytes());
            }
            Form::Table => {
                self.sample.push(
                    self.columns
                        .iter()
                        .map(|(title, _)| cell(title, record))
                        .collect(),
                );
                if self.table.is_some() || self.sample.len() == SAMPLE_ROWS {
                    self.draw_rows();
                }
            }
        }
    }

    fn draw_rows(&mut self) {
        let table: &Table = self.table.get_or_insert_with(|| {
            let table = Table::fitting(self.screen, &self.columns, &self.sample);
            self.out.extend_from_slice(table.heading().as_bytes());
            table
        });
        self.sample
            .drain(..)
            .for_each(|row| self.out.extend_from_slice(table.row(&row).as_bytes()));
    }

    #[inline]
    pub fn flush_if_full(&mut self) -> Result<()> {
        if self.out.len() >= BUFFER_BYTES {
            self.console.write(&self.out)?;
            self.out.clear();
        }
        Ok(())
    }

    /// Writes what is left, even after an error. A reader that has gone away is no error.
    pub fn finish(mut self, noun: &str, outcome: Result<()>) -> Result<()> {
        self.console.end_progress();
        match self.form {
            Form::Count if outcome.is_ok() => self
                .out
                .extend_from_slice(format!("{}\n", self.count).as_bytes()),
            Form::Table if self.count > 0 => self.draw_rows(),
            Form::Table if outcome.is_ok() => self
                .out
                .extend_from_slice(format!("no {noun}s\n").as_bytes()),
            _ => {}
        }
        unless_pipe_closed(outcome.and(self.console.write(&self.out)))
    }
}

pub fn unless_pipe_closed(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| {
        if error.kind == Kind::PipeClosed {
            Ok(())
        } else {
            Err(error)
        }
    })
}

fn cell(title: &str, record: Record<'_>) -> Cell {
    let error = record.meta.error.as_ref();
    match title {
        "ID" => record.meta.id.short().to_string().into(),
        "QUEUE" => record.queue.into(),
        "LANE" => record.lane.name().into(),
        "AGE" => age(record.meta.time_in(record.lane)).into(),
        "TRIES" => record.meta.tries.to_string().into(),
        "REASON" => Cell::new(error.map_or("", |fault| fault.reason.name()), Tone::Wary),
        "CODE" => error
            .and_then(|fault| fault.code.as_deref())
            .unwrap_or("-")
            .into(),
        "MESSAGE" => error
            .map(|fault| gist(&fault.message))
            .unwrap_or_default()
            .into(),
        _ => match record.body() {
            Body::Binary(bytes) => format!("({} bytes, not UTF-8)", bytes.len()).into(),
            _ => {
                String::from_utf8_lossy(&record.payload[..record.payload.len().min(MAX_CELL_BYTES)])
                    .into()
            }
        },
    }
}

/// A message on one line, less the status that the code beside it already gives. Of an HTML page, that is its title.
pub fn gist(message: &str) -> String {
    let is_status = |(status, _): &(&str, &str)| {
        status.starts_with("HTTP ") || status.starts_with("the command exited")
    };
    let said = message
        .split_once(": ")
        .filter(is_status)
        .map_or(message, |(_, said)| said);
    let title = || {
        Some(
            said.strip_prefix('<')?
                .split_once("<title>")?
                .1
                .split_once("</title>")?
                .0,
        )
    };
    clip(title().unwrap_or(said), MAX_CELL_BYTES)
        .split_whitespace()
        .collect::<Vec<&str>>()
        .join(" ")
}

pub fn noun_for(lanes: &[Lane]) -> &'static str {
    match lanes {
        [Lane::Dead] => "dead letter",
        [Lane::Deferred] => "deferred event",
        _ => "waiting event",
    }
}

/// The size of these lanes in all these queues, for a progress bar.
pub fn bytes_in(spool: &Spool, names: &[QueueName], lanes: &[Lane]) -> Result<u64> {
    let of_state = |state: State| {
        lanes
            .iter()
            .map(|lane| state.lane(*lane).tally.bytes)
            .sum::<u64>()
    };
    spool
        .queues(names)
        .map(|queue| Ok(of_state(queue?.snapshot()?)))
        .sum()
}

/// Visits the selected events of `lanes` in each of the queues.
pub fn each_selected(
    selection: &SelectionArgs,
    console: &Console,
    (spool, names, lanes): (&Spool, &[QueueName], &[Lane]),
    mut progress: Progress,
    mut visit: impl FnMut(&Queue, Selected<'_>) -> Result<Scanned<()>>,
) -> Result<()> {
    selection.each_pass(console, noun_for(lanes), |selection| {
        for queue in spool.queues(names) {
            let queue = queue?;
            let state = queue.snapshot()?;
            for lane in lanes {
                let has_read = |bytes: u64| progress.add_bytes(bytes);
                queue.select(*lane, &state, selection, has_read, |picked| {
                    Ok(visit(&queue, picked)?.map(ControlFlow::Continue))
                })?;
            }
        }
        Ok(())
    })
}

pub fn list(args: &ListArgs, context: &Context, lanes: &[Lane]) -> Result<()> {
    let (spool, names) = context.queues_to_read()?;
    let mut lister = Lister::new(
        args,
        &context.console,
        lanes == [Lane::Dead],
        names.len() > 1,
    );
    let progress = lister.progress(bytes_in(&spool, &names, lanes)?);
    let outcome = each_selected(
        &args.selection,
        &context.console,
        (&spool, &names, lanes),
        progress,
        |queue, picked| {
            lister.flush_if_full()?;
            Ok(lister.stored(queue, picked))
        },
    );
    lister.finish(noun_for(lanes), outcome)
}
