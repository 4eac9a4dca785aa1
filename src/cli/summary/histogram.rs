//! How many letters died in each of a few equal periods, counted in constant memory.

use std::collections::BTreeMap;

use crate::cli::table::{Screen, Tone, number};
use crate::event::Time;

const MIN_BARS: u64 = 3;
const MAX_BARS: u64 = 12;
const MAX_BAR_COLUMNS: usize = 60;
/// The lengths that a period can have. Each divides the next, so that periods can be merged.
const PERIOD_SECONDS: [u64; 16] = [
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

#[derive(Default)]
pub struct Histogram {
    /// An index into [`PERIOD_SECONDS`].
    scale: usize,
    /// The key is the number of the period, counted from the Unix epoch.
    counts: BTreeMap<u64, u64>,
}

impl Histogram {
    pub fn add(&mut self, at: Time) {
        let period = at.0 / 1000 / PERIOD_SECONDS[self.scale];
        *self.counts.entry(period).or_default() += 1;
        self.merge_into(MAX_BARS);
    }

    fn merge_into(&mut self, max_bars: u64) {
        while self.bars() > max_bars && self.scale + 1 < PERIOD_SECONDS.len() {
            self.lengthen_periods();
        }
    }

    fn bars(&self) -> u64 {
        let (first, last) = self.first_and_last_period();
        last - first + 1
    }

    fn lengthen_periods(&mut self) {
        let factor = PERIOD_SECONDS[self.scale + 1] / PERIOD_SECONDS[self.scale];
        self.scale += 1;
        for (period, count) in std::mem::take(&mut self.counts) {
            *self.counts.entry(period / factor).or_default() += count;
        }
    }

    fn first_and_last_period(&self) -> (u64, u64) {
        let mut periods = self.counts.keys().copied();
        let first = periods.next().unwrap_or(0);
        (first, periods.next_back().unwrap_or(first))
    }

    /// An empty line, a heading and the bars, in at most this many rows. Nothing if they are too few.
    pub fn draw(mut self, screen: Screen, rows: usize) -> String {
        let max_bars = rows.saturating_sub(2) as u64;
        if max_bars < MIN_BARS.min(self.bars()) {
            return String::new();
        }
        self.merge_into(max_bars);
        let seconds = PERIOD_SECONDS[self.scale];
        let time_width = match seconds {
            ..60 => "2026-01-01 00:00:00".len(),
            60..86_400 => "2026-01-01 00:00".len(),
            _ => "2026-01-01".len(),
        };
        let largest = self.counts.values().copied().max().unwrap_or(1);
        let count_width = number(largest).len();
        let room = screen.width.saturating_sub(time_width + count_width + 4);
        let room = room.clamp(1, MAX_BAR_COLUMNS) as u64;
        let mut text = format!("\n{}\n", screen.paint("WHEN (UTC)", Tone::Heading));
        let (first, last) = self.first_and_last_period();
        for period in (first..=last).take(MAX_BARS as usize) {
            let count = self.counts.get(&period).copied().unwrap_or(0);
            let start = Time(period * seconds * 1000).to_string().replace('T', " ");
            let start = &start[..time_width];
            let bar = "█".repeat((count * room).div_ceil(largest) as usize);
            let line = format!("{start}  {:>count_width$}  {bar}", number(count));
            text += line.trim_end();
            text.push('\n');
        }
        text
    }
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
            let (first, last) = histogram.first_and_last_period();
            assert!(last - first < MAX_BARS);
            assert_eq!(histogram.counts.values().sum::<u64>(), n);
        }
        assert!(PERIOD_SECONDS.windows(2).all(|pair| pair[1] % pair[0] == 0));
    }
}
