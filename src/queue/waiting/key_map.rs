//! A map from order keys that stays in memory while it is small, and otherwise lies in a scratch file.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::event::Id;
use crate::sys::scratch::Scratch;

/// A hash of a key's value. Two values with one hash are merely kept in order together.
pub type OrderKey = NonZeroU64;
pub type Value = [u64; 2];

/// A key and its value. An empty slot is zeros.
const SLOT_BYTES: usize = 24;
/// How many slots are read at once, in a search and in a walk through them all.
const SEARCH_SLOTS: u64 = 16;
const WALK_SLOTS: u64 = 4096;

/// A stable hash, for what is stored.
pub fn hash(bytes: &[u8]) -> OrderKey {
    let id = u128::from_le_bytes(Id::derived_from(bytes).0);
    OrderKey::new((id ^ (id >> 64)) as u64).unwrap_or(OrderKey::MIN)
}

pub struct KeyMap {
    /// Where the scratch file is made.
    folder: PathBuf,
    most_in_memory: usize,
    memory: HashMap<OrderKey, Value>,
    /// If there is one, it has every entry.
    table: Option<HashFile>,
    /// At this many entries, a larger file is made.
    capacity: usize,
}

impl KeyMap {
    pub fn new(folder: PathBuf, most_in_memory: usize) -> Self {
        Self {
            folder,
            most_in_memory,
            memory: HashMap::new(),
            table: None,
            capacity: most_in_memory,
        }
    }

    /// Empties it, and returns what it held.
    pub fn take(&mut self) -> Self {
        let empty = Self::new(self.folder.clone(), self.most_in_memory);
        std::mem::replace(self, empty)
    }

    pub fn len(&self) -> usize {
        self.table.as_ref().map_or(self.memory.len(), |it| it.len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: OrderKey) -> Result<Option<Value>> {
        match &self.table {
            Some(table) => Ok(table.find(key)?.1),
            None => Ok(self.memory.get(&key).copied()),
        }
    }

    /// Gives the key this value, unless it has a lower one. Returns whether the key is new.
    pub fn keep_lowest(&mut self, key: OrderKey, value: Value) -> Result<bool> {
        if self.len() >= self.capacity {
            self.grow()?;
        }
        let before = self.len();
        match &mut self.table {
            Some(table) => table.keep_lowest(key, value)?,
            None => {
                let kept = self.memory.entry(key).or_insert(value);
                *kept = value.min(*kept);
            }
        }
        Ok(self.len() > before)
    }

    pub fn for_each(&self, mut visit: impl FnMut(OrderKey, Value) -> Result<()>) -> Result<()> {
        match &self.table {
            Some(table) => table.for_each(visit),
            None => self
                .memory
                .iter()
                .try_for_each(|(key, value)| visit(*key, *value)),
        }
    }

    /// Its entries in order, if they are few enough to be in memory.
    pub fn entries(&self) -> Option<Vec<(OrderKey, Value)>> {
        if self.len() > self.most_in_memory {
            return None;
        }
        let mut entries: Vec<_> = self.memory.iter().map(|(k, v)| (*k, *v)).collect();
        entries.sort_unstable();
        Some(entries)
    }

    /// Where the disk is full or may not be written, the entries go to memory. That changes no result.
    fn grow(&mut self) -> Result<()> {
        self.capacity *= 4;
        let slots = (2 * self.capacity as u64).next_power_of_two();
        let file = Scratch::new(&self.folder, slots * SLOT_BYTES as u64);
        let mut larger = Self::new(self.folder.clone(), self.most_in_memory);
        larger.capacity = self.capacity;
        larger.table = file.ok().map(|file| HashFile {
            file,
            slots,
            len: 0,
        });
        self.for_each(|key, value| larger.keep_lowest(key, value).map(drop))?;
        *self = larger;
        Ok(())
    }
}

/// A hash table with linear probing, which is never more than half full.
struct HashFile {
    file: Scratch,
    slots: u64,
    len: usize,
}

impl HashFile {
    /// The number, the key and the value of each of up to `count` slots.
    fn read(&self, first: u64, count: u64) -> Result<impl Iterator<Item = (u64, u64, Value)>> {
        let count = count.min(self.slots - first) as usize;
        let mut bytes = vec![0; count * SLOT_BYTES];
        let read = self.file.read_at(&mut bytes, first * SLOT_BYTES as u64);
        read.map_err(failed)?;
        Ok((0..count).map(move |n| {
            let words = bytes[n * SLOT_BYTES..].as_chunks::<8>().0;
            let word = |n: usize| u64::from_le_bytes(words[n]);
            (first + n as u64, word(0), [word(1), word(2)])
        }))
    }

    /// The slot that has the key, or the empty one where it belongs.
    fn find(&self, key: OrderKey) -> Result<(u64, Option<Value>)> {
        let mut next = key.get() % self.slots;
        loop {
            for (slot, found, value) in self.read(next, SEARCH_SLOTS)? {
                if found == 0 || found == key.get() {
                    return Ok((slot, (found != 0).then_some(value)));
                }
                next = (slot + 1) % self.slots;
            }
        }
    }

    fn keep_lowest(&mut self, key: OrderKey, value: Value) -> Result<()> {
        let (slot, old) = self.find(key)?;
        if old.is_none_or(|old| value < old) {
            let bytes = [key.get(), value[0], value[1]].map(u64::to_le_bytes);
            let offset = slot * SLOT_BYTES as u64;
            self.file
                .write_at(bytes.as_flattened(), offset)
                .map_err(failed)?;
            self.len += usize::from(old.is_none());
        }
        Ok(())
    }

    fn for_each(&self, mut visit: impl FnMut(OrderKey, Value) -> Result<()>) -> Result<()> {
        for first in (0..self.slots).step_by(WALK_SLOTS as usize) {
            for (_, key, value) in self.read(first, WALK_SLOTS)? {
                if let Some(key) = OrderKey::new(key) {
                    visit(key, value)?;
                }
            }
        }
        Ok(())
    }
}

fn failed(cause: std::io::Error) -> Error {
    Error::failed(format!(
        "cannot use the scratch file of order keys: {cause}"
    ))
    .caused_by(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_same_map_in_a_file_and_where_no_file_can_be_made() {
        let folder = tempfile::tempdir().unwrap();
        for (path, has_file) in [("", true), ("missing", false)] {
            let mut map = KeyMap::new(folder.path().join(path), 4);
            let mut model = HashMap::new();
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..3000 {
                let key = hash(&random.u16(..1000).to_le_bytes());
                assert_eq!(map.get(key).unwrap(), model.get(&key).copied());
                let value = [random.u64(..9), random.u64(..9)];
                let is_new = map.keep_lowest(key, value).unwrap();
                assert_eq!(is_new, !model.contains_key(&key));
                let kept = model.entry(key).or_insert(value);
                *kept = value.min(*kept);
            }
            assert_eq!(map.memory.is_empty(), has_file);
            assert_eq!((map.len(), map.entries()), (model.len(), None));
            map.for_each(|key, value| {
                assert_eq!(model.remove(&key), Some(value));
                Ok(())
            })
            .unwrap();
            assert!(model.is_empty());
        }
    }
}
