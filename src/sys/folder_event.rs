//! What a watched folder tells of, on any system.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WatchId(pub(super) i32);

#[derive(Debug)]
pub enum FolderEvent {
    /// An entry of this name was written, created, removed or renamed.
    Changed(WatchId, String),
    /// The folder has been deleted, and its watch with it.
    Gone(WatchId),
    /// The kernel dropped some events, so anything may have changed.
    Overflow,
}
