//! `spool check`

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::Context;
use super::console::{Console, Exit, unless_pipe_closed};
use super::table::{Cell, Fit, Screen, TextTable, Tone, counted};
use crate::config::{Config, QueueName, Settings, setting};
use crate::delivery::check::{Checked, check_queue, reach_all};
use crate::error::{Error, Kind, Result};
use crate::event::{MAX_MESSAGE_BYTES, clip};
use crate::output::Route;
use crate::queue::{Opener, Reporter};
use crate::source::from::{self, Input};

/// A fault in `[defaults]` may be every queue's.
const MAX_NAMED_QUEUES: usize = 3;

/// List every fault in the settings, and try the outputs
///
/// It reads the settings, tokens and certificates as forward, serve and alerts would, and changes nothing. The exit code
/// is 2 if any of them would refuse something, and with --connect it is 75 if an output is down.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool check
  spool check --config new.toml    before putting a changed file in place
  spool check --connect -q orders")]
pub struct Args {
    /// Also connect and log in to each output and input, moving no event
    #[arg(long)]
    connect: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckResult {
    Ok,
    Faulty,
    Down,
}

#[derive(Serialize)]
struct Row<'a> {
    queue: &'a str,
    output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<String>,
    result: CheckResult,
    /// Why it is down.
    code: Option<String>,
    #[serde(skip)]
    route: Option<&'a Route>,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let dir = context.dir()?;
    let config = Arc::new(Config::load(&dir, context.config.as_deref())?);
    let opener = Opener {
        dir,
        config: config.clone(),
        reporter: console.clone(),
        lock_timeout: context.lock_timeout.0,
    };
    let mut names = opener.names_to_check(context.queue.as_ref(), context.config.is_some())?;
    config.add_targets(&mut names);
    let mut queues = Vec::new();
    let mut inputs = Vec::new();
    for name in &names {
        let settings = config.settings(name);
        let mut checked = check_queue(settings.clone(), &console.stdout);
        inputs.extend(open_inputs(&settings, &config, &mut checked.faults));
        queues.push((name, checked));
    }
    report_faults(&queues, &config, console);
    for name in &names {
        mention_withheld_logins(&config.settings(name), console);
        if let Some(warning) = config.idle_prepare_of(name) {
            console.warn(&warning);
        }
    }

    let mut rows = rows_of(&queues, &config);
    if args.connect {
        connect(&mut rows, console);
    }
    for (settings, input) in &mut inputs {
        rows.push(row_of_input(
            settings,
            args.connect.then(|| input.reach()),
            console,
        ));
    }
    unless_pipe_closed(print(&rows, console))?;
    if names
        .iter()
        .map(|it| config.settings(it))
        .all(|it| !it.has_destination() && !it.has_inputs())
    {
        let hint = format!("set `to` in {}", config.path().display());
        return Err(Error::usage("there is nowhere to send to").hint(hint));
    }
    Ok(())
}

/// Those of a queue's inputs that can be opened. The faults of the others are added to `faults`.
fn open_inputs(
    queue: &Settings,
    config: &Config,
    faults: &mut Vec<Error>,
) -> Vec<(Settings, Box<dyn Input>)> {
    let mut opened = Vec::new();
    // Their faults are among the queue's.
    for settings in queue.inputs().into_iter().filter(|_| queue.check().is_ok()) {
        match from::open(&settings, queue, config) {
            Ok(input) => opened.push((settings, input)),
            Err(fault) => faults.push(fault),
        }
    }
    opened
}

/// `reached` is `None` if it was not tried.
fn row_of_input<'a>(
    settings: &'a Settings,
    reached: Option<Result<()>>,
    console: &Console,
) -> Row<'a> {
    let (queue, name) = (settings.queue.as_str(), settings.input_name());
    let mut result = CheckResult::Ok;
    if let Some(Err(error)) = reached {
        let exit;
        (result, exit) = match error.kind {
            Kind::Usage => (CheckResult::Faulty, Exit::Usage),
            _ => (CheckResult::Down, Exit::TryLater),
        };
        console.error(&error.context(format!("{queue}: from {name}")), exit);
    }
    Row {
        queue,
        output: None,
        input: Some(name),
        result,
        code: None,
        route: None,
    }
}

/// A fault that several queues share is reported once.
fn report_faults(queues: &[(&QueueName, Checked)], config: &Config, console: &Console) {
    let mut faults = Vec::new();
    let mut owners: HashMap<&str, Vec<&str>> = HashMap::new();
    for (name, checked) in queues {
        for fault in &checked.faults {
            let names = owners.entry(&fault.message).or_insert_with(|| {
                faults.push(fault);
                Vec::new()
            });
            names.push(name.as_str());
        }
    }
    for fault in faults {
        if config
            .shared_faults()
            .iter()
            .any(|it| it.message == fault.message)
        {
            console.error(fault, Exit::Usage);
            continue;
        }
        let names = match &owners[&*fault.message][..] {
            names if names.len() <= MAX_NAMED_QUEUES => names.join(", "),
            names => counted(names.len() as u64, "queue"),
        };
        console.error(&fault.clone().context(names), Exit::Usage);
    }
}

/// It is no fault, but it explains a 401.
fn mention_withheld_logins(settings: &Settings, console: &Console) {
    let names: Vec<&str> = settings.withheld.iter().map(|key| key.name).collect();
    if !names.is_empty() {
        let (queue, names) = (&settings.queue, names.join(", "));
        console.say(&format!(
            "{queue}: its `to` is another host, so it does without the {names} of [defaults]"
        ));
    }
}

fn rows_of<'a>(queues: &'a [(&QueueName, Checked)], config: &Config) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    for (name, checked) in queues {
        let row = |output, result, route| Row {
            queue: name.as_str(),
            output,
            input: None,
            result,
            code: None,
            route,
        };
        for route in &checked.routes {
            rows.push(row(Some(route.name.clone()), CheckResult::Ok, Some(route)));
        }
        if !checked.faults.is_empty() {
            rows.push(row(None, CheckResult::Faulty, None));
        } else if checked.routes.is_empty() {
            let settings = config.settings(name);
            let targets = settings.list(&setting::COPY_TO).iter();
            let targets: Vec<_> = targets.map(|target| target.queue.as_str()).collect();
            let output = (!targets.is_empty()).then(|| format!("copy_to {}", targets.join(", ")));
            rows.push(row(output, CheckResult::Ok, None));
        }
    }
    rows
}

fn connect(rows: &mut [Row<'_>], console: &Console) {
    let routes: Vec<&Route> = rows.iter().filter_map(|row| row.route).collect();
    let with_routes = rows.iter_mut().filter(|row| row.route.is_some());
    for ((row, route), result) in with_routes.zip(&routes).zip(reach_all(&routes)) {
        let Err(failure) = result else {
            continue;
        };
        let why = clip(&failure.message(), MAX_MESSAGE_BYTES);
        let message = format!("{}: cannot reach {}: {why}", row.queue, route.name);
        console.error(&Error::failed(message), Exit::TryLater);
        row.result = CheckResult::Down;
        row.code = Some(failure.code);
    }
}

fn print(rows: &[Row<'_>], console: &Console) -> Result<()> {
    if !console.shows_tables() {
        return rows.iter().try_for_each(|row| console.write_json(row));
    }
    let cells = |row: &Row<'_>| {
        let result = match row.result {
            CheckResult::Ok => Cell::new("ok", Tone::Good),
            CheckResult::Faulty => Cell::new("faulty", Tone::Bad),
            CheckResult::Down => Cell::new("down", Tone::Warning),
        };
        let input = row.input.as_ref().map(|name| format!("from {name}"));
        let output = match (input.as_ref().or(row.output.as_ref()), row.result) {
            (Some(output), _) => output,
            (None, CheckResult::Ok) => "none, so its events are only stored",
            (None, _) => "",
        };
        vec![row.queue.into(), result, output.into()]
    };
    let titles = [
        ("QUEUE", Fit::Left),
        ("RESULT", Fit::Left),
        ("OUTPUT", Fit::Elastic),
    ];
    let rows: Vec<_> = rows.iter().map(cells).collect();
    console.write(TextTable::whole(Screen::of(console), &titles, &rows).as_bytes())
}
