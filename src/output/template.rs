//! A setting's template, and the templates on which the events of one request must agree.

use std::sync::Arc;

use crate::config::{Key, Settings};
use crate::event::{Event, Record};
use crate::expr::{Escape, Template};
use crate::output::Failure;

/// A template that knows its setting and queue, so that it can reject an event.
#[derive(Clone)]
pub struct SettingTemplate {
    pub setting: &'static str,
    template: Template,
    escape: Escape,
    queue: Arc<str>,
}

impl SettingTemplate {
    pub fn new(setting: Key, template: Template, escape: Escape, settings: &Settings) -> Self {
        Self {
            setting: setting.name,
            template,
            escape,
            queue: settings.queue.as_str().into(),
        }
    }

    pub fn render(&self, event: &Event) -> Result<String, Failure> {
        let mut text = String::new();
        self.render_into(event, &mut text)?;
        Ok(text)
    }

    /// Replaces what `out` holds.
    pub fn render_into(&self, event: &Event, out: &mut String) -> Result<(), Failure> {
        self.template
            .render_into(Record::of(&self.queue, event), self.escape, out)
            .map_err(|why| Failure::of_event(self.setting, &why))
    }
}

/// Which events may share a request.
#[derive(Clone, Default)]
pub struct Grouping {
    /// Each must give the same text for all of them.
    pub templates: Vec<SettingTemplate>,
    /// Whether a request has an idempotency key that derives from its members.
    pub has_batch_key: bool,
}

impl Grouping {
    pub fn by(templates: Vec<SettingTemplate>) -> Self {
        Self {
            templates,
            has_batch_key: false,
        }
    }
}
