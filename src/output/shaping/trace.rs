//! `forward -v`: a line for each request.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{Secrets, setting};
use crate::event::{Event, clip};
use crate::output::{Class, Grouping, Opening, Outcome, SettingTemplate, name_of};

const MAX_QUOTED_BYTES: usize = 200;
/// An output that answers for each event can have as many outcomes as events.
const MAX_OUTCOMES: usize = 5;

/// Takes each line, which has no secrets in it.
pub type Trace = Arc<dyn Fn(&str) + Send + Sync>;

pub struct Tracer {
    trace: Trace,
    queue: String,
    output: String,
    to: Option<SettingTemplate>,
    secrets: Secrets,
}

impl Tracer {
    pub fn new(trace: Trace, opening: &Opening<'_>, grouping: &Grouping) -> Self {
        let mut templates = grouping.templates.iter();
        Self {
            trace,
            queue: opening.settings.queue.to_string(),
            output: opening.name.clone(),
            to: templates
                .find(|template| template.setting == setting::TO.name)
                .cloned(),
            secrets: opening.secrets.clone(),
        }
    }

    pub fn report(&self, stored: &[&Event], runs: &[(usize, Outcome)], took: Duration) {
        let output = match self.to.as_ref().map(|to| to.render(stored[0])) {
            Some(Ok(to)) => self.secrets.hide(&name_of(&to)),
            _ => self.output.clone(),
        };
        let events = match stored {
            [event] => event.meta.id.to_string(),
            _ => format!("{} events", stored.len()),
        };
        let mut outcomes = Vec::new();
        for (count, outcome) in runs.iter().filter(|(count, _)| *count > 0) {
            if outcomes.len() == MAX_OUTCOMES {
                outcomes.push("…".to_owned());
                break;
            }
            let words = self.describe(outcome);
            if *count == stored.len() {
                outcomes.push(words);
            } else {
                outcomes.push(format!("{count} {words}"));
            }
        }
        (self.trace)(&format!(
            "{}: {events} to {output} in {} ms: {}",
            self.queue,
            took.as_millis(),
            outcomes.join("; ")
        ));
    }

    fn describe(&self, outcome: &Outcome) -> String {
        let failure = match outcome {
            Outcome::Delivered => return "delivered".to_owned(),
            Outcome::NotAttempted => return "not attempted".to_owned(),
            Outcome::Failed(failure) => failure,
        };
        let class = match failure.class {
            Class::Unavailable => "unavailable",
            Class::Rejected => "rejected",
            Class::Unexplained => "unexplained",
            Class::InDoubt | Class::BadGateway => "in doubt",
            Class::Accepted => "answered",
        };
        let message = clip(&self.secrets.hide(&failure.message()), MAX_QUOTED_BYTES);
        format!("{class}, {} ({message})", failure.code)
    }
}
