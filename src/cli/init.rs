//! `spool init`

use super::Context;
use crate::config;
use crate::error::{Error, Result};
use crate::store::Root;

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
    let gid = |name: &String| {
        let found: Option<u32> = uzers::get_group_by_name(name)
            .map(|group| group.gid())
            .or_else(|| name.parse().ok());
        found.ok_or_else(|| {
            Error::usage(format!("there is no group named {name}"))
                .hint("for a group that is not in /etc/group, give its number")
        })
    };
    let gid = args.group.as_ref().map(gid).transpose()?;
    let opener = context.opener()?;
    if let Some(name) = &context.queue {
        opener.create_queue(name)?;
    }
    let mut root = Root::create(&opener.dir)?;
    if let Some(gid) = gid {
        root = root.share_with(gid, config::FILE_NAME)?;
    }
    let is_new = root.add_settings(config::FILE_NAME, config::TEMPLATE)?;
    let spool = opener.on(root);
    let file = spool.dir.join(config::FILE_NAME);
    let words = format!(
        "the spool is ready; its settings {} {}",
        if is_new {
            "go in"
        } else {
            "are still those in"
        },
        file.display()
    );
    context.console.summary(
        &serde_json::json!({ "dir": spool.dir.to_string_lossy(), "wrote_config": is_new }),
        &words,
    );
    Ok(())
}
