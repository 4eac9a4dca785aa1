//! The options that `enqueue` and `tail` share: how input becomes events, and where they go.

use clap::builder::NonEmptyStringValueParser;
use encoding_rs::Encoding;

use super::Context;
use super::selection::parse_label;
use crate::config::{Layer, Period, setting};
use crate::error::{Error, Result};
use crate::event::{Format, Labels, MAX_LABEL_BYTES, SOURCE_LABEL, Schedule, Time};
use crate::expr::LazyRegex;
use crate::source::Ingest;
use crate::source::stream::csv::{self, CsvOptions};
use crate::source::stream::{ReadOptions, is_table_name};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum InputFormat {
    /// Each top-level JSON value is an event
    Json,
    /// Each line is a text event
    Lines,
    /// Each row is a JSON object of strings, keyed by the header
    Csv,
    /// Each file, or all of stdin, is one event of any bytes
    Raw,
}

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
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The line that has the column names; those above it are passed over
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,
    /// The names of the columns of a table with no header; with --header-line, they replace its names
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    column_names: Option<Vec<String>>,
    /// A line that matches begins an event, and other lines continue it
    #[arg(long, value_name = "REGEX")]
    multiline: Option<LazyRegex>,
    /// The encoding of text with no byte order mark, such as windows-1252 or utf-16le
    #[arg(long, value_name = "LABEL", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// Label the events; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Short for --label source=NAME
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    source: Option<String>,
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

fn parse_delimiter(text: &str) -> std::result::Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if csv::is_delimiter(*byte) => Ok(*byte),
        _ => Err("expected `tab`, or one ASCII character other than a quote"),
    }
}

fn parse_encoding(label: &str) -> std::result::Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a label such as windows-1252, iso-8859-2, shift_jis or utf-16le")
}

impl InputArgs {
    /// Checks the options. `max_event_bytes` is left for [`InputArgs::open_queue`] to fill in.
    pub fn read_options(&self, input_names: &[String]) -> Result<ReadOptions> {
        let are_tables = !input_names.is_empty() && input_names.iter().all(|it| is_table_name(it));
        let settled = match self.format {
            None if self.split_arrays => Some(InputFormat::Json),
            None if are_tables => Some(InputFormat::Csv),
            given => given,
        };
        let format = settled.unwrap_or(InputFormat::Json);
        self.check_format(format)?;
        let csv = CsvOptions {
            delimiter: self.delimiter,
            header_line: self.header_line,
            column_names: self.column_names.clone(),
        };
        let delay = self.delay.map(|period| Schedule::After(period.0));
        Ok(ReadOptions {
            is_format_assumed: settled.is_none(),
            format: match format {
                InputFormat::Json | InputFormat::Csv => Format::Json,
                InputFormat::Lines => Format::Lines,
                InputFormat::Raw => Format::Raw,
            },
            splits_arrays: self.split_arrays,
            csv: (format == InputFormat::Csv).then_some(csv),
            multiline: self.multiline.clone(),
            encoding: self.encoding,
            labels: self.labels()?,
            periodic: self.periodic,
            schedule: delay.or(self.at.map(Schedule::At)),
            ..ReadOptions::default()
        })
    }

    /// Creates the queue if need be, and completes `options` from its settings.
    pub fn open_queue(&self, context: &Context, options: &mut ReadOptions) -> Result<Ingest> {
        let queue = context.queue.clone().unwrap_or_default();
        let flags = Layer::default()
            .with_flag(&setting::PREPARE, self.prepare.clone())
            .with_flag(&setting::DEDUP_KEY, self.dedup_key.clone());
        let ingest = Ingest::open(&context.opener()?, &queue, &flags)?;
        options.max_event_bytes = ingest.settings.storage.max_event_bytes;
        Ok(ingest)
    }

    fn check_format(&self, format: InputFormat) -> Result<()> {
        let misuse = match format {
            format if self.split_arrays && format != InputFormat::Json => {
                "--split-arrays goes only with --format json"
            }
            format if self.delimiter.is_some() && format != InputFormat::Csv => {
                "--delimiter goes only with --format csv"
            }
            format if self.header_line.is_some() && format != InputFormat::Csv => {
                "--header-line goes only with --format csv"
            }
            format if self.column_names.is_some() && format != InputFormat::Csv => {
                "--column-names goes only with --format csv"
            }
            format if self.multiline.is_some() && format != InputFormat::Lines => {
                "--multiline goes only with --format lines"
            }
            InputFormat::Raw if self.encoding.is_some() => {
                "--encoding does not go with --format raw, which changes no byte"
            }
            _ => return Ok(()),
        };
        Err(Error::usage(misuse))
    }

    fn labels(&self) -> Result<Labels> {
        let mut labels: Labels = self.label.iter().cloned().collect();
        if let Some(source) = &self.source {
            labels.insert(SOURCE_LABEL.to_owned(), source.clone());
        }
        let sizes = labels.iter().map(|(name, value)| name.len() + value.len());
        if sizes.sum::<usize>() > MAX_LABEL_BYTES {
            return Err(Error::usage("the labels come to more than 16 KiB")
                .hint("put long values in the payload"));
        }
        Ok(labels)
    }
}
