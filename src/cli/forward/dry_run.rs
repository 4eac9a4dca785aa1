//! `spool forward --dry-run`

use std::ops::ControlFlow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use crate::cli::Context;
use crate::cli::console::{Console, Exit, unless_pipe_closed};
use crate::cli::table::counted;
use crate::config::{QueueName, Settings, setting};
use crate::delivery::dry_run;
use crate::error::{Kind, Result};
use crate::event::{Id, escape};
use crate::output::{Preview, Route};
use crate::queue::{Copier, Spool, Stray};

#[derive(Serialize)]
struct Line<'a> {
    queue: &'a str,
    output: &'a str,
    ids: Vec<Id>,
    #[serde(flatten)]
    result: Shown,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Shown {
    Request {
        head: Vec<String>,
        /// `text`, or `base64` for a body that is not UTF-8.
        format: &'static str,
        body: String,
    },
    Copies {
        queues: Vec<String>,
    },
    Failure {
        code: String,
        message: String,
    },
}

pub fn run(
    context: &Context,
    spool: &Spool,
    queues: &[Settings],
    limit: Option<u64>,
) -> Result<()> {
    for settings in queues {
        match show_queue(&context.console, spool, settings, limit) {
            Err(error) if queues.len() > 1 && error.kind != Kind::PipeClosed => {
                let exit = Exit::of(&error);
                context.console.error(&error.context(&settings.queue), exit);
            }
            Err(error) => return unless_pipe_closed(Err(error)),
            Ok(()) => {}
        }
    }
    Ok(())
}

fn show_queue(
    console: &Console,
    spool: &Spool,
    settings: &Settings,
    limit: Option<u64>,
) -> Result<()> {
    settings.check()?;
    settings.require_trust_to_forward()?;
    let name = settings.queue.as_str();
    if settings.has_inputs() {
        console.say(&format!(
            "{name}: a dry run collects nothing from its inputs"
        ));
    }
    if settings.only_collects() {
        return Ok(());
    }
    let show = |line: Line<'_>| {
        if console.shows_tables() {
            return console.write(in_words(&line).as_bytes());
        }
        console.write_json(&line)
    };
    let queue = spool.queue(&settings.queue)?;
    let queue = queue.map(|queue| queue.with_settings(settings.clone()));
    if let Some(queue) = &queue {
        let state = queue.snapshot()?;
        if state.paused || state.blocked_by.is_some() {
            console.say(&format!(
                "{name}: nothing is sent while it is paused or blocked"
            ));
        }
    }
    let mut shown = 0;
    if settings.has(&setting::COPY_TO) {
        let copier = Copier::new(settings)?;
        if let Some(queue) = &queue {
            let limit = limit.unwrap_or(1);
            copier.preview(queue, |id, fits| {
                if shown == limit {
                    return Ok(ControlFlow::Break(()));
                }
                shown += 1;
                show(line_of_copy(id, fits, name)).map(ControlFlow::Continue)
            })?;
        }
    } else {
        let route = Route::open(settings, &console.stdout)?;
        if let Some(queue) = &queue {
            let show = |preview| show(line_of(preview, name, &route));
            shown = dry_run(queue, &route, limit, show)? as u64;
        }
    }
    if shown == 0 {
        console.say(&format!("{name}: no event is due"));
    }
    Ok(())
}

fn line_of_copy<'a>(id: Id, fits: Result<Vec<&QueueName>, Stray>, queue: &'a str) -> Line<'a> {
    let result = match fits {
        Ok(names) => Shown::Copies {
            queues: names.iter().map(ToString::to_string).collect(),
        },
        Err(Stray { code, why }) => Shown::Failure {
            code: code.to_owned(),
            message: why,
        },
    };
    Line {
        queue,
        output: "copy_to",
        ids: vec![id],
        result,
    }
}

fn line_of<'a>(preview: Preview, queue: &'a str, route: &'a Route) -> Line<'a> {
    let result = match preview.request {
        Ok(request) => {
            // The body is made from events alone, so hiding words in it would only misquote it.
            let (format, body) = match String::from_utf8(request.body) {
                Ok(text) => ("text", text),
                Err(bytes) => ("base64", STANDARD.encode(bytes.as_bytes())),
            };
            let head = request.head.iter().map(|line| route.secrets.hide(line));
            Shown::Request {
                head: head.collect(),
                format,
                body,
            }
        }
        Err(failure) => Shown::Failure {
            message: route.secrets.hide(&failure.message()),
            code: failure.code,
        },
    };
    Line {
        queue,
        output: &route.name,
        ids: preview.ids,
        result,
    }
}

fn in_words(line: &Line<'_>) -> String {
    let Line { queue, output, .. } = line;
    let events = match line.ids[..] {
        [id] => id.to_string(),
        _ => counted(line.ids.len() as u64, "event"),
    };
    let mut lines = Vec::new();
    match &line.result {
        Shown::Failure { code, message } => {
            lines.push(format!(
                "# {queue}: {events} would fail with {code}: {message}"
            ));
        }
        Shown::Copies { queues } => {
            lines.push(format!("# {queue}: {events} to {}", queues.join(", ")));
        }
        Shown::Request { head, format, body } => {
            lines.push(format!("# {queue}: {events} to {output}"));
            if *format == "base64" {
                lines.push("# The body is not UTF-8, and is shown as base64.".to_owned());
            }
            lines.extend_from_slice(head);
            lines.push(String::new());
            lines.extend(body.split_terminator('\n').map(str::to_owned));
        }
    }
    lines
        .iter()
        .map(|line| escape(line) + "\n")
        .collect::<String>()
        + "\n"
}
