//! Reading `to`: which kind of output it names, and which settings that kind would not read.

use super::KINDS;
use super::kind::Kind;
use crate::config::{Key, Secrets, Settings, setting};
use crate::error::{Error, Result};

pub struct Destination {
    pub kind: &'static Kind,
    pub(super) scheme: &'static str,
    /// With its variables filled in.
    pub(super) to: String,
    /// The values of those variables.
    pub(super) secrets: Secrets,
}

impl Destination {
    pub fn of(settings: &Settings) -> Result<Self> {
        let written = settings.text(&setting::TO).unwrap_or_default();
        let mut secrets = Secrets::default();
        let to = match kind_of(written) {
            Some((kind, _)) if kind.is_verbatim => written.to_owned(),
            _ => settings.expand(&setting::TO, written, &mut secrets)?,
        };
        let Some((kind, scheme)) = kind_of(&to) else {
            let error = settings.bad(&setting::TO, "this is not a kind of output");
            return Err(error.hint(format!("use {}", forms_of_to())));
        };
        if kind.has_address && split(&to).1.is_empty() {
            return Err(settings.bad(&setting::TO, "nothing follows the colon"));
        }
        Ok(Self {
            kind,
            scheme,
            to,
            secrets,
        })
    }

    pub(super) fn address(&self) -> &str {
        split(&self.to).1
    }

    /// The settings that are given, and that only other kinds of output read.
    pub fn unread_settings(&self, settings: &Settings) -> Vec<Key> {
        let is_listed_by = |kind: &Kind, key: Key| kind.reads.contains(&key.group);
        let is_unread = |key: &Key| {
            !is_listed_by(self.kind, key) && KINDS.iter().any(|kind| is_listed_by(kind, key))
        };
        settings.keys().filter(is_unread).collect()
    }

    /// A fault for each of those, unless it is from a lower level than `to`, where it may be meant for another queue.
    pub fn faults_of_unread_settings(&self, settings: &Settings) -> Vec<Error> {
        let problem = format!("it has no effect on a {} output", self.scheme);
        let unread = self.unread_settings(settings).into_iter();
        let refused = unread.filter(|key| !settings.is_below_output(key));
        refused.map(|key| settings.bad(key, &problem)).collect()
    }
}

/// The scheme, and what follows its colon.
fn split(to: &str) -> (&str, &str) {
    to.split_once(':').unwrap_or((to, ""))
}

fn kind_of(to: &str) -> Option<(&'static Kind, &'static str)> {
    let (written, address) = split(to);
    KINDS.iter().find_map(|kind| {
        let scheme = kind.schemes.iter().find(|scheme| **scheme == written)?;
        (kind.has_address || address.is_empty()).then_some((*kind, *scheme))
    })
}

/// Every way to write `to`, as a list in words.
pub fn forms_of_to() -> String {
    let forms: Vec<&str> = KINDS.iter().flat_map(|kind| kind.forms).copied().collect();
    let (last, others) = forms.split_last().expect("there are kinds of output");
    format!("{} or {last}", others.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scheme_and_every_form_leads_to_its_own_kind() {
        for kind in KINDS {
            assert!(!kind.name.is_empty() && !kind.forms.is_empty());
            assert!(
                kind.open.is_some() || kind.feature.is_some(),
                "{}",
                kind.name
            );
            for to in kind.schemes.iter().chain(kind.forms) {
                let (found, _) = kind_of(to).expect(to);
                assert!(std::ptr::eq(found, *kind), "{to}");
            }
        }
        assert!(kind_of("-:out").is_none());
    }
}
