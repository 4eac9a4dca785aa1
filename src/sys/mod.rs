//! Every call that is not portable.

pub mod disk;
pub mod files;
pub mod host;
pub mod limits;
mod lock;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub mod login;
pub mod net;
#[cfg(feature = "odbc")]
pub mod odbc;
pub mod pipes;
pub mod process;
pub mod signals;
#[cfg(feature = "serve")]
pub mod sockets;
pub mod stamp;
pub mod terminal;
pub mod usage;
pub mod user_files;
pub mod watch;
