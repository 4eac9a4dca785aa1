//! `spool+https://HOST/queues/NAME`: whole events to another spool's `serve`, which knows a resend event by event.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use ureq_proto::http::{HeaderValue, Method, StatusCode, Uri, header};

use super::answer::Answer;
use super::client::Client;
use super::endpoint::{Endpoint, uri_of};
use super::headers::Header;
use super::idempotency::key_of_batch;
use super::sign::Signer;
use super::url_template::event_uri;
use crate::config::{Group, QueueName, setting};
use crate::error::Result;
use crate::event::relay::{self, Confirmation, Sender};
use crate::event::{Event, Id, SOURCE_LABEL};
use crate::output::{
    Class, Failure, Grouping, Kind, NewOutput, Opening, Outcomes, Output, Preview,
};
use crate::queue::sender_id;

pub static SPOOL: Kind = Kind {
    name: "spool",
    schemes: &["spool+http", "spool+https"],
    forms: &["spool+https://…"],
    reads: &[Group::Token, Group::Tls, Group::Http, Group::Signature],
    takes_templates: true,
    descriptors: 1,
    open: Some(open),
    ..Kind::USUAL
};

fn open(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let (settings, secrets) = (opening.settings, &mut opening.secrets);
    let (_, to) = opening.to.split_once('+').expect("the scheme has a +");
    // A `serve` that does not know this request refuses PUT. It would store a POST as one raw event.
    let endpoint = Endpoint::new(to, Method::PUT, "Bearer", settings, secrets)?;
    let name = endpoint.url.path().rsplit_once("/queues/");
    if name.is_none_or(|(_, name)| name.parse::<QueueName>().is_err()) {
        let problem = "write it like spool+https://HOST:PORT/queues/NAME";
        return Err(settings.bad(&setting::TO, problem));
    }
    let mut parameters = endpoint.url.query_pairs().enumerate();
    if parameters.any(|(n, (name, _))| n > 0 || name != SOURCE_LABEL) {
        let problem = "the only parameter that it may have is ?source=NAME";
        return Err(settings.bad(&setting::TO, problem));
    }
    if endpoint.sets_header(&header::CONTENT_TYPE) {
        return Err(settings.bad(&setting::HEADER, "a spool output sets Content-Type itself"));
    }
    let receiver = Arc::new(Receiver {
        uri: uri_of(&endpoint.url, settings)?,
        signer: Signer::of(&endpoint, settings, secrets)?,
        endpoint: Arc::new(endpoint),
        sender_id: sender_id(settings),
        slots: Mutex::default(),
    });
    Ok(Box::new(move || {
        Box::new(Relay {
            client: Client::new(receiver.endpoint.clone()),
            sender: receiver.take_slot(),
            receiver: receiver.clone(),
            body: Vec::new(),
        })
    }))
}

struct Receiver {
    endpoint: Arc<Endpoint>,
    uri: Uri,
    signer: Option<Signer>,
    sender_id: Id,
    /// Those that an output has.
    slots: Mutex<BTreeSet<u16>>,
}

impl Receiver {
    fn slots(&self) -> MutexGuard<'_, BTreeSet<u16>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lowest that is free, so that each run uses the slots of the run before.
    fn take_slot(&self) -> Sender {
        let mut slots = self.slots();
        let free = (0..u16::MAX).find(|slot| slots.insert(*slot));
        Sender {
            queue: self.sender_id,
            slot: free.expect("concurrency is far lower"),
        }
    }

    /// Only a spool's own word for this many events counts as delivery.
    fn check(&self, answer: &Answer, events: usize) -> Result<(), Failure> {
        let rules = &self.endpoint.rules;
        if answer.status == StatusCode::METHOD_NOT_ALLOWED {
            let advice = "the receiver must be spool 0.3 or later, and any proxy must pass PUT";
            let failure = answer.failure(Class::Unavailable, rules);
            return Err(failure.because([advice.to_owned()]));
        }
        if !answer.status.is_success() {
            // A spool refuses an event with 413 or 422. Its 400 may be about the URL.
            let class = match answer.class() {
                Class::Rejected if answer.status == StatusCode::BAD_REQUEST => Class::Unexplained,
                _ if says_closed(answer) => Class::Unavailable,
                class => class,
            };
            return Err(answer.failure(class, rules));
        }
        match serde_json::from_slice::<Confirmation>(&answer.body) {
            Ok(confirmation) if confirmation.received == events => Ok(()),
            _ if answer.is_cut_short => Err(answer.cut_short()),
            _ => {
                let mut failure = answer.failure(Class::Unavailable, rules);
                failure.causes[0] += " that is not a spool's, so it does not count as delivery";
                Err(failure)
            }
        }
    }
}

/// Whether the receiver's mode refuses the queue or a source, which is no event's fault.
fn says_closed(answer: &Answer) -> bool {
    serde_json::from_slice::<Value>(&answer.body).is_ok_and(|body| body["error"] == relay::CLOSED)
}

struct Relay {
    receiver: Arc<Receiver>,
    client: Client,
    sender: Sender,
    /// The last batch's body, whose memory the next one uses.
    body: Vec<u8>,
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.receiver.slots().remove(&self.sender.slot);
    }
}

impl Relay {
    /// Writes the body, and returns the rest of the request.
    fn write(
        &mut self,
        batch: &[&Event],
        stored: &[&Event],
    ) -> Result<(Uri, Vec<Header>), Failure> {
        let receiver = &*self.receiver;
        relay::write(self.sender, batch, &mut self.body);
        let media_type = HeaderValue::from_static(relay::MEDIA_TYPE);
        let mut headers = vec![(header::CONTENT_TYPE, media_type)];
        if let Some(signer) = &receiver.signer {
            headers.extend(signer.headers(&key_of_batch(batch), &self.body));
        }
        let mut uri = receiver.uri.clone();
        if let Some(first) = stored.first() {
            let endpoint = &receiver.endpoint;
            endpoint.header_templates.add(first, &mut headers)?;
            if let Some(url) = endpoint.url_for(first)? {
                uri = event_uri(&url)?;
            }
        }
        Ok((uri, headers))
    }

    fn deliver(&mut self, batch: &[&Event], stored: &[&Event]) -> Result<Answer, Failure> {
        let (uri, headers) = self.write(batch, stored)?;
        let answer = self.client.post(&uri, &headers, &self.body)?;
        self.receiver.check(&answer, batch.len())?;
        Ok(answer)
    }
}

impl Output for Relay {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.send_transformed(batch, batch)
    }

    fn send_transformed(&mut self, batch: &[&Event], stored: &[&Event]) -> Outcomes {
        match self.deliver(batch, stored) {
            Ok(answer) => answer.outcome(&self.receiver.endpoint.rules).into(),
            Err(failure) => failure.into(),
        }
    }

    fn preview(&mut self, batch: &[&Event], stored: &[&Event]) -> Vec<Preview> {
        let written = self.write(batch, stored);
        let endpoint = &self.receiver.endpoint;
        let request = written.map(|(uri, headers)| endpoint.describe(&uri, &headers, &self.body));
        vec![Preview::of(batch, request)]
    }

    fn grouping(&self) -> Grouping {
        self.receiver.endpoint.grouping()
    }

    /// A request with no events tries the login and the queue's name, unless it takes an event to know them.
    fn reach(&mut self) -> Result<(), Failure> {
        if !self.grouping().templates.is_empty() {
            return self.client.reach();
        }
        self.deliver(&[], &[]).map(drop)
    }

    fn free_buffers(&mut self) {
        self.body = Vec::new();
    }
}
