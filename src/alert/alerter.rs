//! When a queue's alerts are due, and sending those that are.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::workers::{self, JobHandle};
use super::{Alert, channels};
use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::{AlertKind, Time};
use crate::queue::{Incident, Incidents, Note, OwedResolutions, Queue, Spool, State};

/// How long one process waits before it tries a failed alert again, unless `alert_repeat` is less.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// One process repeats an alert no faster than this, whatever `alert_repeat` says.
const MIN_REPEAT: Duration = Duration::from_secs(1);
/// While alerts are being sent no other can begin, so none is reported as due sooner than this.
const MIN_WAIT_WHILE_BUSY: Duration = Duration::from_millis(250);

/// One incident on one channel. It becomes a different value each time the alert is sent.
#[derive(Clone, PartialEq)]
struct Notice {
    kind: AlertKind,
    /// `None` for word that the incident has ended.
    note: Option<Note>,
    channel: Channel,
    sent_at: Option<Time>,
}

impl Notice {
    fn new(kind: AlertKind, incident: &Incident, channel: Channel) -> Self {
        Self {
            kind,
            note: Some(incident.note.clone()),
            channel,
            sent_at: incident.sent_at[channel as usize],
        }
    }

    fn all(state: &State, settings: &Settings) -> Vec<Self> {
        let mut notices = Vec::new();
        let incidents = Incidents::of(state);
        let owed = OwedResolutions::of(state);
        let tells_of_ends = settings.is_on(&setting::ALERT_RESOLVED);
        let after = settings.get(&setting::ALERT_AFTER);
        let is_blip = after.is_some_and(|after| !state.has_outage_lasted(after.0));
        for kind in AlertKind::ALL {
            for channel in channels(settings) {
                if let Some(incident) = incidents.get(kind) {
                    let notice = Self::new(kind, incident, channel);
                    let is_early = kind == AlertKind::Outage && is_blip && notice.sent_at.is_none();
                    if !is_early {
                        notices.push(notice);
                    }
                } else if tells_of_ends && owed.contains(kind, channel as usize) {
                    notices.push(Self {
                        kind,
                        note: None,
                        channel,
                        sent_at: None,
                    });
                }
            }
        }
        notices
    }
}

/// How long until an alert is due by the wall clock. `None` if it never will be.
fn wait_by_clock(sent_at: Option<Time>, repeat: Option<Duration>, now: Time) -> Option<Duration> {
    let Some(sent_at) = sent_at else {
        return Some(Duration::ZERO);
    };
    let repeat = repeat?;
    // The clock has been set back, so the time since the alert is unknown. It may be long.
    if sent_at > now {
        return Some(Duration::ZERO);
    }
    Some(repeat.saturating_sub(now.since(sent_at)))
}

/// A notice that this process has seen, timed on the monotonic clock.
struct Timer {
    notice: Notice,
    due_at: Instant,
    /// This process has tried to send it. `due_at` is then the time of the next try.
    was_tried: bool,
}

/// Sends a queue's alerts on another thread, so that a slow mail server never holds up events.
///
/// While it has nothing to send, it holds no thread and no descriptor of the queue's.
pub struct Alerter {
    spool: Spool,
    settings: Arc<Settings>,
    timers: Vec<Timer>,
    job: Option<JobHandle>,
    last_job_at: Option<Instant>,
}

impl Alerter {
    pub fn new(queue: &Queue) -> Self {
        Self {
            spool: queue.spool.clone(),
            settings: queue.settings.clone(),
            timers: Vec::new(),
            job: None,
            last_job_at: None,
        }
    }

    /// Whether alerts are being sent, or are waiting for a worker.
    pub fn is_busy(&self) -> bool {
        self.job.as_ref().is_some_and(|job| !job.is_finished())
    }

    /// How long until [`nudge`](Self::nudge) has something to do for this state: an alert, a
    /// repeat, or another try of one that failed. `None` if it never will.
    pub fn next_due(&self, state: &State) -> Option<Duration> {
        let notices = Notice::all(state, &self.settings);
        let wait = notices.iter().filter_map(|it| self.wait_for(it)).min()?;
        if self.is_busy() {
            return Some(wait.max(MIN_WAIT_WHILE_BUSY));
        }
        Some(wait)
    }

    /// Starts to send what is due in `state`, unless it is busy.
    pub fn nudge(&mut self, state: &State) {
        let notices = Notice::all(state, &self.settings);
        self.update_timers(&notices);
        if self.is_busy() {
            return;
        }
        let mut due = notices;
        due.retain(|notice| self.wait_for(notice) == Some(Duration::ZERO));
        if due.is_empty() {
            return;
        }
        let now = Instant::now();
        let repeat = self.repeat().unwrap_or(RETRY_AFTER);
        for timer in &mut self.timers {
            if due.contains(&timer.notice) {
                timer.was_tried = true;
                timer.due_at = now + repeat.clamp(MIN_REPEAT, RETRY_AFTER);
            }
        }
        self.last_job_at = Some(now);
        let spool = self.spool.clone();
        let settings = self.settings.clone();
        self.job = Some(workers::submit(move || {
            if let Err(error) = send(&spool, &settings, &due) {
                let message = format!("{}: an alert was not sent: {error}", settings.queue);
                spool.reporter.warn(&message);
            }
        }));
    }

    /// Reads the queue's state, and starts to send what is due.
    pub fn look(&mut self) {
        if channels(&self.settings).next().is_some()
            && let Ok(Some(queue)) = self.spool.queue(&self.settings.queue)
            && let Ok(state) = queue.snapshot()
        {
            self.nudge(&state);
        }
    }

    /// Waits for the alerts that are being sent, and sends any that have come up since.
    pub fn finish(&mut self) {
        self.wait_for_job();
        // Those that have just failed are left to the next run, however long they took.
        for timer in &mut self.timers {
            if timer.was_tried {
                timer.due_at = Instant::now() + RETRY_AFTER;
            }
        }
        self.look();
        self.wait_for_job();
    }

    fn wait_for_job(&mut self) {
        if let Some(job) = self.job.take() {
            job.wait();
        }
    }

    fn repeat(&self) -> Option<Duration> {
        self.settings
            .get(&setting::ALERT_REPEAT)
            .map(|period| period.0)
    }

    fn timer_of(&self, notice: &Notice) -> Option<&Timer> {
        self.timers.iter().find(|timer| timer.notice == *notice)
    }

    fn update_timers(&mut self, notices: &[Notice]) {
        self.timers.retain(|timer| notices.contains(&timer.notice));
        for notice in notices {
            if self.timer_of(notice).is_none()
                && let Some(wait) = self.wait_for(notice)
            {
                self.timers.push(Timer {
                    notice: notice.clone(),
                    due_at: Instant::now() + wait,
                    was_tried: false,
                });
            }
        }
    }

    fn wait_for(&self, notice: &Notice) -> Option<Duration> {
        let mut wait = wait_by_clock(notice.sent_at, self.repeat(), Time::now())?;
        if let Some(timer) = self.timer_of(notice) {
            let left = timer.due_at.saturating_duration_since(Instant::now());
            if timer.was_tried {
                return Some(left);
            }
            // The wall clock can be set back, and the monotonic one stops while the machine sleeps.
            wait = wait.min(left);
        }
        if notice.sent_at.is_some()
            && let Some(last_job_at) = self.last_job_at
        {
            wait = wait.max(MIN_REPEAT.saturating_sub(last_job_at.elapsed()));
        }
        Some(wait)
    }
}

/// Sends the notices of `due` that are still current, and any other that has never been sent. What
/// cannot be sent stays owed.
fn send(spool: &Spool, settings: &Settings, due: &[Notice]) -> Result<()> {
    let Some(queue) = spool.queue(&settings.queue)? else {
        return Ok(());
    };
    let queue = queue.with_settings(settings.clone());
    let Some(_lock) = queue.try_lock_alerts()? else {
        return Ok(());
    };
    let state = queue.snapshot()?;
    for notice in Notice::all(&state, settings) {
        if notice.sent_at.is_some() && !due.contains(&notice) {
            continue;
        }
        let Notice { kind, channel, .. } = notice;
        let alert = match &notice.note {
            Some(note) => Alert::about(kind, note, &queue, &state),
            None => Alert::resolved(kind, &queue),
        };
        let name = alert.kind;
        match alert.send_to_any(channel, settings) {
            Ok(refusals) => {
                for refusal in refusals {
                    queue.warn(&format!("the {name} alert did not reach {refusal}"));
                }
                match &notice.note {
                    Some(note) => queue.record_alert_sent(kind, note, channel as usize)?,
                    None => queue.record_resolution_sent(kind, channel as usize)?,
                }
            }
            Err(why) => queue.warn(&format!(
                "{} failed for the {name} alert, which will be tried again: {why}",
                channel.key()
            )),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Fault, Reason};
    use crate::proofs::model::{Op, open_with, spool_after};

    const HOUR: Duration = Duration::from_secs(3600);

    fn alerter_and_state(settings: &str, sent_at: Option<Time>) -> (Alerter, State) {
        let sim = spool_after(&[Op::Enqueue(vec![1])]);
        let queue = open_with(&sim, settings, Arc::default()).unwrap();
        let mut state = State::default();
        let note = Note::new(None, &Fault::new(Reason::Rejected, "no"), &[]);
        state.raise(AlertKind::DeadLetter, || note);
        Incidents::update(&mut state, |incidents| {
            let incident = incidents.get_mut(AlertKind::DeadLetter).unwrap();
            incident.sent_at[Channel::Command as usize] = sent_at;
        });
        (Alerter::new(&queue), state)
    }

    #[test]
    fn no_repeat_is_later_than_was_asked_for_whatever_the_clock_says() {
        let sent_at = Time(0).plus(100 * HOUR);
        for (now, wait) in [
            (sent_at, HOUR),
            (sent_at.plus(HOUR / 4), HOUR * 3 / 4),
            (sent_at.plus(50 * HOUR), Duration::ZERO),
            (sent_at.minus(50 * HOUR), Duration::ZERO),
        ] {
            assert_eq!(wait_by_clock(Some(sent_at), Some(HOUR), now), Some(wait));
            assert_eq!(wait_by_clock(Some(sent_at), None, now), None);
        }
    }

    #[test]
    fn a_repeat_is_due_when_either_clock_says_so() {
        let settings = "alert_command = 'true'\nalert_repeat = '1h'";
        let (mut alerter, state) = alerter_and_state(settings, Some(Time::now()));
        alerter.nudge(&state);
        assert!(alerter.job.is_none());
        assert!((HOUR / 2..=HOUR).contains(&alerter.next_due(&state).unwrap()));
        // As after an hour in which the wall clock was set back by an hour.
        alerter.timers[0].due_at = Instant::now();
        assert_eq!(alerter.next_due(&state), Some(Duration::ZERO));
    }

    #[test]
    fn an_alert_that_was_tried_waits_and_one_that_was_sent_is_never_due() {
        let (mut alerter, state) = alerter_and_state("alert_command = 'true'", None);
        assert_eq!(alerter.next_due(&State::default()), None);
        assert_eq!(alerter.next_due(&state), Some(Duration::ZERO));
        alerter.nudge(&state);
        alerter.wait_for_job();
        assert!(!alerter.is_busy());
        let wait = alerter.next_due(&state).unwrap();
        assert!(!wait.is_zero() && wait <= RETRY_AFTER);

        let (alerter, state) = alerter_and_state("alert_command = 'true'", Some(Time::now()));
        assert_eq!(alerter.next_due(&state), None);
    }
}
