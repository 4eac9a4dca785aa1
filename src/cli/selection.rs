//! The selection options that listings and changing commands share.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use memchr::memmem::Finder;

use super::console::{Console, Exit};
use super::table::counted;
use crate::config::{Code, Pattern, Period, QueueName};
use crate::error::{Error, Result};
use crate::event::{Lane, Reason, Time, clip};
use crate::expr::{Evaluator, Expression, Failures, Purpose};
use crate::queue::{CauseName, IdList, Reporter, Selection};
use crate::source::stream::{GivenId, Values};

/// Ids from stdin are looked for this many at a time, so that any number of them fits in memory.
const IDS_PER_PASS: usize = 1 << 20;

/// What messages call an event in these lanes.
pub fn noun_for(lanes: &[Lane]) -> &'static str {
    match lanes {
        [Lane::Dead] => "dead letter",
        [Lane::Deferred] => "deferred event",
        _ if lanes.contains(&Lane::Dead) => "event",
        _ => "waiting event",
    }
}

pub fn parse_label(text: &str) -> std::result::Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => {
            Ok((name.to_owned(), value.to_owned()))
        }
        _ => Err("write a label as NAME=VALUE, with neither of them empty".to_owned()),
    }
}

/// An empty one is refused, since it is what an unset variable gives and would select everything.
fn parse_message(text: &str) -> std::result::Result<Pattern, String> {
    if text.is_empty() {
        return Err("it is empty".to_owned());
    }
    text.parse()
}

/// Warns of a slip that does not stop a listing, as when `.total` is written for `.payload.total`.
pub fn warn_of_slip(option: &str, code: &str, purpose: Purpose, console: &Console) {
    if let Some(slip) = purpose.slip_in(code) {
        let hint = slip.hint.as_deref().unwrap_or_default();
        console.warn(&format!("{option}: {}; {hint}", slip.message));
    }
}

/// `outcome` is what the option did with those records.
pub fn warn_of_failures(option: &str, failures: &Failures, outcome: &str, console: &Console) {
    let count = counted(failures.count, "record");
    let (id, why) = (failures.first, clip(&failures.first_error, 200));
    console.warn(&format!(
        "{option} failed on {count}, which it {outcome}; the first was {id}: {why}"
    ));
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Selection (all that are given must hold)")]
pub struct SelectionArgs {
    /// These events; - reads ids or whole records from stdin
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub ids: Vec<String>,
    /// Failed for this reason; repeat it for any of several
    #[arg(long, value_name = "REASON")]
    reason: Vec<Reason>,
    /// Failed with this code, like http:400; repeat it for any of several
    #[arg(long, value_name = "CODE")]
    code: Vec<Code>,
    /// Has this cause, as `dlq summary` names it; repeat it for any of several
    #[arg(long, value_name = "NAME")]
    cause: Vec<CauseName>,
    /// Failed with a message that this regular expression matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, value_parser = parse_message)]
    message: Option<Pattern>,
    /// Has this label
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Died, or if not dead arrived, more than this long ago
    #[arg(long, value_name = "DURATION")]
    older_than: Option<Period>,
    /// Died or arrived at or after this: 2026-03-01, 2026-03-01T14:30:00+02:00, or 2h for that long ago
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Died or arrived before this
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    /// Has this text in its payload
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    contains: Vec<String>,
    /// Its record meets this jq condition
    #[arg(long = "where", value_name = "JQ", value_parser = NonEmptyStringValueParser::new())]
    pub filter: Option<String>,
    /// Only the first N
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Select every one
    #[arg(long)]
    all: bool,
}

impl SelectionArgs {
    /// Whether anything was selected. `--limit` alone is not enough to act on.
    pub fn is_given(&self) -> bool {
        !self.ids.is_empty() || self.has_conditions()
    }

    /// Whether anything is selected by other means than ids.
    pub fn has_conditions(&self) -> bool {
        self.all || self.has_filters()
    }

    fn has_filters(&self) -> bool {
        !self.reason.is_empty()
            || !self.code.is_empty()
            || !self.cause.is_empty()
            || self.message.is_some()
            || !self.label.is_empty()
            || !self.contains.is_empty()
            || self.older_than.is_some()
            || self.since.is_some()
            || self.until.is_some()
            || self.filter.is_some()
    }

    /// Whether events are sought by what is in them, and not by their ids.
    pub fn searches_content(&self) -> bool {
        self.ids.is_empty()
            && (self.filter.is_some() || !self.contains.is_empty() || !self.label.is_empty())
    }

    /// What a table says in place of its rows. It does not claim that there are none at all.
    pub fn none_found(&self, noun: &str) -> String {
        if self.limit == Some(0) || !self.ids.is_empty() || self.has_filters() {
            return format!("no {noun}s match\n");
        }
        format!("no {noun}s\n")
    }

    pub fn is_given_or_limited(&self) -> bool {
        self.is_given() || self.limit.is_some()
    }

    pub fn reads_stdin(&self) -> bool {
        self.ids.iter().any(|id| id == "-")
    }

    /// The selection, less its ids.
    fn compile(&self, purpose: Purpose) -> Result<Selection> {
        let filter = match &self.filter {
            Some(text) if text.trim().is_empty() => return Err(Error::usage("--where is empty")),
            Some(text) => {
                let compiled = Expression::compile(text, purpose);
                Some(Evaluator::new(
                    compiled.map_err(|error| error.context("--where"))?,
                ))
            }
            None => None,
        };
        let mut until = self.until;
        if let Some(age) = self.older_than {
            let cutoff = Time::now().minus(age.0).plus(Duration::from_millis(1));
            until = Some(until.map_or(cutoff, |until| until.min(cutoff)));
        }
        let finder = |text: &String| Finder::new(text).into_owned();
        Ok(Selection {
            reasons: self.reason.clone(),
            codes: self.code.clone(),
            causes: self.cause.clone(),
            message: self.message.clone(),
            labels: self.label.clone(),
            since: self.since,
            until,
            contains: self.contains.iter().map(finder).collect(),
            filter,
            limit: self.limit,
            ..Selection::default()
        })
    }

    /// Calls `pass` with the selection: once, or once for each batch of ids. It warns of the ids
    /// that no pass found.
    pub fn each_pass(
        &self,
        console: &Console,
        noun: &str,
        purpose: Purpose,
        mut pass: impl FnMut(&mut Selection) -> Result<()>,
    ) -> Result<()> {
        let mut selection = self.compile(purpose)?;
        if let Some(code) = &self.filter {
            warn_of_slip("--where", code, purpose, console);
        }
        let mut pass = |selection: &mut Selection| {
            pass(selection)?;
            selection.check_filter_limits()
        };
        if self.ids.is_empty() {
            pass(&mut selection)?;
        }
        let mut reader = IdReader::new(self, console, noun);
        while !selection.is_at_limit()
            && let Some(ids) = reader.next_batch()?
        {
            selection.ids = Some(ids.into());
            pass(&mut selection)?;
            if let Some(ids) = selection.ids.take()
                && !selection.is_at_limit()
            {
                for (id, queue) in ids.missing() {
                    reader.warn_not_found(&id.to_string(), queue);
                }
            }
        }
        if let Some(failures) = selection.filter.and_then(|filter| filter.failures) {
            if purpose == Purpose::Change {
                console.raise(Exit::WithLosses);
            }
            warn_of_failures("--where", &failures, "did not select", console);
        }
        Ok(())
    }
}

/// Reads the ids among the arguments, and then those on stdin if one argument is `-`.
struct IdReader<'a> {
    arguments: std::slice::Iter<'a, String>,
    stdin: Option<Values<'a>>,
    console: &'a Console,
    noun: &'a str,
}

impl<'a> IdReader<'a> {
    fn new(args: &'a SelectionArgs, console: &'a Console, noun: &'a str) -> Self {
        let mut stdin = None;
        if args.reads_stdin() {
            stdin = Some(Values::new(&console.stdin));
        }
        Self {
            arguments: args.ids.iter(),
            stdin,
            console,
            noun,
        }
    }

    fn next_word(&mut self) -> Result<Option<GivenId>> {
        if let Some(word) = self.arguments.find(|word| *word != "-") {
            return Ok(Some(GivenId::alone(word.clone())));
        }
        let Some(stdin) = &mut self.stdin else {
            return Ok(None);
        };
        let word = stdin.next_id()?;
        if word.is_none() {
            // A terminal would wait for more input if it were read again.
            self.stdin = None;
        }
        Ok(word)
    }

    /// `None` once every id has been read.
    fn next_batch(&mut self) -> Result<Option<IdList>> {
        let mut ids = IdList::default();
        while ids.len() < IDS_PER_PASS
            && let Some(given) = self.next_word()?
        {
            match given.id.parse() {
                Ok(id) => ids.push(id, given.queue.as_deref()),
                Err(_) => self.warn_not_found(&given.id, None),
            }
        }
        Ok(if ids.len() == 0 { None } else { Some(ids) })
    }

    fn warn_not_found(&self, id: &str, queue: Option<&QueueName>) {
        self.console.raise(Exit::WithLosses);
        let mut warning = format!("there is no {} with the id {}", self.noun, clip(id, 80));
        if let Some(queue) = queue {
            warning += &format!(" in {queue}");
        }
        self.console.warn(&warning);
    }
}
