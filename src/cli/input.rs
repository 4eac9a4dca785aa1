//! The options that `enqueue` and `tail` share: how input becomes events, and where they go.

use clap::builder::NonEmptyStringValueParser;

use super::Context;
use super::selection::parse_label;
use crate::config::Layer;
use crate::error::{Error, Result};
use crate::event::{Format, Labels, MAX_LABEL_BYTES, SOURCE_LABEL};
use crate::source::Ingest;
use crate::source::stream::ReadOptions;

#[derive(clap::Args)]
#[group(skip)]
pub struct InputArgs {
    /// What counts as one event
    #[arg(long, default_value = "json")]
    format: Format,
    /// Make each element of a top-level array an event
    #[arg(long)]
    split_arrays: bool,
    /// Label the events; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Short for --label source=NAME
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    source: Option<String>,
    /// Drop an event if the queue has lately accepted one with the same value of this jq expression
    #[arg(long, value_name = "JQ")]
    dedup_key: Option<String>,
    /// The next one replaces it: if it is rejected, discard it
    #[arg(long)]
    periodic: bool,
    /// Print each event's id, once it is on the disk
    #[arg(long)]
    pub print_ids: bool,
}

impl InputArgs {
    /// Checks the options. `max_event_bytes` is left for [`InputArgs::open_queue`] to fill in.
    pub fn read_options(&self) -> Result<ReadOptions> {
        if self.split_arrays && self.format != Format::Json {
            return Err(Error::usage("--split-arrays goes only with --format json"));
        }
        Ok(ReadOptions {
            format: self.format,
            splits_arrays: self.split_arrays,
            labels: self.labels()?,
            periodic: self.periodic,
            ..ReadOptions::default()
        })
    }

    /// Creates the queue if need be, and completes `options` from its settings.
    pub fn open_queue(&self, context: &Context, options: &mut ReadOptions) -> Result<Ingest> {
        let queue = context.queue.clone().unwrap_or_default();
        let flags = Layer {
            dedup_key: self.dedup_key.clone(),
            ..Layer::default()
        };
        let ingest = Ingest::open(&context.opener()?, &queue, &flags)?;
        options.max_event_bytes = ingest.settings.max_event_size();
        Ok(ingest)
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
