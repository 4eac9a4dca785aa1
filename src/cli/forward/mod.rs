//! `spool forward`

mod dry_run;
mod reports;

use std::sync::Arc;

use self::reports::Reports;
use super::Context;
use super::setting_flags::SettingFlags;
use crate::config::{Config, Layer, Period, QueueName, Settings, setting};
use crate::delivery::{Queues, RunOptions, Supervisor};
use crate::error::{Error, Result};
use crate::output::{Destination, Prints};
use crate::queue::Spool;
use crate::sys::signals;

/// Send what is waiting
///
/// Due retries go first, then pending events in order. An outage keeps everything for the next run; an event that the
/// endpoint rejects becomes a dead letter. Without --to or -q, every queue that has an output is sent. Each option from
/// "Any output" to "When delivery fails" is also a setting in spool.toml. A queue with `from` there collects first.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool forward --quiet    from cron, with the outputs in spool.toml
  spool forward --to https://example.com/in --body ndjson --token-file token
  spool forward --to 'exec:./import.sh' --max-tries 3
  spool forward --dry-run --to 'https://example.com/orders/{{ .payload.order }}' --method PUT
  spool forward --follow")]
pub struct Args {
    /// Keep running, and send new events as they come
    #[arg(long, short)]
    follow: bool,
    /// Print the first request, or those for --limit events, and change nothing
    #[arg(long, conflicts_with = "follow")]
    dry_run: bool,
    /// Print a line for each request and its outcome, on stderr
    #[arg(long, short)]
    verbose: bool,
    /// Stop after this many events of each queue
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Begin no request after this long
    #[arg(long, value_name = "DURATION")]
    max_time: Option<Period>,
    /// Ignore the endpoint's Retry-After, and allow --to - on a queue that has an output
    #[arg(long)]
    force: bool,
    /// Let --to apply to every queue
    #[arg(long)]
    all_queues: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let chosen = Chosen {
        args,
        flags: args.settings.0.clone(),
        context,
    };
    let (spool, mut names) = if chosen.names_an_output() || args.all_queues {
        context.queues_to_change(args.all_queues)?
    } else {
        context.queues_to_read()?
    };
    // A spool with no queue yet will get this one from a plain `enqueue`.
    if names.is_empty() {
        names.push(QueueName::default());
    }
    if !chosen.flags.has(&setting::TO) {
        spool.config.add_targets(&mut names);
    }
    let mut first = Vec::new();
    for name in &names {
        first.extend(chosen.settings(&spool, name)?);
    }
    if first.is_empty() {
        return Err(Error::usage("there is nowhere to send to")
            .hint("give --to, or set `to` in spool.toml"));
    }
    if args.dry_run {
        return dry_run::run(context, &spool, &first, args.limit);
    }
    let options = RunOptions {
        follow: args.follow,
        limit: args.limit,
        force: args.force,
    };
    let reports = Reports::new(context, &spool, &first, options, args.verbose);
    signals::stop_flag()?;
    let longest_run = args.max_time.map(|period| period.0);
    Supervisor::run(spool, &first, &chosen, &reports, options, longest_run)
}

/// The queues and settings that the arguments choose.
struct Chosen<'a> {
    args: &'a Args,
    flags: Layer,
    context: &'a Context,
}

impl Chosen<'_> {
    /// Such flags are for one queue, unless `--all-queues` says otherwise.
    fn names_an_output(&self) -> bool {
        self.flags.has(&setting::TO) || self.flags.has(&setting::FAILOVER)
    }
}

fn only_prints(settings: &Settings) -> bool {
    Destination::of(settings).is_ok_and(|to| to.kind.prints == Prints::Events)
}

impl Queues for Chosen<'_> {
    fn load_spool(&self, current: &Spool) -> Result<Spool> {
        let mut opener = self.context.opener()?;
        let fault_of = |config: &Config, name: &QueueName| config.settings(name).check().err();
        let edited = Arc::unwrap_or_clone(opener.config);
        let (config, broken) = edited.replacing(&current.config, fault_of)?;
        for (name, fault) in broken {
            let message = format!("{fault}; going on with the settings from before for {name}");
            opener.reporter.warn(&message);
        }
        opener.config = Arc::new(config);
        opener.open()
    }

    fn settings(&self, spool: &Spool, name: &QueueName) -> Result<Option<Settings>> {
        let configured = spool.config.settings(name);
        let settings = configured.with_flags(&self.flags);
        let has_own_output = configured.has_destination() && !only_prints(&configured);
        let is_allowed = self.args.force || self.args.dry_run;
        if only_prints(&settings) && has_own_output && !is_allowed {
            let message =
                format!("--to - would take the events of {name} away from its configured output");
            let hint = format!(
                "`spool -q {name} dump --payload` prints them and leaves them there; --force takes them"
            );
            return Err(Error::usage(message).hint(hint));
        }
        // A fault in the file stops only its queue. One in the options stops the command.
        if configured.check().is_ok() {
            settings.check()?;
        }
        if !settings.has_destination() && !settings.has_inputs() {
            return Ok(None);
        }
        Ok(Some(settings))
    }

    fn takes_new_queues(&self) -> bool {
        self.args.all_queues || (self.context.queue.is_none() && !self.names_an_output())
    }
}
