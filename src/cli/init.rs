//! `spool init`

use super::Context;
use crate::config;
use crate::error::{Error, Result};
use crate::sys::host;

/// Create a spool, with a spool.toml that explains the settings
///
/// It is safe on a spool that exists: an existing spool.toml is left as it is. Other commands create a spool as they
/// need one, so this is needed only for the file, or to share the spool.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  spool init\n  sudo spool init --dir /var/spool/events --group events"
)]
pub struct Args {
    /// Let the members of this group use the spool too
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let group = args.group.as_deref().map(group_id).transpose()?;
    let opener = context.opener()?;
    if let Some(name) = &context.queue {
        opener.create_queue(name)?;
    }
    let wrote_config = opener.init(group)?;
    let file = opener.dir.join(config::FILE_NAME);
    let file = file.display();
    let words = if wrote_config {
        format!("the spool is ready; its settings go in {file}")
    } else {
        format!("the spool is ready; its settings are still those in {file}")
    };
    let dir = opener.dir.to_string_lossy();
    let summary = serde_json::json!({ "dir": dir, "wrote_config": wrote_config });
    context.console.summary(&summary, &words);
    Ok(())
}

/// The id of a group that is given by its name or its number.
fn group_id(name: &str) -> Result<u32> {
    if let Some(gid) = host::group_id(name) {
        return Ok(gid);
    }
    name.parse().map_err(|_| {
        Error::usage(format!("there is no group named {name}"))
            .hint("for a group that is not in /etc/group, give its number")
    })
}
