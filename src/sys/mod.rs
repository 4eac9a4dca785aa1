//! Every call that is not portable.
//!
//! What all Unix systems share is in the files here. The rest is in a folder for each system, which
//! gives the same names and is reached as `os`.

pub mod disk;
mod errno;
pub mod files;
mod folder_event;
pub mod host;
pub mod limits;
#[cfg(target_os = "linux")]
mod linux;
mod lock;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub mod login;
#[cfg(target_os = "macos")]
mod macos;
pub mod moving;
pub mod net;
#[cfg(feature = "odbc")]
pub mod odbc;
pub mod pipes;
pub mod process;
pub mod scratch;
pub mod signals;
#[cfg(feature = "serve")]
pub mod sockets;
pub mod stamp;
pub mod terminal;
pub mod threads;
#[cfg(feature = "mysql")]
pub mod timed_socket;
pub mod usage;
pub mod user_files;
pub mod watch;

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;
