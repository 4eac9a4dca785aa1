//! How often an endpoint has been failing, and whether that can account for a run of failures.
//!
//! `docs/blame.md` gives the chance of a wrong conviction that follows from this.

/// When the recent results hold more requests than this, it is halved, so that old ones fade.
const RECENT_REQUESTS: u64 = 1024;
/// A request is simply sent again until its failures are less likely than this.
const RESEND_CHANCE: f64 = 1e-3;
const MAX_RESENDS: u32 = 128;

/// Results of requests. Only unexplained failures count: an outage or a rejection is neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Results {
    pub passes: u64,
    pub failures: u64,
}

impl Results {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            passes: self.passes.saturating_sub(earlier.passes),
            failures: self.failures.saturating_sub(earlier.failures),
        }
    }

    /// The odds that a suspect which failed this often, and never passed, always fails, when other
    /// requests had these results.
    ///
    /// They are a likelihood ratio. Guilty: the suspect is sure to fail, and the others fail either
    /// never or at a rate that may be anything. Innocent: all fail at one rate, the one that fits
    /// best. Whatever the true rate, and however long one keeps trying, an innocent suspect reaches
    /// odds of `n` with a chance of at most `1 / n`.
    pub fn odds_of_guilt(self, suspect_failures: u32) -> f64 {
        if self.passes == 0 {
            return 0.0;
        }
        let passes = self.passes as f64;
        let all_failures = (self.failures + u64::from(suspect_failures)) as f64;
        let rate = all_failures / (all_failures + passes);
        let ln_innocent = all_failures * rate.ln() + passes * (1.0 - rate).ln();
        let mut ln_guilty = self.ln_chance_at_any_rate();
        if self.failures == 0 {
            ln_guilty = (1.0 + ln_guilty.exp()).ln();
        }
        0.5 * (ln_guilty - ln_innocent).exp()
    }

    /// The chance of these results averaged over all rates, which is `f! p! / (f + p + 1)!`.
    fn ln_chance_at_any_rate(self) -> f64 {
        let total = (self.passes + self.failures) as f64;
        let fewer = self.passes.min(self.failures);
        let ln_ratios = (0..fewer).map(|n| ((n + 1) as f64 / (total - n as f64)).ln());
        ln_ratios.sum::<f64>() - (total + 1.0).ln()
    }
}

/// What one run has seen of one queue's endpoint.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Every result but the failures of suspects during their probes.
    total: Results,
    /// The same for recent requests, less the failures of batches that became suspects.
    recent: Results,
    /// How many recent requests failed and then passed unchanged.
    recoveries: u32,
    /// How many requests in a row have failed.
    streak: u32,
    /// The longest recent streak that ended in a recovery.
    longest_streak: u32,
}

impl History {
    pub fn total(&self) -> Results {
        self.total
    }

    pub fn recent(&self) -> Results {
        self.recent
    }

    pub fn streak(&self) -> u32 {
        self.streak
    }

    pub fn longest_streak(&self) -> u32 {
        self.longest_streak.min(MAX_RESENDS)
    }

    /// Whether the endpoint has lately failed a request that it then took.
    pub fn is_flaky(&self) -> bool {
        self.recoveries > 0
    }

    pub fn record_failure(&mut self) {
        self.total.failures += 1;
        self.recent.failures += 1;
        self.streak += 1;
    }

    /// More events have failed in a request that counts as one failure.
    pub fn record_further_failures(&mut self, count: u64) {
        self.total.failures += count;
        self.recent.failures += count;
    }

    pub fn record_pass(&mut self) {
        self.total.passes += 1;
        self.recent.passes += 1;
        self.streak = 0;
        if self.recent.passes + self.recent.failures > RECENT_REQUESTS {
            self.recent.passes = self.recent.passes.div_ceil(2);
            self.recent.failures = self.recent.failures.div_ceil(2);
            self.recoveries /= 2;
            self.longest_streak -= self.longest_streak / 8;
        }
    }

    /// A request has passed after failing. `unrecorded` of its failures are not in the history yet.
    pub fn record_recovery(&mut self, unrecorded: u32) {
        self.recent.failures += u64::from(unrecorded);
        self.recoveries += 1;
        self.longest_streak = self.longest_streak.max(self.streak + unrecorded);
        self.record_pass();
    }

    /// Stops counting these failures as chance, because their batch may be to blame.
    pub fn withdraw(&mut self, failures: u32) {
        self.recent.failures = self.recent.failures.saturating_sub(u64::from(failures));
    }

    pub fn end_streak(&mut self) {
        self.streak = 0;
    }

    /// How many failures in a row of one request a flaky endpoint can account for.
    pub fn failures_by_chance(&self, own: u32) -> u32 {
        if self.is_flaky() {
            self.likely_streak(own)
        } else {
            0
        }
    }

    /// How many witnesses in a row may fail though the endpoint is no worse than it has been.
    pub fn misses_by_chance(&self, misses: u32) -> u32 {
        if self.recent.passes == 0 || self.recent.failures <= u64::from(misses) {
            return 0;
        }
        // Witnesses come from the front, the newest end and the middle in turn. Two of those may hold only bad events, so
        // only every third miss is sure to be chance.
        (3 * self.likely_streak(misses)).min(MAX_RESENDS)
    }

    /// How many requests in a row may fail, at the recent rate. `own` failures are left out of that.
    fn likely_streak(&self, own: u32) -> u32 {
        let failures = self.recent.failures.saturating_sub(u64::from(own)) as f64;
        let rate = (failures + 1.0) / (failures + self.recent.passes as f64 + 2.0);
        let by_rate = (RESEND_CHANCE.ln() / rate.ln()) as u32;
        by_rate.max(self.longest_streak).min(MAX_RESENDS)
    }
}

#[cfg(test)]
mod tests {
    use super::Results;

    fn odds(passes: u64, failures: u64, suspect_failures: u32) -> f64 {
        Results { passes, failures }.odds_of_guilt(suspect_failures)
    }

    #[test]
    fn the_odds_match_values_worked_by_hand() {
        // (1/2 + 1/2 × 1/2) / (1/2)²
        assert!((odds(1, 0, 1) - 3.0).abs() < 1e-9);
        // (1/2 × 1! 2! / 4!) / ((3/5)³ (2/5)²)
        assert!((odds(2, 1, 2) - (1.0 / 24.0) / (0.216 * 0.16)).abs() < 1e-9);
        assert_eq!(odds(0, 0, 1000), 0.0);
    }

    #[test]
    fn the_more_often_others_fail_the_longer_a_suspect_must() {
        let needed = |passes, failures| (1..).find(|k| odds(passes, failures, *k) >= 1e9).unwrap();
        assert_eq!(needed(1000, 0), 4);
        assert!((35..45).contains(&needed(500, 500)));
        assert!((230..300).contains(&needed(100, 900)));
    }
}
