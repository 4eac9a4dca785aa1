//! Checking how input is to be read, whether that was given as options of a command or in an entry of `from`.

use super::csv::CsvOptions;
use super::format::is_table_name;
use super::options::ReadOptions;
use crate::config::setting::{
    AT, COLUMN_NAMES, DELAY, DELIMITER, ENCODING, FILE_LABEL, FOLDER, FORMAT, HEADER_LINE, LABELS,
    MULTILINE, PERIODIC, SOURCE, SPLIT_ARRAYS,
};
use crate::config::{InputFormat, Key, Level, Settings};
use crate::error::{Error, Result};
use crate::event::{Format, Labels, MAX_LABEL_BYTES, SOURCE_LABEL, Schedule};
use crate::queue::refuse_key_of_labels;

impl ReadOptions {
    /// For an input that never ends, refuses a `dedup_key` that would be the same for all its events.
    pub fn check_dedup_key(&self, settings: &Settings) -> Result<()> {
        let mut labels = self.labels.clone();
        labels.extend(
            self.file_label
                .clone()
                .map(|name| (name, "/file".to_owned())),
        );
        refuse_key_of_labels(settings, &labels)
    }

    /// The format that the other settings, or the names of all the inputs, call for.
    pub fn format_implied_by(settings: &Settings, names: &[String]) -> Option<InputFormat> {
        if settings.is_on(&SPLIT_ARRAYS) {
            return Some(InputFormat::Json);
        }
        let are_tables = !names.is_empty() && names.iter().all(|name| is_table_name(name));
        are_tables.then_some(InputFormat::Csv)
    }

    /// `implied` applies if no format is given. `max_event_bytes` is left for the caller to fill in.
    pub fn of(settings: &Settings, implied: Option<InputFormat>) -> Result<Self> {
        let settled = settings.get(&FORMAT).copied().or(implied);
        let format = settled.unwrap_or(InputFormat::Json);
        check_format(settings, format)?;
        let csv = CsvOptions {
            delimiter: settings.get(&DELIMITER).map(|delimiter| delimiter.0),
            header_line: settings.get(&HEADER_LINE).map(|line| line.get().into()),
            column_names: settings.get(&COLUMN_NAMES).cloned(),
            is_consumed: settings.has(&FOLDER),
        };
        let delay = settings.get(&DELAY).map(|period| Schedule::After(period.0));
        Ok(Self {
            is_format_assumed: settled.is_none(),
            format: match format {
                InputFormat::Json | InputFormat::Csv => Format::Json,
                InputFormat::Lines => Format::Lines,
                InputFormat::Raw => Format::Raw,
            },
            splits_arrays: settings.is_on(&SPLIT_ARRAYS),
            csv: (format == InputFormat::Csv).then_some(csv),
            multiline: settings.get(&MULTILINE).map(|pattern| pattern.0.clone()),
            encoding: settings.get(&ENCODING).map(|encoding| encoding.0),
            labels: labels_of(settings)?,
            file_label: settings.get(&FILE_LABEL).cloned(),
            periodic: settings.is_on(&PERIODIC),
            schedule: delay.or(settings.get(&AT).copied().map(Schedule::At)),
            ..Self::default()
        })
    }
}

fn check_format(settings: &Settings, format: InputFormat) -> Result<()> {
    let needs: [(Key, InputFormat, &str); 5] = [
        (&SPLIT_ARRAYS, InputFormat::Json, "json"),
        (&DELIMITER, InputFormat::Csv, "csv"),
        (&HEADER_LINE, InputFormat::Csv, "csv"),
        (&COLUMN_NAMES, InputFormat::Csv, "csv"),
        (&MULTILINE, InputFormat::Lines, "lines"),
    ];
    for (key, needed, word) in needs {
        let is_given =
            settings.has(key) && (*key != *SPLIT_ARRAYS || settings.is_on(&SPLIT_ARRAYS));
        if is_given && format != needed {
            let needed = match settings.level_of(key) {
                Some(Level::Flags) => format!("--format {word}"),
                _ => format!("format = \"{word}\""),
            };
            return Err(settings.lacks(key, format!("it goes only with {needed}")));
        }
    }
    if format == InputFormat::Raw && settings.has(&ENCODING) {
        let problem = "it does not go with the format raw, which changes no byte";
        return Err(settings.lacks(&ENCODING, problem));
    }
    Ok(())
}

/// An option's value may be anybody's text, so only the settings file is held to this.
fn refuse_template<'a>(
    settings: &Settings,
    key: Key,
    texts: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    if settings.level_of(key) != Some(Level::Flags)
        && texts.into_iter().any(|text| text.contains("{{"))
    {
        let error = settings.bad(key, "a label is fixed text, and cannot be a template");
        return Err(error.hint("to select events by a field of the payload, use --where"));
    }
    Ok(())
}

fn labels_of(settings: &Settings) -> Result<Labels> {
    for key in [&SOURCE, &FILE_LABEL] {
        if settings.text(key) == Some("") {
            return Err(settings.bad(key, "it is empty"));
        }
    }
    let mut labels = settings.get(&LABELS).cloned().unwrap_or_default();
    refuse_template(
        settings,
        &LABELS,
        labels.iter().flat_map(|(name, value)| [name, value]),
    )?;
    refuse_template(settings, &SOURCE, settings.get(&SOURCE))?;
    if labels
        .iter()
        .any(|(name, value)| name.is_empty() || value.is_empty())
    {
        return Err(settings.bad(&LABELS, "a label needs a name and a value"));
    }
    if let Some(source) = settings.get(&SOURCE) {
        labels.insert(SOURCE_LABEL.to_owned(), source.clone());
    }
    let sizes = labels.iter().map(|(name, value)| name.len() + value.len());
    if sizes.sum::<usize>() > MAX_LABEL_BYTES {
        let error = Error::usage("the labels come to more than 16 KiB");
        return Err(error.hint("put long values in the payload"));
    }
    Ok(labels)
}
