//! One layer of settings: `[defaults]`, a queue's table, or the options of a command.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::declaration::{AnyValue, Key, Setting};
use super::reading::SettingValue;

/// Where a setting was given. A later one wins over an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Defaults,
    Queue,
    /// An entry of the queue's `from`.
    Input,
    Flags,
}

#[derive(Clone)]
pub(super) struct Given {
    pub key: Key,
    pub value: AnyValue,
    pub level: Level,
    /// Its line in the file. An option has none.
    pub line: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Layer(BTreeMap<&'static str, Given>);

/// One entry of a queue's `from`.
#[derive(Clone)]
pub(super) struct InputTable {
    pub layer: Arc<Layer>,
    pub line: usize,
}

impl Layer {
    /// Adds an option, if it was given.
    pub fn with_flag<T: SettingValue>(
        mut self,
        key: &'static Setting<T>,
        value: Option<T>,
    ) -> Self {
        if let Some(value) = value {
            self.set_flag(key, Arc::new(value));
        }
        self
    }

    /// `value` is what the setting's `from_flag` gave.
    pub fn set_flag(&mut self, key: Key, value: AnyValue) {
        self.insert(Given {
            key,
            value,
            level: Level::Flags,
            line: None,
        });
    }

    /// The value that was given, and not the default.
    pub fn get<T: SettingValue>(&self, key: &Setting<T>) -> Option<&T> {
        self.0.get(key.name)?.value.downcast_ref()
    }

    /// The value that was given, or else the default that the setting is declared with.
    pub fn value<T: SettingValue>(&self, key: &Setting<T>) -> T {
        let given = self.get(key).cloned();
        given.unwrap_or_else(|| key.default_value())
    }

    pub fn is_on(&self, key: &Setting<bool>) -> bool {
        self.get(key) == Some(&true)
    }

    pub fn text(&self, key: &Setting<String>) -> Option<&str> {
        self.get(key).map(String::as_str)
    }

    pub fn list<T: SettingValue>(&self, key: &Setting<Vec<T>>) -> &[T] {
        self.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn has(&self, key: Key) -> bool {
        self.0.contains_key(key.name)
    }

    pub fn level_of(&self, key: Key) -> Option<Level> {
        self.given(key).map(|given| given.level)
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> + use<'_> {
        self.0.values().map(|given| given.key)
    }

    pub(super) fn given(&self, key: Key) -> Option<&Given> {
        self.0.get(key.name)
    }

    pub(super) fn insert(&mut self, given: Given) {
        self.0.insert(given.key.name, given);
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Given> {
        self.0.remove(key.name)
    }

    /// Puts the settings of `upper` in place of these.
    pub(super) fn cover_with(&mut self, upper: &Self) {
        self.0.extend(upper.0.clone());
    }
}
