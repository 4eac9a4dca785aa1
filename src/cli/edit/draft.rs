//! A letter's payload in a temporary file, for the user's editor.

use std::io::{self, Read};

use tempfile::TempPath;

use crate::error::{Error, Result};
use crate::event::{Event, Format};
use crate::queue::{Correction, Edits, Payload, Queue};
use crate::source::edit::format_after_edit;
use crate::source::stream::{json, text_of};
use crate::sys::process;

/// The file is removed when this is dropped.
pub struct Draft {
    /// The format that the edited payload must have.
    pub format: Format,
    original: Vec<u8>,
    path: TempPath,
}

impl Draft {
    pub fn of(letter: &Event) -> Result<Self> {
        let format = format_after_edit(letter);
        let mut original = match letter.meta.format {
            Format::Json => json::indented(&letter.payload),
            Format::Lines | Format::Raw => letter.payload.clone(),
        };
        if format != Format::Raw {
            original.push(b'\n');
        }
        let suffix = match format {
            Format::Json => ".json",
            Format::Lines | Format::Raw => ".txt",
        };
        let file = tempfile::Builder::new()
            .prefix("spool-")
            .suffix(suffix)
            .tempfile();
        let path = file.map_err(unusable)?.into_temp_path();
        std::fs::write(&path, &original).map_err(unusable)?;
        Ok(Self {
            format,
            original,
            path,
        })
    }

    /// Runs the editor, and returns what it saved. `None` if that is what the letter has already,
    /// or the file was emptied, which is the usual way to call off an edit.
    pub fn edit(&self) -> Result<Option<Vec<u8>>> {
        self.run_editor()?;
        let saved = std::fs::read(&self.path).map_err(unusable)?;
        if saved == self.original || saved.trim_ascii().is_empty() {
            return Ok(None);
        }
        if self.format == Format::Raw {
            return Ok(Some(saved));
        }
        // An editor may add a byte order mark and line ends, which are not part of the payload.
        let mut text = Vec::new();
        text_of(&saved[..])
            .read_to_end(&mut text)
            .map_err(unusable)?;
        while matches!(text.last(), Some(b'\r' | b'\n')) {
            text.pop();
        }
        Ok(Some(text))
    }

    /// Keeps the file, and adds to `error` where it is.
    pub fn keep_after(self, error: Error) -> Error {
        match self.path.keep() {
            Ok(kept) => error.hint(format!("what you wrote is in {}", kept.display())),
            Err(_) => error,
        }
    }

    fn run_editor(&self) -> Result<()> {
        let editor = editor_command();
        // The command may have arguments in it. The path is passed apart, so that the shell does
        // not interpret it.
        let mut command = process::command(&format!("{editor} \"$1\""));
        let status = command.arg("sh").arg(&self.path).status();
        let status = status.map_err(|cause| {
            Error::failed(format!("cannot run {editor}: {cause}")).caused_by(cause)
        })?;
        if !status.success() {
            let message = format!("the letter is unchanged, because {editor} ended with {status}");
            return Err(Error::failed(message).hint("set EDITOR to the editor that you want"));
        }
        Ok(())
    }
}

/// A payload from the editor, for a letter that another edit may have changed meanwhile.
pub struct Saved<'a> {
    pub opened: &'a Event,
    pub payload: Payload,
}

impl Edits for Saved<'_> {
    fn correction_for(
        &self,
        _: &Queue,
        letter: &Event,
        _: &mut dyn FnMut(&str),
    ) -> Result<Correction> {
        if letter.payload != self.opened.payload {
            let message =
                "another edit changed the letter while the editor was open, so yours is not stored";
            return Err(Error::failed(message));
        }
        Ok(Correction {
            payload: Some(self.payload.clone()),
            labels: None,
        })
    }
}

fn editor_command() -> String {
    for variable in ["VISUAL", "EDITOR"] {
        if let Ok(editor) = std::env::var(variable)
            && !editor.is_empty()
        {
            return editor;
        }
    }
    "vi".to_owned()
}

fn unusable(cause: io::Error) -> Error {
    Error::io("use a temporary file in", &std::env::temp_dir(), cause)
}
