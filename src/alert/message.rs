//! What an alert says.

use serde::Serialize;

use crate::config::{FILE_NAME, Settings};
use crate::event::{AlertKind, Fault, Id, Reason};
use crate::queue::{Note, Queue, Spool, State};
use crate::sys::process;

/// `alert_command` is given this as JSON.
#[derive(Serialize)]
pub struct Alert {
    pub(super) kind: &'static str,
    /// In an alert of the kind `resolved`, the kind of the incident that has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) incident: Option<AlertKind>,
    pub(super) queue: String,
    pub(super) id: Option<Id>,
    pub(super) error: Note,
    /// The commands to run, in the order to consider them.
    pub(super) resolve: Vec<String>,
    pub(super) host: String,
    pub(super) dir: String,
}

impl Alert {
    pub(super) fn about(kind: AlertKind, note: &Note, queue: &Queue, state: &State) -> Self {
        let letters = |verb: &str| format!("dlq {verb} --reason {}", note.fault.reason);
        let mut steps = match kind {
            AlertKind::Damage => vec!["verify".to_owned(), "repair".to_owned()],
            AlertKind::Outage if state.paused => vec!["status".to_owned(), letters("replay")],
            // Whether `forward` can be run depends on what else is running by then, which `status` finds out.
            AlertKind::Outage | AlertKind::Dropped => vec!["status".to_owned()],
            AlertKind::Failover | AlertKind::Input => {
                vec!["status".to_owned(), "check --connect".to_owned()]
            }
            AlertKind::Reload => vec!["check".to_owned()],
            // These cannot be replayed as they are. The summary says how to mend them.
            _ if note.fault.reason == Reason::Invalid => {
                vec![
                    letters("inspect"),
                    "dlq summary".to_owned(),
                    letters("purge"),
                ]
            }
            _ => vec![letters("inspect"), letters("replay"), letters("purge")],
        };
        if state.paused {
            steps.push("resume".to_owned());
        }
        Self::new(kind.name(), note, &queue.spool, &queue.settings, &steps)
    }

    pub(super) fn resolved(kind: AlertKind, queue: &Queue) -> Self {
        let message = format!("the {kind} incident has ended");
        let note = Note::new(None, &Fault::new(Reason::Held, &message), &[]);
        Self {
            incident: Some(kind),
            ..Self::new("resolved", &note, &queue.spool, &queue.settings, &[])
        }
    }

    pub fn trial(spool: &Spool, settings: &Settings) -> Self {
        let message = "this is a trial from `spool alert test`; nothing is wrong";
        let note = Note::new(None, &Fault::new(Reason::Held, message), &[]);
        Self::new("test", &note, spool, settings, &["status".to_owned()])
    }

    /// Each of `steps` is a subcommand with its arguments.
    fn new(
        kind: &'static str,
        note: &Note,
        spool: &Spool,
        settings: &Settings,
        steps: &[String],
    ) -> Self {
        let dir = std::path::absolute(&spool.dir).unwrap_or_else(|_| spool.dir.clone());
        let dir = dir.display().to_string();
        let mut program = format!("spool --dir {}", shlex::try_quote(&dir).unwrap_or_default());
        let config = spool.config.path();
        if config != spool.dir.join(FILE_NAME) {
            let config = std::path::absolute(config).unwrap_or_else(|_| config.to_owned());
            let config = config.to_string_lossy();
            program += &format!(
                " --config {}",
                shlex::try_quote(&config).unwrap_or_default()
            );
        }
        let queue = settings.queue.to_string();
        let resolve = steps
            .iter()
            .map(|step| format!("{program} -q {queue} {step}"))
            .collect();
        Self {
            kind,
            incident: None,
            queue,
            id: note.id,
            error: note.clone(),
            resolve,
            host: process::host_name(),
            dir,
        }
    }
}
