//! The selection options that listings and changing commands share.

use clap::builder::NonEmptyStringValueParser;
use memchr::memmem::Finder;

use super::console::{Console, Exit};
use super::table::counted;
use crate::config::{Code, Period};
use crate::error::{Error, Result};
use crate::event::{Reason, Time, clip};
use crate::expr::Jq;
use crate::queue::{IdSet, Reporter, Selection};
use crate::source::stream::Values;

/// Ids from stdin are looked for this many at a time, so that any number of them fits in memory.
const IDS_PER_PASS: usize = 1 << 20;

pub fn parse_label(text: &str) -> std::result::Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => {
            Ok((name.to_owned(), value.to_owned()))
        }
        _ => Err("write a label as NAME=VALUE, with neither of them empty".to_owned()),
    }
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
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), allow_hyphen_values = true)]
    contains: Vec<String>,
    /// Its record meets this jq condition
    #[arg(long = "where", value_name = "JQ", value_parser = NonEmptyStringValueParser::new())]
    filter: Option<String>,
    /// Only the first N
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Every one
    #[arg(long)]
    all: bool,
}

impl SelectionArgs {
    /// Whether anything was selected. `--limit` alone is not enough to act on.
    pub fn is_given(&self) -> bool {
        let has_times = self.older_than.is_some() || self.since.is_some() || self.until.is_some();
        let lists = self.ids.len()
            + self.reason.len()
            + self.code.len()
            + self.label.len()
            + self.contains.len();
        self.all || has_times || lists > 0 || self.filter.is_some()
    }

    pub fn reads_stdin(&self) -> bool {
        self.ids.iter().any(|id| id == "-")
    }

    pub fn compile(&self) -> Result<Selection> {
        if self
            .filter
            .as_ref()
            .is_some_and(|filter| filter.trim().is_empty())
        {
            return Err(Error::usage("--where is empty"));
        }
        let cutoff = self.older_than.map(|age| {
            Time::now()
                .minus(age.0)
                .plus(std::time::Duration::from_millis(1))
        });
        Ok(Selection {
            reasons: self.reason.clone(),
            codes: self.code.clone(),
            labels: self.label.clone(),
            since: self.since,
            until: self.until.into_iter().chain(cutoff).min(),
            contains: self
                .contains
                .iter()
                .map(|text| Finder::new(text).into_owned())
                .collect(),
            filter: self.filter.as_deref().map(Jq::compile).transpose()?,
            limit: self.limit,
            ..Selection::default()
        })
    }

    /// Calls `pass` with the selection: once, or once for each lot of ids. Then names the ids that it did not find.
    pub fn each_pass(
        &self,
        console: &Console,
        noun: &str,
        mut pass: impl FnMut(&mut Selection) -> Result<()>,
    ) -> Result<()> {
        let mut selection = self.compile()?;
        let not_found = |id: &str| {
            console.raise(Exit::WithLosses);
            console.warn(&format!("there is no {noun} with the id {}", clip(id, 80)));
        };
        let mut stdin = self.reads_stdin().then(|| Values::new(&console.stdin));
        let piped = std::iter::from_fn(|| stdin.as_mut()?.next_id().transpose());
        let mut words = self
            .ids
            .iter()
            .filter(|id| *id != "-")
            .cloned()
            .map(Ok)
            .chain(piped)
            .fuse()
            .peekable();
        if self.ids.is_empty() {
            pass(&mut selection)?;
        }
        while !selection.is_at_limit() && words.peek().is_some() {
            let mut ids = Vec::new();
            for word in words.by_ref().take(IDS_PER_PASS) {
                let word = word?;
                word.parse()
                    .map_or_else(|_| not_found(&word), |id| ids.push(id));
            }
            selection.ids = Some(IdSet::new(ids));
            pass(&mut selection)?;
            let missing = selection.ids.take().filter(|_| !selection.is_at_limit());
            missing
                .iter()
                .flat_map(IdSet::missing)
                .for_each(|id| not_found(&id.to_string()));
        }
        if let Some((count, id, why)) = selection.filter.and_then(|filter| filter.failures) {
            let count = counted(count, "record");
            let why = clip(&why, 200);
            console.warn(&format!(
                "--where failed on {count}, which it did not select; the first was {id}: {why}"
            ));
        }
        Ok(())
    }
}
