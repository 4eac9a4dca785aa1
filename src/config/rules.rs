//! The settings whose values are tables of their own: an entry of `rules`, and one of `copy_to`.

use toml::Spanned;
use toml::de::DeString;

use super::reading::{Mistake, SettingValue, Toml, table};
use super::values::{Code, Delays, Pattern, QueueName, Then};
use crate::event::Labels;

#[derive(Clone, Debug)]
pub struct Rule {
    pub labels: Labels,
    pub codes: Vec<Code>,
    pub message: Option<Pattern>,
    pub then: Then,
    /// These two go only with `Then::Retry`, in place of the queue's.
    pub max_tries: Option<u32>,
    pub retry_delay: Option<Delays>,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub queue: QueueName,
    /// A jq condition. Without one, every event fits.
    pub filter: Option<String>,
}

/// The entries of a table that may have only the `known` keys.
struct Entries<'a, 'i>(&'a Toml<'i>);

impl<'a, 'i> Entries<'a, 'i> {
    fn of(value: &'a Toml<'i>, known: &[&str], example: &str) -> Result<Self, Mistake> {
        let is_unknown = |key: &&Spanned<DeString<'_>>| !known.contains(&key.get_ref().as_ref());
        match table(value, example)?.keys().find(is_unknown) {
            Some(key) => {
                let (name, known) = (key.get_ref(), known.join(", "));
                let problem = format!("unknown key {name}; the keys are {known}");
                Err(Mistake::at(key, problem))
            }
            None => Ok(Self(value)),
        }
    }

    fn get<T: SettingValue>(&self, key: &str) -> Result<Option<T>, Mistake> {
        let read = self.0.get_ref().get(key).map(T::from_toml).transpose();
        read.map_err(|mistake| Mistake {
            problem: format!("{key}: {}", mistake.problem),
            ..mistake
        })
    }

    fn require<T: SettingValue>(&self, key: &str) -> Result<T, Mistake> {
        let value = self.get(key)?;
        value.ok_or_else(|| Mistake::at(self.0, format!("it has no {key}")))
    }
}

impl SettingValue for Rule {
    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        let known = [
            "codes",
            "message",
            "labels",
            "then",
            "max_tries",
            "retry_delay",
        ];
        let example = "{ codes = [\"http:409\"], then = \"delivered\" }";
        let entries = Entries::of(value, &known, example)?;
        Ok(Self {
            labels: entries.get("labels")?.unwrap_or_default(),
            codes: entries.get("codes")?.unwrap_or_default(),
            message: entries.get("message")?,
            then: entries.require("then")?,
            max_tries: entries.get("max_tries")?,
            retry_delay: entries.get("retry_delay")?,
        })
    }
}

impl SettingValue for Target {
    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        if value.get_ref().is_str() {
            return Ok(Self {
                queue: QueueName::from_toml(value)?,
                filter: None,
            });
        }
        let example = "{ queue = \"review\", where = \".payload.total > 100\" }";
        let entries = Entries::of(value, &["queue", "where"], example)?;
        Ok(Self {
            queue: entries.require("queue")?,
            filter: entries.get("where")?,
        })
    }
}
