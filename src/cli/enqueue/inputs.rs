//! The files and texts that `enqueue` is given, in the order of the command line.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::{ArgMatches, Command, FromArgMatches};

use crate::cli::console::Console;
use crate::error::{Error, Kind, Result};
use crate::source::stream::Source;

#[derive(clap::Args)]
struct InputFlags {
    /// Files to read; - is stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read this text
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    data: Vec<OsString>,
}

enum Input {
    File(PathBuf),
    Text(OsString),
}

/// clap's derive would keep the files apart from the texts, and so lose the order between them.
pub struct Inputs(Vec<Input>);

impl FromArgMatches for Inputs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let InputFlags { files, data } = InputFlags::from_arg_matches(matches)?;
        let places = |id: &str| matches.indices_of(id).into_iter().flatten();
        let mut by_place = BTreeMap::new();
        by_place.extend(places("files").zip(files.into_iter().map(Input::File)));
        by_place.extend(places("data").zip(data.into_iter().map(Input::Text)));
        Ok(Self(by_place.into_values().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for Inputs {
    fn augment_args(command: Command) -> Command {
        InputFlags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        InputFlags::augment_args_for_update(command)
    }
}

impl Inputs {
    pub fn names(&self) -> Vec<String> {
        let name_of = |input: &Input| match input {
            Input::File(path) => path.display().to_string(),
            Input::Text(_) => "-d".to_owned(),
        };
        self.0.iter().map(name_of).collect()
    }

    /// The sources, and their total size if it is known. A wrong name is found here, before anything
    /// is stored.
    pub fn sources(&self, console: &Console) -> Result<(Vec<Source>, Option<u64>)> {
        let stdin = [Input::File("-".into())];
        let mut inputs = &self.0[..];
        if inputs.is_empty() {
            inputs = &stdin;
            if console.stdin.is_terminal() {
                console.say("reading events from the terminal; Ctrl-D ends them");
            }
        }
        let mut sources = Vec::new();
        let mut total_bytes = Some(0);
        for input in inputs {
            match input {
                Input::File(path) => {
                    let (source, metadata) =
                        examine(path, console).map_err(|cause| unreadable(path, cause))?;
                    sources.push(source);
                    total_bytes = match total_bytes {
                        Some(total) if metadata.is_file() => Some(total + metadata.len()),
                        _ => None,
                    };
                }
                Input::Text(text) => {
                    let bytes = text.as_encoded_bytes().to_vec();
                    sources.push(Source::Bytes {
                        name: "-d",
                        bytes: bytes.into(),
                    });
                }
            }
        }
        Ok((sources, total_bytes))
    }
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    let error = Error::io("read", path, cause).with_kind(Kind::Usage);
    if path.to_string_lossy().starts_with(['{', '[']) {
        return error.hint("to store this text as an event, put -d before it");
    }
    error
}

fn examine(path: &Path, console: &Console) -> io::Result<(Source, Metadata)> {
    let (source, metadata) = if path == Path::new("-") {
        let stdin = console.stdin.try_clone()?;
        (Source::Stdin(stdin), console.stdin.metadata()?)
    } else {
        (Source::File(path.to_owned()), path.metadata()?)
    };
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    Ok((source, metadata))
}
