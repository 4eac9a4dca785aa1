//! Telling a person, once for each incident.
//!
//! The commit that records a failure also opens its incident, so no crash loses an alert. Whichever process next
//! holds `alert.lock` sends it and notes that it did.

mod mail;

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::Serialize;

use self::mail::Mailer;
use crate::config::Settings;
use crate::error::Result;
use crate::event::{AlertKind, Fault, Id, Reason, Time, escape};
use crate::queue::{Incident, Note, State};
use crate::queue::{Queue, Spool};
use crate::sys::process::{self, Finished};

/// Under `--follow`, how long an alert that could not be sent waits for its next try.
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Command,
    Mail,
}

impl Channel {
    pub fn key(self) -> &'static str {
        ["alert_command", "alert_email"][self as usize]
    }
}

pub fn channels(settings: &Settings) -> impl Iterator<Item = Channel> + use<> {
    let by_command = settings
        .alert_command
        .as_ref()
        .is_some_and(|command| !command.is_empty());
    let by_mail = settings
        .alert_email
        .as_ref()
        .is_some_and(|addresses| !addresses.is_empty());
    [
        by_command.then_some(Channel::Command),
        by_mail.then_some(Channel::Mail),
    ]
    .into_iter()
    .flatten()
}

fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// Refuses alert settings that could never work, or may not be obeyed.
pub fn check_settings(settings: &Settings) -> Result<()> {
    settings.require_trust(|key| key.starts_with("alert_") || key.starts_with("smtp_"))?;
    Mailer::new(settings, &host_name()).map(drop)
}

#[derive(Serialize)]
pub struct Alert {
    kind: &'static str,
    queue: String,
    id: Option<Id>,
    error: Note,
    /// The commands to run, in the order to consider them.
    resolve: Vec<String>,
    host: String,
    dir: String,
}

impl Alert {
    fn new(
        kind: Option<AlertKind>,
        note: Note,
        spool: &Spool,
        queue: &str,
        is_paused: bool,
    ) -> Self {
        let dir = std::path::absolute(&spool.dir)
            .unwrap_or_else(|_| spool.dir.clone())
            .display()
            .to_string();
        let letters = format!("--reason {}", note.fault.reason);
        let steps: Vec<String> = match kind {
            None => vec!["status".to_owned()],
            Some(AlertKind::Damage) => vec!["verify".to_owned(), "repair".to_owned()],
            Some(AlertKind::Outage) if is_paused => {
                vec!["status".to_owned(), format!("dlq replay {letters}")]
            }
            Some(AlertKind::Outage) => vec!["status".to_owned(), "forward".to_owned()],
            Some(_) => ["inspect", "replay", "purge"]
                .map(|verb| format!("dlq {verb} {letters}"))
                .into(),
        };
        let place = format!(
            "spool --dir {} -q {queue}",
            shlex::try_quote(&dir).unwrap_or_default()
        );
        let steps = steps
            .into_iter()
            .chain(is_paused.then(|| "resume".to_owned()));
        let resolve: Vec<String> = steps.map(|step| format!("{place} {step}")).collect();
        let kind = kind.map_or("test", AlertKind::name);
        Self {
            kind,
            queue: queue.to_owned(),
            id: note.id,
            error: note,
            resolve,
            host: host_name(),
            dir,
        }
    }

    pub fn trial(spool: &Spool, settings: &Settings) -> Self {
        let fault = Fault::new(
            Reason::Held,
            "this is a trial from `spool alert test`; nothing is wrong",
        );
        Self::new(
            None,
            Note::new(None, &fault, &[]),
            spool,
            settings.queue.as_str(),
            false,
        )
    }

    fn mail_body(&self) -> String {
        let Note { fault, causes, .. } = &self.error;
        let facts = [
            ("Alert", Some(self.kind.to_owned())),
            ("Queue", Some(self.queue.clone())),
            ("Spool", Some(format!("{} on {}", self.dir, self.host))),
            ("Time", Some(fault.at.to_string())),
            ("Event", self.id.map(|id| id.to_string())),
            ("Output", fault.output.clone()),
            ("Code", fault.code.clone()),
        ];
        let mut lines: Vec<String> = facts
            .iter()
            .filter_map(|(name, fact)| Some(format!("{name:7} {}", fact.as_ref()?)))
            .collect();
        lines.push(String::new());
        lines.extend(
            causes
                .iter()
                .enumerate()
                .map(|(n, cause)| format!("{}{cause}", if n == 0 { "" } else { "  because: " })),
        );
        lines.extend([String::new(), "To look into it and resolve it:".to_owned()]);
        lines.extend(self.resolve.iter().map(|command| format!("  {command}")));
        lines.iter().map(|line| escape(line) + "\n").collect()
    }

    pub fn send(&self, channel: Channel, settings: &Settings) -> std::result::Result<(), String> {
        if channel == Channel::Mail {
            let subject = escape(&format!(
                "[spool] {} in {} on {}",
                self.kind, self.queue, self.host
            ));
            let mailer = Mailer::new(settings, &self.host).map_err(|error| error.message)?;
            return mailer.map_or(Ok(()), |mailer| mailer.send(&subject, &self.mail_body()));
        }
        let line = serde_json::to_string(self).map_err(|why| why.to_string())? + "\n";
        let mut command = process::command(settings.alert_command.as_deref().unwrap_or_default());
        // Our stdout may be carrying events or ids.
        command.stdout(std::process::Stdio::null());
        match process::run(&mut command, line.as_bytes(), settings.timeout())
            .map_err(|why| why.to_string())?
        {
            Finished {
                status: Some(status),
                ..
            } if status.success() => Ok(()),
            Finished {
                status: Some(status),
                stderr,
            } => Err(format!("{status} {}", stderr.trim()).trim().to_owned()),
            Finished { status: None, .. } => Err("it took too long".to_owned()),
        }
    }
}

/// The alerts that `state` owes.
fn due<'a>(
    state: &'a State,
    settings: &'a Settings,
) -> impl Iterator<Item = (AlertKind, Channel, &'a Incident)> {
    let open = AlertKind::ALL
        .into_iter()
        .filter_map(|kind| Some((kind, state.incidents[kind as usize].as_ref()?)));
    open.flat_map(|(kind, incident)| {
        channels(settings).map(move |channel| (kind, channel, incident))
    })
    .filter(|(_, channel, incident)| {
        let is_stale = |sent: Time| {
            settings
                .alert_repeat
                .is_some_and(|repeat| Time::now().since(sent) >= repeat.0)
        };
        incident.sent_at[*channel as usize].is_none_or(is_stale)
    })
}

/// Sends what `queue` owes. What cannot be sent stays owed.
fn send_due(queue: &Queue) {
    let settings = &queue.settings;
    let send = || -> Result<()> {
        check_settings(settings)?;
        let Some(_role) = queue.try_lock_alerts()? else {
            return Ok(());
        };
        let state = queue.snapshot()?;
        for (kind, channel, incident) in due(&state, settings) {
            let alert = Alert::new(
                Some(kind),
                incident.note.clone(),
                &queue.spool,
                queue.name().as_str(),
                state.paused,
            );
            if let Err(why) = alert.send(channel, settings) {
                queue.warn(&format!(
                    "{} failed for the {kind} alert, which will be tried again: {why}",
                    channel.key()
                ));
                continue;
            }
            queue.record_alert_sent(kind, &incident.note, channel as usize)?;
        }
        Ok(())
    };
    if let Err(error) = send() {
        queue.warn(&format!("an alert was not sent: {error}"));
    }
}

/// Sends a queue's alerts on another thread, so that a slow mail server never holds up events.
pub struct Alerter {
    queue: Queue,
    thread: Option<JoinHandle<()>>,
    /// What was owed at the last try, and when that was.
    tried: Vec<(Channel, Incident)>,
    tried_at: Instant,
}

impl Alerter {
    pub fn new(queue: &Queue) -> Self {
        Self {
            queue: queue.clone(),
            thread: None,
            tried: Vec::new(),
            tried_at: Instant::now(),
        }
    }

    pub fn nudge(&mut self, state: &State) {
        if self
            .thread
            .as_ref()
            .is_some_and(|thread| !thread.is_finished())
        {
            return;
        }
        let owed: Vec<(Channel, Incident)> = due(state, &self.queue.settings)
            .map(|(_, channel, incident)| (channel, incident.clone()))
            .collect();
        let was_tried = |(channel, incident): &(Channel, Incident)| {
            let sent = |incident: &Incident| incident.sent_at[*channel as usize];
            self.tried.iter().any(|(by, old)| {
                by == channel && old.note == incident.note && sent(old) == sent(incident)
            })
        };
        if owed.is_empty() || (owed.iter().all(was_tried) && self.tried_at.elapsed() < RETRY_AFTER)
        {
            return;
        }
        self.tried = owed;
        self.tried_at = Instant::now();
        let queue = self.queue.clone();
        self.thread = Some(std::thread::spawn(move || send_due(&queue)));
    }

    /// Reads the state, and starts on what it owes.
    pub fn look(&mut self) {
        if channels(&self.queue.settings).next().is_some()
            && let Ok(state) = self.queue.snapshot()
        {
            self.nudge(&state);
        }
    }

    /// Waits for the alert that is on its way, and sends any that has come up since.
    pub fn finish(&mut self) {
        self.thread.take().map(JoinHandle::join);
        self.look();
        self.thread.take().map(JoinHandle::join);
    }
}
