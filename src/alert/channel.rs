//! The ways in which an alert is sent. Each is checked by itself, so a fault in one stops no other.

use std::process::Stdio;

use super::Alert;
#[cfg(feature = "mail")]
use super::mail;
use crate::config::{Group, Secrets, Settings, setting};
use crate::error::{Error, Result};
use crate::sys::process::{self, Ending};

/// Its number is its index in `Incident::sent_at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Command,
    Mail,
}

impl Channel {
    /// The setting that turns it on.
    pub fn key(self) -> &'static str {
        match self {
            Self::Command => "alert_command",
            Self::Mail => "alert_email",
        }
    }

    fn is_on(self, settings: &Settings) -> bool {
        match self {
            Self::Command => !script(settings).is_empty(),
            Self::Mail => !settings.list(&setting::ALERT_EMAIL).is_empty(),
        }
    }
}

/// The channels that the settings turn on.
pub fn channels(settings: &Settings) -> impl Iterator<Item = Channel> {
    [Channel::Command, Channel::Mail]
        .into_iter()
        .filter(|channel| channel.is_on(settings))
}

/// Refuses alert settings that could never work, or may not be obeyed.
pub fn check_settings(settings: &Settings) -> Result<()> {
    require_trust(settings)?;
    if Channel::Mail.is_on(settings) {
        mail::check_settings(settings)?;
    }
    Ok(())
}

fn require_trust(settings: &Settings) -> Result<()> {
    settings.require_trust(|group| group == Group::Alerts)
}

impl Alert {
    /// Fails unless everybody on the channel was told.
    pub fn send(&self, channel: Channel, settings: &Settings) -> std::result::Result<(), String> {
        match self.send_to_any(channel, settings) {
            Ok(refusals) if refusals.is_empty() => Ok(()),
            Ok(refusals) => Err(refusals.join("; ")),
            Err(error) => Err(error.message),
        }
    }

    /// Fails if nobody was told. Otherwise returns why each of the others was not.
    pub(super) fn send_to_any(&self, channel: Channel, settings: &Settings) -> Result<Vec<String>> {
        require_trust(settings)?;
        match channel {
            Channel::Command => run_command(self, settings).map(|()| Vec::new()),
            Channel::Mail => mail::send(self, settings),
        }
    }
}

fn script(settings: &Settings) -> &str {
    settings.text(&setting::ALERT_COMMAND).unwrap_or_default()
}

fn run_command(alert: &Alert, settings: &Settings) -> Result<()> {
    let mut line =
        serde_json::to_vec(alert).map_err(|why| Error::failed(why.to_string()).caused_by(why))?;
    line.push(b'\n');
    let mut command = process::command(script(settings));
    // Our stdout may be carrying events or ids.
    command.stdout(Stdio::null());
    let finished = process::run(command, &line, settings.timeout()).map_err(|cause| {
        Error::failed(format!("it could not be started: {cause}")).caused_by(cause)
    })?;
    let ending = match finished.ending {
        Ending::Exited(0) => return Ok(()),
        Ending::Exited(code) => format!("exit status: {code}"),
        Ending::Signalled(signal) => format!("signal: {signal}"),
        Ending::TimedOut => return Err(Error::failed("it took too long")),
    };
    let mut secrets = Secrets::default();
    secrets.add_command(script(settings));
    let message = format!("{ending} {}", secrets.hide(finished.stderr.trim()));
    Err(Error::failed(message.trim_end()))
}

#[cfg(not(feature = "mail"))]
mod mail {
    use super::{Alert, Error, Result, Settings, setting};

    pub fn check_settings(settings: &Settings) -> Result<()> {
        Err(missing_feature(settings))
    }

    pub fn send(_: &Alert, settings: &Settings) -> Result<Vec<String>> {
        Err(missing_feature(settings))
    }

    fn missing_feature(settings: &Settings) -> Error {
        settings
            .bad(
                &setting::ALERT_EMAIL,
                "this spool was built without the feature `mail`",
            )
            .hint("build it with `--features mail`, or use alert_command")
    }
}
