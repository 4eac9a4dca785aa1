//! `token_command`: a command that prints the token.

use std::time::Duration;

use super::issued::{Issued, is_token, outage};
use crate::config::{Key, Secrets, Settings, setting};
use crate::error::Result;
use crate::output::Failure;
use crate::sys::process::{self, Ending};

pub struct TokenCommand {
    script: String,
    timeout: Duration,
}

impl TokenCommand {
    pub fn of(settings: &Settings, secrets: &mut Secrets) -> Result<Option<Self>> {
        let Some(script) = settings.get(&setting::TOKEN_COMMAND) else {
            return Ok(None);
        };
        if script.trim().is_empty() {
            return Err(settings.bad(&setting::TOKEN_COMMAND, "it is empty"));
        }
        let others: [Key; 3] = [
            &setting::OAUTH2_TOKEN_URL,
            &setting::TOKEN_FILE,
            &setting::TOKEN_ENV,
        ];
        if let Some(other) = others.into_iter().find(|key| settings.has(key)) {
            return Err(settings.bad(
                &setting::TOKEN_COMMAND,
                format!("it does not go with {}", other.name),
            ));
        }
        secrets.add_command(script);
        Ok(Some(Self {
            script: script.clone(),
            timeout: settings.timeout(),
        }))
    }

    /// All that decides which token is given.
    pub fn identity(&self) -> Vec<String> {
        vec![self.script.clone()]
    }

    pub fn run(&self, secrets: &Secrets) -> Result<Issued, Failure> {
        let failure = |what: &str| outage("command", format!("token_command {what}"));
        let (finished, printed) = process::capture(process::command(&self.script), self.timeout)
            .map_err(|cause| failure("could not be run").because([cause.to_string()]))?;
        let printed = String::from_utf8_lossy(&printed);
        let token = printed.trim_start_matches('\u{feff}').trim();
        let what = match finished.ending {
            Ending::Exited(0) if is_token(token) => {
                return Ok(Issued {
                    token: token.to_owned(),
                    lifetime: None,
                });
            }
            Ending::Exited(0) => "must print the token alone, on one line".to_owned(),
            Ending::Exited(code) => format!("exited with {code}"),
            Ending::Signalled(signal) => format!("was ended by signal {signal}"),
            Ending::TimedOut => {
                let waited = humantime::format_duration(self.timeout);
                format!("was stopped after {waited}")
            }
        };
        // Under `set -x`, stderr repeats what was printed.
        let mut printed = secrets.clone();
        for line in token.lines().take(100) {
            printed.add(line.trim());
        }
        Err(failure(&what).because([printed.hide(&finished.stderr)]))
    }
}
