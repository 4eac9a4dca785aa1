//! Events' ids.

use std::fmt;
use std::str::FromStr;

use bincode::{Decode, Encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

use super::time::Time;

const SHORT_ID_PREFIX: &str = "00000000-0000-0000-0000-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Id(pub [u8; 16]);

impl Id {
    pub fn new() -> Self {
        Self::at(Time::now())
    }

    /// A new version 7 UUID. It begins with the time, so that a database's index of them grows at one end.
    pub fn at(time: Time) -> Self {
        // Bytes 6 and 8 are the only ones of a version 4 that are not wholly random.
        let [a, b, c, d, e, f, _, _, _, _, g, h, i, j, ..] = Uuid::new_v4().into_bytes();
        let random = [a, b, c, d, e, f, g, h, i, j];
        let uuid = uuid::Builder::from_unix_timestamp_millis(time.0, &random).into_uuid();
        Self(uuid.into_bytes())
    }

    /// Its last twelve digits, which are random. Tables show this form, and every command takes it.
    pub fn short(mut self) -> Self {
        self.0[..10].fill(0);
        self
    }

    /// The id that these bytes always give.
    pub fn derived_from(bytes: &[u8]) -> Self {
        Self(Uuid::new_v5(&Uuid::NAMESPACE_OID, bytes).into_bytes())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut buffer = Uuid::encode_buffer();
        let text = Uuid::from_bytes(self.0)
            .hyphenated()
            .encode_lower(&mut buffer);
        if *self == self.short() {
            f.write_str(&text[SHORT_ID_PREFIX.len()..])
        } else {
            f.write_str(text)
        }
    }
}

impl FromStr for Id {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Uuid::parse_str(text)
            .or_else(|_| Uuid::parse_str(&format!("{SHORT_ID_PREFIX}{text}")))
            .map(|uuid| Self(uuid.into_bytes()))
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Takes only a whole id.
impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.parse::<Self>() {
            Ok(id) if id != id.short() => Ok(id),
            _ => Err(de::Error::custom("an id is not a whole UUID")),
        }
    }
}
