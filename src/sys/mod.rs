//! Every call that is not portable.

pub mod disk;
pub mod files;
pub mod host;
pub mod process;
pub mod terminal;
pub mod user_files;
