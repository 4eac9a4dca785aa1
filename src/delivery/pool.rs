//! The threads that send, so that the forwarder can read ahead and commit while it waits for answers.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::batch::Batch;
use crate::config::Secrets;
use crate::event::Event;
use crate::output::{Outcome, Outcomes as Sent, Output, Route};

pub struct Pool {
    /// Its `outputs` are those that have not been given a thread yet.
    pub route: Route,
    jobs: Sender<Batch>,
    job_queue: Arc<Mutex<Receiver<Batch>>>,
    answer_sender: Sender<(Batch, Sent)>,
    answers: Receiver<(Batch, Sent)>,
    threads: usize,
    busy: usize,
}

impl Pool {
    pub fn new(route: Route) -> Self {
        let (jobs, job_queue) = mpsc::channel();
        let (answer_sender, answers) = mpsc::channel();
        Self {
            route,
            jobs,
            job_queue: Arc::new(Mutex::new(job_queue)),
            answer_sender,
            answers,
            threads: 0,
            busy: 0,
        }
    }

    pub fn send(&mut self, batch: Batch) {
        self.busy += 1;
        if self.busy > self.threads {
            let output = (self.route.new_output)();
            self.threads += 1;
            let jobs = self.job_queue.clone();
            let answers = self.answer_sender.clone();
            std::thread::spawn(move || work(output, &jobs, &answers));
        }
        self.jobs
            .send(batch)
            .expect("the pool holds the receiver too");
    }

    /// The next answer, with no secret left in it.
    pub fn answer(&mut self, wait: Duration) -> Option<(Batch, Sent)> {
        let (batch, mut sent) = self.answers.recv_timeout(wait).ok()?;
        self.busy -= 1;
        hide(&mut sent, &self.route.secrets);
        Some((batch, sent))
    }

    /// Waits out the requests of a pass that failed. They stay recorded as in flight.
    pub fn abandon(&mut self) {
        while self.busy > 0 {
            self.answer(Duration::from_secs(1));
        }
    }
}

fn work(
    mut output: Box<dyn Output>,
    jobs: &Mutex<Receiver<Batch>>,
    answers: &Sender<(Batch, Sent)>,
) {
    loop {
        let Ok(batch) = jobs.lock().unwrap_or_else(PoisonError::into_inner).recv() else {
            return;
        };
        let events: Vec<&Event> = batch.events.iter().map(|stored| &*stored.event).collect();
        let sent = output.send(&events);
        if answers.send((batch, sent)).is_err() {
            return;
        }
    }
}

fn hide(sent: &mut Sent, secrets: &Secrets) {
    let hide = |outcome: &mut Outcome| {
        if let Outcome::Failed(failure) = outcome {
            failure
                .causes
                .iter_mut()
                .for_each(|cause| *cause = secrets.hide(cause));
        }
    };
    match sent {
        Sent::All(outcome) => hide(outcome),
        Sent::Runs(runs) => runs.iter_mut().for_each(|(_, outcome)| hide(outcome)),
    }
}
