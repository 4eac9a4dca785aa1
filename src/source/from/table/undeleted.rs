//! The bookmark of an outbox.

use bincode::{Decode, Encode};

use super::position::Position;
use super::row::Key;

#[derive(Default, Encode, Decode)]
pub struct Undeleted {
    /// Counts the pages. Without it, a process could not tell that another had taken a whole page since it looked.
    pub page: u64,
    /// The key and digest of each row that is stored, and may not be deleted yet.
    pub rows: Vec<(Key, u64)>,
    /// How far the table was read before it became an outbox, while any of those rows may be left.
    pub before: Option<Position>,
}
