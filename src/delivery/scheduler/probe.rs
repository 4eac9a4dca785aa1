//! Telling an event that always fails from an endpoint that is down, or that fails now and then.
//!
//! A probe sends one request at a time. It alternates witnesses, which are other waiting events,
//! with bursts of the suspect. The bursts are back to back and grow longer, so a balancer's rotation
//! cannot keep giving the suspect to its bad backend. If the suspect ever passes, the probe is over.

use super::chance::{History, Results};

/// The odds of guilt that convict, given all recent requests.
const ODDS_TO_CONVICT: f64 = 1e9;
/// The odds that are also needed from the requests since the suspect first failed, because an
/// endpoint that was healthy may have begun to fail just then.
const FRESH_ODDS_TO_CONVICT: f64 = 1e4;
/// This many witnesses failing in a row mean an outage, unless many requests fail anyway.
const MISSES_FOR_OUTAGE: u32 = 9;
const MISSES_FOR_KNOWN_OUTAGE: u32 = 3;
const FIRST_BURST: u32 = 3;
const MAX_BURST: u32 = 256;
const MAX_PASSES_PER_ROUND: u64 = 8;
const PASSES_TO_BE_KNOWN: u64 = 24;
/// When the witnesses have run out and no request has been seen to fail by chance, this many
/// failures convict: the first figure if nothing else has failed at all.
const FAILURES_TO_CONVICT_UNWITNESSED: [u32; 2] = [24, 64];
/// When the witnesses have run out at a flaky endpoint, the probe gives up after this many.
const MAX_FAILURES_UNWITNESSED: u32 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    /// The suspect is one event, and it is to blame.
    Guilty,
    /// The suspect is several events. The endpoint works, so each half is tried.
    Split,
    /// Nothing can be blamed on the suspect.
    Outage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeStep {
    /// Send witnesses until this many more have passed.
    Witnesses(u32),
    /// Send the suspect this many more times.
    Burst(u32),
    /// There are no more witnesses. The pass is to call [`Probe::go_on_unwitnessed`].
    RanOut,
    /// Send the suspect until there is a finding.
    Unwitnessed,
    Over(ProbeResult),
}

/// What is known when a probe begins.
pub struct Case {
    pub is_single_event: bool,
    /// How often the suspect has failed so far.
    pub failures: u32,
    /// The history's total when it first failed, if a request sent since then has passed.
    pub passed_since: Option<Results>,
    /// Whether the last run ended in an outage, and nothing has passed since.
    pub is_outage_known: bool,
    /// How many events are waiting, and so how freely they can be used as witnesses.
    pub waiting: u64,
}

pub struct Probe {
    case: Case,
    step: ProbeStep,
    witnesses: Results,
    /// How many witnesses in a row have failed.
    misses: u32,
    /// How many of those had not failed before.
    new_misses: u32,
    /// The length of the last burst, or zero before the first.
    burst: u32,
    is_unwitnessed: bool,
}

impl Probe {
    pub fn new(case: Case) -> Self {
        Self {
            case,
            step: ProbeStep::Witnesses(1),
            witnesses: Results::default(),
            misses: 0,
            new_misses: 0,
            burst: 0,
            is_unwitnessed: false,
        }
    }

    pub fn step(&self) -> ProbeStep {
        self.step
    }

    pub fn is_unwitnessed(&self) -> bool {
        self.is_unwitnessed
    }

    pub fn suspect_failures(&self) -> u32 {
        self.case.failures
    }

    pub fn witness_passed(&mut self, history: &History) {
        let ProbeStep::Witnesses(wanted) = self.step else {
            return;
        };
        self.witnesses.passes += 1;
        self.misses = 0;
        self.new_misses = 0;
        // Judged only now, so that every failure that counts was followed by a pass.
        self.step = if !self.case.is_single_event {
            ProbeStep::Burst(1)
        } else if self.is_proven(history) {
            ProbeStep::Over(ProbeResult::Guilty)
        } else if wanted > 1 {
            ProbeStep::Witnesses(wanted - 1)
        } else {
            let longer = self.burst + self.burst.div_ceil(2);
            let shortest = FIRST_BURST.max(history.longest_streak() + 1);
            self.burst = longer.max(shortest).min(MAX_BURST);
            ProbeStep::Burst(self.burst)
        };
    }

    fn is_proven(&self, history: &History) -> bool {
        let failures = self.case.failures;
        let mut fresh_odds = self.witnesses.odds_of_guilt(failures);
        if let Some(then) = self.case.passed_since {
            fresh_odds = fresh_odds.max(history.total().since(then).odds_of_guilt(failures));
        }
        self.burst > 0
            && fresh_odds >= FRESH_ODDS_TO_CONVICT
            && history.recent().odds_of_guilt(failures) >= ODDS_TO_CONVICT
    }

    /// `has_tried_all` if every other waiting event has been a witness by now.
    pub fn witness_failed(&mut self, history: &History, has_tried_all: bool) {
        self.witnesses.failures += 1;
        self.misses += 1;
        self.new_misses += u32::from(!has_tried_all);
        let most_misses = if self.case.is_outage_known && self.witnesses.passes == 0 {
            MISSES_FOR_KNOWN_OUTAGE
        } else {
            MISSES_FOR_OUTAGE.max(history.misses_by_chance(self.misses))
        };
        if self.misses < most_misses {
            return;
        }
        if has_tried_all {
            self.step = ProbeStep::RanOut;
        } else {
            self.step = ProbeStep::Over(ProbeResult::Outage);
        }
    }

    /// The requests that passed since the suspect failed are all the witnesses there can be.
    /// `spare_passes` is how many of those have not yet served to convict another event in this way.
    pub fn go_on_unwitnessed(&mut self, spare_passes: u64) {
        let has_witness = if self.case.is_single_event {
            spare_passes > 0 && self.new_misses < MISSES_FOR_OUTAGE
        } else {
            self.witnesses.passes > 0 || self.case.passed_since.is_some()
        };
        self.is_unwitnessed = true;
        self.step = if !has_witness {
            ProbeStep::Over(ProbeResult::Outage)
        } else if self.case.is_single_event {
            ProbeStep::Unwitnessed
        } else {
            ProbeStep::Over(ProbeResult::Split)
        };
    }

    pub fn suspect_failed(&mut self, history: &History) {
        self.case.failures += 1;
        self.step = match self.step {
            ProbeStep::Burst(_) if !self.case.is_single_event => {
                ProbeStep::Over(ProbeResult::Split)
            }
            ProbeStep::Burst(left) if left > 1 => ProbeStep::Burst(left - 1),
            ProbeStep::Burst(_) => ProbeStep::Witnesses(self.passes_per_round(history)),
            ProbeStep::Unwitnessed => self.step_without_witnesses(history),
            other => other,
        };
    }

    /// Each witness that passes is used up, and the next suspect will need some too. So where they are
    /// scarce, or the history shows enough already, longer bursts do the work.
    fn passes_per_round(&self, history: &History) -> u32 {
        let is_well_known = !history.is_flaky() && history.recent().passes >= PASSES_TO_BE_KNOWN;
        let most = if is_well_known {
            2
        } else {
            MAX_PASSES_PER_ROUND
        };
        (self.case.waiting / 32).clamp(1, most) as u32
    }

    fn step_without_witnesses(&self, history: &History) -> ProbeStep {
        let failures = self.case.failures;
        let have_others_failed = history.recent().failures > 0;
        let enough = FAILURES_TO_CONVICT_UNWITNESSED[usize::from(have_others_failed)];
        let is_proven = history.recent().odds_of_guilt(failures) >= ODDS_TO_CONVICT;
        if is_proven || (!history.is_flaky() && failures >= enough) {
            ProbeStep::Over(ProbeResult::Guilty)
        } else if failures >= MAX_FAILURES_UNWITNESSED {
            ProbeStep::Over(ProbeResult::Outage)
        } else {
            ProbeStep::Unwitnessed
        }
    }
}
