//! `spool dlq summary`

use std::collections::BTreeMap;

use serde::Serialize;

use super::Context;
use super::listing::{bytes_in, each_selected, gist, unless_pipe_closed};
use super::selection::SelectionArgs;
use super::table::{Cell, Fit, Screen, Table, Tone, age, number};
use crate::error::Result;
use crate::event::{Fault, Id, Lane, Reason, Time, escape};

/// Codes come from outside. Past this many groups, new ones are counted together under no code.
const MAX_GROUPS: usize = 10_000;
const MAX_BARS: u64 = 12;
/// In seconds. Each divides the next, so bars can be merged as the times spread.
const BAR_WIDTHS: [u64; 16] = [
    1,
    5,
    15,
    60,
    300,
    900,
    1800,
    3600,
    10_800,
    21_600,
    43_200,
    86_400,
    604_800,
    2_419_200,
    31_449_600,
    31_449_600_000,
];

#[derive(Serialize)]
struct Group {
    queue: String,
    reason: Reason,
    code: Option<String>,
    count: u64,
    first_at: Time,
    last_at: Time,
    /// Of the latest.
    message: String,
    sample_id: Id,
    messages_differ: bool,
}

/// How many letters died in each of a few equal periods, in constant memory.
#[derive(Default)]
struct Histogram {
    width: usize,
    counts: BTreeMap<u64, u64>,
}

impl Histogram {
    fn add(&mut self, at: Time) {
        *self
            .counts
            .entry(at.0 / 1000 / BAR_WIDTHS[self.width])
            .or_default() += 1;
        while self
            .periods()
            .is_some_and(|(first, last)| last - first >= MAX_BARS)
            && self.width + 1 < BAR_WIDTHS.len()
        {
            let factor = BAR_WIDTHS[self.width + 1] / BAR_WIDTHS[self.width];
            self.width += 1;
            for (period, count) in std::mem::take(&mut self.counts) {
                *self.counts.entry(period / factor).or_default() += count;
            }
        }
    }

    fn periods(&self) -> Option<(u64, u64)> {
        Some((
            *self.counts.first_key_value()?.0,
            *self.counts.last_key_value()?.0,
        ))
    }

    fn draw(&self, screen: Screen) -> String {
        let seconds = BAR_WIDTHS[self.width];
        let most = self.counts.values().copied().max().unwrap_or(1);
        let (first, last) = self.periods().unwrap_or_default();
        let shown = match seconds {
            ..60 => "2026-01-01 00:00:00".len(),
            60..86_400 => "2026-01-01 00:00".len(),
            _ => "2026-01-01".len(),
        };
        let digits = number(most).len();
        let room = screen.width.saturating_sub(shown + digits + 4).clamp(1, 60) as u64;
        let bar = |period: u64| {
            let count = self.counts.get(&period).copied().unwrap_or(0);
            let from = Time(period * seconds * 1000).to_string().replace('T', " ");
            let bar = "█".repeat((count * room).div_ceil(most) as usize);
            format!("{}  {:>digits$}  {bar}", &from[..shown], number(count))
                .trim_end()
                .to_owned()
                + "\n"
        };
        screen.paint("WHEN (UTC)", Tone::Heading)
            + "\n"
            + &(first..=last)
                .take(MAX_BARS as usize)
                .map(bar)
                .collect::<String>()
    }
}

pub fn run(selection: &SelectionArgs, context: &Context) -> Result<()> {
    let ((spool, names), console) = (context.queues_to_read()?, &context.console);
    let mut groups = BTreeMap::new();
    let mut histogram = Histogram::default();
    let progress = console.progress(
        "reading",
        Some(bytes_in(&spool, &names, &[Lane::Dead])?),
        true,
    );
    each_selected(
        selection,
        console,
        (&spool, &names, &[Lane::Dead]),
        progress,
        |queue, mut picked| {
            Ok(picked.meta().map(|meta| {
                let Some(Fault {
                    reason,
                    code,
                    message,
                    at,
                    ..
                }) = meta.error
                else {
                    return;
                };
                let mut key = (queue.name().to_string(), reason, code);
                if groups.len() >= MAX_GROUPS && !groups.contains_key(&key) {
                    key.2 = None;
                }
                let group = groups
                    .entry(key)
                    .or_insert_with_key(|(queue, _, code)| Group {
                        queue: queue.clone(),
                        reason,
                        code: code.clone(),
                        count: 0,
                        first_at: at,
                        last_at: at,
                        message: String::new(),
                        sample_id: meta.id,
                        messages_differ: false,
                    });
                group.messages_differ |= group.count > 0 && group.message != message;
                group.count = group.count + 1;
                group.first_at = group.first_at.min(at);
                if at >= group.last_at {
                    group.last_at = at;
                    group.message = message;
                    group.sample_id = meta.id;
                }
                histogram.add(at);
            }))
        },
    )?;
    console.end_progress();
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    unless_pipe_closed(match console.shows_tables() {
        true => console
            .write(for_people(&groups, &histogram, names.len() > 1, selection, context).as_bytes()),
        false => groups
            .iter()
            .try_for_each(|group| console.write_json(group)),
    })
}

fn for_people(
    groups: &[Group],
    histogram: &Histogram,
    shows_queue: bool,
    selection: &SelectionArgs,
    context: &Context,
) -> String {
    const COLUMNS: [(&str, Fit); 7] = [
        ("QUEUE", Fit::Left),
        ("COUNT", Fit::Right),
        ("REASON", Fit::Left),
        ("CODE", Fit::Left),
        ("FIRST", Fit::Right),
        ("LAST", Fit::Right),
        ("LAST MESSAGE", Fit::Elastic),
    ];
    let Some(largest) = groups.first() else {
        return "no dead letters\n".to_owned();
    };
    let screen = Screen::of(&context.console);
    let from = usize::from(!shows_queue);
    let row = |group: &Group| {
        let cells: [Cell; 7] = [
            group.queue.as_str().into(),
            number(group.count).into(),
            Cell::new(group.reason.name(), Tone::Wary),
            group.code.as_deref().unwrap_or("-").into(),
            age(group.first_at).into(),
            age(group.last_at).into(),
            gist(&group.message).into(),
        ];
        cells[from..].to_vec()
    };
    let table = Table::whole(
        screen,
        &COLUMNS[from..],
        &groups.iter().map(row).collect::<Vec<Vec<Cell>>>(),
    );
    let shown = format!("{table}\n{}", histogram.draw(screen));
    // The commands below would reach letters that the selection left out.
    if selection.is_given() || selection.limit.is_some() {
        return shown;
    }
    let same_code = groups
        .iter()
        .filter(|group| (&group.queue, &group.code) == (&largest.queue, &largest.code))
        .count();
    let code = largest
        .code
        .as_ref()
        .map(|code| format!("--code {}", shlex::try_quote(code).unwrap_or_default()));
    let reason = (code.is_none() || same_code > 1).then(|| format!("--reason {}", largest.reason));
    let these = reason
        .into_iter()
        .chain(code)
        .collect::<Vec<String>>()
        .join(" ");
    let mend = match largest.reason {
        Reason::Invalid => format!("edit {}", largest.sample_id.short()),
        _ => format!("replay {these}"),
    };
    let (words, look_at) = match largest.messages_differ {
        true => (
            "The first row's messages differ, so it may have several causes. Look at them",
            these.clone(),
        ),
        false => (
            "For the first row: look at one",
            largest.sample_id.short().to_string(),
        ),
    };
    let commands = [format!("inspect {look_at}"), mend, format!("purge {these}")].map(|rest| {
        format!(
            "  {}\n",
            screen.paint(
                &escape(&context.command_for(&largest.queue, &format!("dlq {rest}"))),
                Tone::Heading
            )
        )
    });
    let advice = screen.wrap(
        "",
        &format!("{words}, mend the cause and send them again, or delete them:"),
    );
    format!("{shown}\n{advice}{}", commands.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_histogram_keeps_every_count_in_a_few_bars() {
        let mut histogram = Histogram::default();
        let mut rng = fastrand::Rng::with_seed(1);
        for n in 1..=48 {
            histogram.add(Time(rng.u64(..1 << n)));
            let (first, last) = histogram.periods().unwrap();
            assert!(last - first < MAX_BARS);
            assert_eq!(histogram.counts.values().sum::<u64>(), n);
        }
        assert!(BAR_WIDTHS.windows(2).all(|pair| pair[1] % pair[0] == 0));
    }
}
