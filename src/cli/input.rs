//! The options that `enqueue` and `tail` share: how input becomes events, and where they go.

use std::num::NonZeroU32;

use clap::builder::NonEmptyStringValueParser;

use super::Context;
use super::selection::parse_label;
use crate::config::{
    Delimiter, InputFormat, Layer, Pattern, Period, Settings, TextEncoding, setting,
};
use crate::error::Result;
use crate::event::Time;
use crate::source::Ingest;
use crate::source::stream::ReadOptions;

#[derive(clap::Args)]
#[group(skip)]
pub struct InputArgs {
    /// What counts as one event [default: csv for a file named .csv or .tsv, else json]
    #[arg(long)]
    format: Option<InputFormat>,
    /// Make each element of a top-level array an event
    #[arg(long)]
    split_arrays: bool,
    /// What separates the cells of a row, such as ';' or tab [default: as the header shows]
    #[arg(long, value_name = "CHAR")]
    delimiter: Option<Delimiter>,
    /// The line that has the column names; those above it are passed over
    #[arg(long, value_name = "N")]
    header_line: Option<NonZeroU32>,
    /// The names of the columns of a table with no header; with --header-line, they replace its names
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    column_names: Option<Vec<String>>,
    /// A line that matches begins an event, and other lines continue it
    #[arg(long, value_name = "REGEX")]
    multiline: Option<Pattern>,
    /// The encoding of text with no byte order mark, such as windows-1252 or utf-16le
    #[arg(long, value_name = "LABEL")]
    encoding: Option<TextEncoding>,
    /// Label the events; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Short for --label source=NAME
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    source: Option<String>,
    /// Label each event with the path of its file, under this name
    #[arg(long, value_name = "NAME", value_parser = parse_label_name)]
    file_label: Option<String>,
    /// Store what this jq expression gives in place of each event: one payload, several or none
    #[arg(long, value_name = "JQ")]
    prepare: Option<String>,
    /// Drop an event if the queue has lately accepted one with the same value of this jq expression
    #[arg(long, value_name = "JQ")]
    dedup_key: Option<String>,
    /// The next one replaces it: if it is rejected, discard it
    #[arg(long)]
    periodic: bool,
    /// Do not send them until this long after they are stored
    #[arg(long, value_name = "DURATION", conflicts_with = "at")]
    delay: Option<Period>,
    /// Do not send them before this: '2026-03-01 14:30' on this clock, or 2026-03-01T14:30:00+02:00
    #[arg(long, value_name = "TIME", value_parser = Time::parse_instant)]
    at: Option<Time>,
    /// Print each event's id, once it is on the disk
    #[arg(long)]
    pub print_ids: bool,
}

fn parse_label_name(name: &str) -> std::result::Result<String, String> {
    match parse_label(&format!("{name}=path")) {
        Ok((parsed, _)) if parsed == name => Ok(parsed),
        _ => Err("expected the name of a label, such as file".to_owned()),
    }
}

impl InputArgs {
    /// Checks the options. `max_event_bytes` is left for [`InputArgs::open_queue`] to fill in.
    pub fn read_options(&self, input_names: &[String]) -> Result<ReadOptions> {
        let settings = Settings::default().with_flags(&self.layer());
        let implied = ReadOptions::format_implied_by(&settings, input_names);
        ReadOptions::of(&settings, implied)
    }

    /// Creates the queue if need be, and completes `options` from its settings.
    pub fn open_queue(&self, context: &Context, options: &mut ReadOptions) -> Result<Ingest> {
        let queue = context.queue.clone().unwrap_or_default();
        let flags = Settings::default()
            .with_flags(&self.layer())
            .intake_options();
        let ingest = Ingest::open(&context.opener()?, &queue, &flags)?;
        options.max_event_bytes = ingest.settings.storage.max_event_bytes;
        Ok(ingest)
    }

    /// The options as the settings that an entry of `from` would have.
    fn layer(&self) -> Layer {
        let labels = self.label.iter().cloned().collect();
        Layer::default()
            .with_flag(&setting::FORMAT, self.format)
            .with_flag(&setting::SPLIT_ARRAYS, Some(self.split_arrays))
            .with_flag(&setting::DELIMITER, self.delimiter)
            .with_flag(&setting::HEADER_LINE, self.header_line)
            .with_flag(&setting::COLUMN_NAMES, self.column_names.clone())
            .with_flag(&setting::MULTILINE, self.multiline.clone())
            .with_flag(&setting::ENCODING, self.encoding)
            .with_flag(&setting::LABELS, Some(labels))
            .with_flag(&setting::SOURCE, self.source.clone())
            .with_flag(&setting::FILE_LABEL, self.file_label.clone())
            .with_flag(&setting::PREPARE, self.prepare.clone())
            .with_flag(&setting::DEDUP_KEY, self.dedup_key.clone())
            .with_flag(&setting::PERIODIC, Some(self.periodic))
            .with_flag(&setting::DELAY, self.delay)
            .with_flag(&setting::AT, self.at)
    }
}
