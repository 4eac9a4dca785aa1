//! A queue's `from`: the settings of each input, and what does not go together in them.

use super::declaration::{Content, Group, Key};
use super::layer::{InputTable, Layer};
use super::setting::{
    AT, DATABASE, DELAY, DELETE, FOLDER, KEY, MOVE_TO, START, TABLE, TAIL, TIMEOUT, TOKEN_ENV,
    TOKEN_FILE,
};
use super::settings::Settings;
use super::values::Start;
use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    Tail,
    Folder,
    Database,
}

impl InputKind {
    const ALL: [Self; 3] = [Self::Tail, Self::Folder, Self::Database];

    /// The setting that makes an input of this kind, and says what it reads.
    pub fn key(self) -> Key {
        match self {
            Self::Tail => &TAIL,
            Self::Folder => &FOLDER,
            Self::Database => &DATABASE,
        }
    }

    fn of(layer: &Layer) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| layer.has(kind.key()))
    }

    fn reads(self, key: Key) -> bool {
        match key.group {
            Group::Input => *key != *DELETE || self != Self::Tail,
            Group::Intake => is_intake_option(key),
            Group::Reading => self != Self::Database,
            Group::Tail => self == Self::Tail,
            Group::Folder => self == Self::Folder,
            Group::Table | Group::Token | Group::Tls => self == Self::Database,
            _ => *key == *TIMEOUT && self == Self::Database,
        }
    }
}

/// Whether it is one of the queue's expressions over new events, of which `enqueue` and an input may give their own.
fn is_intake_option(key: Key) -> bool {
    key.group == Group::Intake && matches!(key.content, Content::Expression(_))
}

impl Settings {
    pub fn has_inputs(&self) -> bool {
        !self.input_tables.is_empty()
    }

    /// The settings of each entry of `from`. They have nothing of the queue's but its name, and so none of its logins.
    pub fn inputs(&self) -> Vec<Self> {
        let tables = self.input_tables.iter();
        let tables = tables.filter(|table| InputKind::of(&table.layer).is_some());
        tables.map(|table| self.input(table)).collect()
    }

    fn input(&self, table: &InputTable) -> Self {
        let layers = vec![table.layer.clone()];
        Self::new(self.queue.clone(), layers, self.origin.clone())
    }

    /// For the settings that [`Self::inputs`] gives.
    pub fn input_kind(&self) -> InputKind {
        InputKind::of(self).expect("these are the settings of an input")
    }

    /// What an input is called in reports. A database's URL may hold a password, so it goes by its table.
    pub fn input_name(&self) -> String {
        let name = self.text(&FOLDER).or(self.text(&TABLE));
        name.map_or_else(|| self.list(&TAIL).join(" "), str::to_owned)
    }

    /// Tells an input from the others of its queue, wherever it is in their list.
    pub fn input_id(&self) -> Vec<u8> {
        let database = self.text(&DATABASE).unwrap_or_default();
        let address = database.rsplit('@').next().unwrap_or_default();
        let words = [self.input_kind().key().name, &self.input_name(), address];
        crc32fast::hash(words.join("\0").as_bytes())
            .to_be_bytes()
            .into()
    }

    /// Whether `forward` only collects for the queue, and has nothing to say of its settings.
    pub fn only_collects(&self) -> bool {
        self.has_inputs() && !self.has_destination() && self.check().is_ok()
    }

    /// Those of an input's settings that take the place of its queue's.
    pub fn intake_options(&self) -> Layer {
        let mut layer = Layer::default();
        for key in self.keys().filter(|key| is_intake_option(key)) {
            layer.insert(self.given(key).expect("it is one of the keys").clone());
        }
        layer
    }

    pub(super) fn add_input_faults(&self, faults: &mut Vec<Error>) {
        let mut earlier: Vec<Self> = Vec::new();
        for table in self.input_tables.iter() {
            let Some(kind) = InputKind::of(&table.layer) else {
                let problem = "from: an input needs one of tail, folder and database";
                faults.push(self.origin.fault(table.line, problem));
                continue;
            };
            let input = self.input(table);
            let idle = input.keys().filter(|key| !kind.reads(key));
            let problem = format!("an input with {} does not take it", kind.key().name);
            let idle: Vec<Error> = idle.map(|key| input.bad(key, &problem)).collect();
            if !idle.is_empty() {
                faults.extend(idle);
                continue;
            }
            faults.extend(input.faults());
            faults.extend(input.fault_of_input(kind));
            if earlier.iter().any(|it| it.shares_position_with(&input)) {
                let problem = "an earlier input of this queue reads the same";
                let hint = "read it once, and use copy_to to send it to several outputs";
                faults.push(input.bad(kind.key(), problem).hint(hint));
            }
            earlier.push(input);
        }
    }

    fn fault_of_input(&self, kind: InputKind) -> Option<Error> {
        let deletes = self.is_on(&DELETE);
        Some(match kind {
            _ if self.has(&DELAY) && self.has(&AT) => self.bad(&AT, "it does not go with delay"),
            InputKind::Tail if self.list(&TAIL).is_empty() => self.bad(&TAIL, "it names no file"),
            InputKind::Folder if !deletes && !self.has(&MOVE_TO) => {
                self.lacks(&FOLDER, "it needs move_to, or delete = true")
            }
            InputKind::Folder if deletes && self.has(&MOVE_TO) => {
                self.bad(&MOVE_TO, "it does not go with delete = true")
            }
            InputKind::Database if !self.has(&TABLE) || !self.has(&KEY) => {
                self.lacks(&DATABASE, "it needs table and key")
            }
            InputKind::Database if self.has(&TOKEN_FILE) && self.has(&TOKEN_ENV) => {
                self.bad(&TOKEN_ENV, "it does not go with token_file")
            }
            InputKind::Database if deletes && self.value(&START) == Start::End => self.bad(
                &START,
                "an outbox has no position, so all its rows are taken",
            ),
            _ => return None,
        })
    }

    fn shares_position_with(&self, other: &Self) -> bool {
        let mut globs = self.list(&TAIL).iter();
        let same = |key| self.text(key).is_some() && self.text(key) == other.text(key);
        globs.any(|glob| other.list(&TAIL).contains(glob))
            || same(&FOLDER)
            || (same(&DATABASE) && same(&TABLE))
    }
}
