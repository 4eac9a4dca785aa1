//! A `file:` path with a template in it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::own_files::{self, OwnFiles};
use super::{Class, Failure, SettingTemplate};
use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::Event;
use crate::expr::{Escape, Template};

pub struct FileNames {
    pub template: SettingTemplate,
    /// What a relative path is relative to.
    base: PathBuf,
    /// The deepest folder that is the same for every event. It must exist.
    pub fixed_folder: PathBuf,
    own_files: OwnFiles,
}

impl FileNames {
    /// `None` if the path has no template.
    pub fn of(path: &str, settings: &Settings) -> Result<Option<Self>> {
        let template =
            Template::parse(path).map_err(|error| settings.locate(&setting::TO, error))?;
        if template.is_literal() {
            return Ok(None);
        }
        let fixed_text = template.filled_with("");
        if template.prefix().is_empty() && fixed_text.split('/').next() == Some("") {
            return Err(settings
                .bad(
                    &setting::TO,
                    "an event could name any file here, such as spool.toml",
                )
                .hint("give a folder or an ending, like file:out/{{ .payload.day }}.jsonl"));
        }
        let base = settings.relative_to_file(&setting::TO, Path::new(""));
        let folder_end = template.prefix().rfind('/').map_or(0, |slash| slash + 1);
        let fixed_folder = base.join(&template.prefix()[..folder_end]);
        own_files::refuse(&fixed_folder, settings)?;
        Ok(Some(Self {
            fixed_folder,
            own_files: OwnFiles::of(settings),
            base,
            template: SettingTemplate::new(&setting::TO, template, Escape::FilePath, settings),
        }))
    }

    pub fn path_for(&self, event: &Event) -> Result<PathBuf, Failure> {
        let path = self.base.join(self.template.render(event)?);
        let checked = self.own_files.check(&path);
        checked.map_err(|problem| Failure::of_event("to", &problem))?;
        Ok(path)
    }

    /// Creates the folders that events name, below the fixed one.
    pub fn make_folders(&self, path: &Path) -> io::Result<()> {
        let above = path.ancestors().skip(1);
        let folders: Vec<&Path> = above.take_while(|it| *it != self.fixed_folder).collect();
        // Once the file is there, its folders were synced before it was created.
        if folders.is_empty() || path.exists() {
            return Ok(());
        }
        for folder in folders.into_iter().rev() {
            match std::fs::create_dir(folder) {
                Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
                // Without this, a power cut could take the folder and the events in it.
                _ => File::open(folder.join(".."))?.sync_all()?,
            }
        }
        Ok(())
    }

    /// The failure to open `path`, if the event's name for it may be the cause.
    pub fn blame(&self, path: &Path, cause: &io::Error) -> Option<Failure> {
        match cause.kind() {
            ErrorKind::InvalidFilename => Some(Failure::of_event("to", &cause.to_string())),
            ErrorKind::IsADirectory | ErrorKind::NotADirectory | ErrorKind::PermissionDenied => {
                let what = format!("cannot write {}", path.display());
                Some(
                    Failure::new(Class::Unexplained, "io:write", what).because([cause.to_string()]),
                )
            }
            _ => None,
        }
    }
}
