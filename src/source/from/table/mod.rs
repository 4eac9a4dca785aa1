//! `database`: the rows of a table, as events.
//!
//! `growing` and `outbox` are the two ways to take them. Both know the database and the queue only by traits, which
//! `reader` and `storing` implement, and `model` simulates.

mod address;
mod growing;
mod json;
#[cfg(test)]
mod model;
mod opening;
mod outbox;
mod overlap;
mod position;
mod reader;
mod row;
mod storing;
mod undeleted;
mod witnesses;

use std::time::{Duration, Instant, SystemTime};

use self::growing::{Limits, Look};
pub use self::overlap::refuse_overlap;
use self::reader::{Link, Reader};
use self::row::Destination;
pub use self::storing::TableQueue;
use self::storing::{BookmarkKey, Storing};
use super::input::{Collected, Input};
use crate::config::{Secrets, Settings, Start, setting};
use crate::database::login::MAX_TIMEOUT;
use crate::database::read::columns::Wanted;
use crate::error::{Error, Result};
use crate::event::SOURCE_LABEL;
use crate::source::Ingest;
use crate::source::stream::ReadOptions;

/// How often a follower searches all of a table's gaps, and not only the newest.
const FULL_LOOK_EVERY: Duration = Duration::from_secs(10);

pub struct TableInput {
    link: Link,
    wanted: Wanted,
    is_outbox: bool,
    starts_at_end: bool,
    bookmark_key: BookmarkKey,
    options: ReadOptions,
    secrets: Secrets,
    /// When a full look last found no trouble.
    was_sound_at: Option<Instant>,
}

impl TableInput {
    pub fn new(settings: &Settings, options: ReadOptions) -> Result<Self> {
        let mut secrets = Secrets::default();
        let database = opening::open(settings, &mut secrets)?;
        let table = settings.text(&setting::TABLE).unwrap_or_default();
        if table.split('.').any(str::is_empty) {
            return Err(settings.bad(&setting::TABLE, "write it as TABLE or SCHEMA.TABLE"));
        }
        Ok(Self {
            link: Link::new(database, settings.timeout().min(MAX_TIMEOUT)),
            wanted: Wanted {
                name_parts: table.split('.').map(str::to_owned).collect(),
                key: settings.text(&setting::KEY).unwrap_or_default().to_owned(),
                max_field_bytes: json::max_field_bytes(options.max_event_bytes),
            },
            is_outbox: settings.is_on(&setting::DELETE),
            starts_at_end: settings.value(&setting::START) == Start::End,
            bookmark_key: BookmarkKey::of(settings),
            options,
            secrets,
            was_sound_at: None,
        })
    }

    pub fn look(
        &mut self,
        queue: &mut impl TableQueue,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Collected> {
        let was_sound_at = self
            .was_sound_at
            .take()
            .filter(|at| at.elapsed() < FULL_LOOK_EVERY);
        let is_quick = was_sound_at.is_some();
        let mut table = Reader::open(
            &mut self.link,
            &self.wanted,
            self.is_outbox,
            self.options.max_event_bytes,
        )?;
        let mut queue = Storing::new(queue, &self.bookmark_key, &self.options, should_stop);
        if self.is_outbox {
            outbox::look(&mut table, &mut queue)?;
        } else {
            let look = Look {
                limits: Limits::USUAL,
                starts_at_end: self.starts_at_end,
                is_quick,
                now_seconds: SystemTime::UNIX_EPOCH
                    .elapsed()
                    .unwrap_or_default()
                    .as_secs(),
            };
            look.run(&mut table, &mut queue)?;
        }
        if !is_quick && let Some(trouble) = table.trouble_of_null_keys()? {
            queue.report(trouble);
        }
        if queue.collected.troubles.is_empty() {
            self.was_sound_at = Some(was_sound_at.unwrap_or_else(Instant::now));
        }
        Ok(queue.collected)
    }

    /// A server or a driver may repeat the login in an error.
    fn without_secrets(&self, mut error: Error) -> Error {
        error.message = self.secrets.hide(&error.message);
        error
    }
}

impl Input for TableInput {
    fn collect(
        &mut self,
        ingest: &mut Ingest,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Collected> {
        ingest.check_mode(self.options.labels.get(SOURCE_LABEL).map(String::as_str))?;
        let collected = self.look(ingest, should_stop);
        collected.map_err(|error| self.without_secrets(error))
    }

    fn reach(&mut self) -> Result<()> {
        let table = Reader::open(
            &mut self.link,
            &self.wanted,
            self.is_outbox,
            self.options.max_event_bytes,
        );
        let reached = table.and_then(Reader::reach);
        reached.map_err(|error| self.without_secrets(error))
    }
}
