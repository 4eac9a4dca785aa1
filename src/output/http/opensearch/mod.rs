//! `opensearch+https://…` and `elasticsearch+https://…`: documents through `_bulk`, each with its own outcome.

mod body;
mod index;
mod items;

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use ureq_proto::http::{HeaderValue, Method, StatusCode, Uri, header};

use self::body::{Address, BodyWriter};
use self::items::{Circumstances, Item, ItemError};
use super::answer::Answer;
use super::client::Client;
use super::content::MAX_BODY_BYTES;
use super::endpoint::{Endpoint, uri_of};
use super::headers::Header;
use crate::config::{Group, setting};
use crate::error::Result;
use crate::event::Event;
use crate::output::{
    Class, Failure, Grouping, Kind, NewOutput, Opening, Outcome, Outcomes, Output, Preview,
};

const NDJSON: Header = (
    header::CONTENT_TYPE,
    HeaderValue::from_static("application/x-ndjson"),
);

pub static OPENSEARCH: Kind = Kind {
    name: "opensearch",
    schemes: &[
        "opensearch+http",
        "opensearch+https",
        "elasticsearch+http",
        "elasticsearch+https",
    ],
    forms: &["opensearch+https://…", "elasticsearch+https://…"],
    reads: &[Group::Token, Group::Tls, Group::Http, Group::Search],
    fails_by_item: true,
    takes_templates: true,
    descriptors: 1,
    open: Some(open),
    ..Kind::USUAL
};

fn open(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let (settings, secrets) = (opening.settings, &mut opening.secrets);
    let (product, to) = opening.to.split_once('+').expect("the scheme has a +");
    let mut endpoint = Endpoint::new(to, Method::POST, "Bearer", settings, secrets)?;
    let template = endpoint.url_template.take();
    let (url, index) = index::parse(to, &endpoint.url, template, settings)?;
    let cluster = Arc::new(Cluster {
        product: product.to_owned(),
        endpoint: Arc::new(endpoint),
        uri: uri_of(&url, settings)?,
        writer: BodyWriter {
            queue: settings.queue.to_string(),
            index,
            document_id: settings.expression(&setting::DOCUMENT_ID)?,
        },
    });
    Ok(Box::new(move || {
        Box::new(OpenSearch {
            client: Client::new(cluster.endpoint.clone()),
            cluster: cluster.clone(),
            body: Vec::new(),
        })
    }))
}

struct Cluster {
    /// `opensearch` or `elasticsearch`.
    product: String,
    endpoint: Arc<Endpoint>,
    uri: Uri,
    writer: BodyWriter,
}

struct OpenSearch {
    cluster: Arc<Cluster>,
    client: Client,
    /// The last batch's body, whose memory the next one uses.
    body: Vec<u8>,
}

impl Cluster {
    fn headers_for(&self, event: &Event) -> Result<Vec<Header>, Failure> {
        let mut headers = vec![NDJSON];
        self.endpoint.header_templates.add(event, &mut headers)?;
        Ok(headers)
    }

    /// The items of the answer to this many documents. There are fewer only if it was too long to read.
    fn items_of(&self, answer: &Answer, documents: usize) -> Result<Vec<Item>, Failure> {
        let rules = &self.endpoint.rules;
        if !answer.status.is_success() {
            // The cluster refuses documents one by one. It refuses a request for its size or its URL.
            let class = match answer.class() {
                Class::Rejected if answer.status != StatusCode::PAYLOAD_TOO_LARGE => {
                    Class::Unexplained
                }
                class => class,
            };
            return Err(answer.failure(class, rules));
        }
        let items = items::read(&answer.body);
        let is_too_long = answer.body.len() == MAX_BODY_BYTES && items.len() < documents;
        if items.len() == documents || (is_too_long && !items.is_empty()) {
            return Ok(items);
        }
        if is_too_long {
            return Err(answer.failure(Class::Unexplained, rules));
        }
        if answer.is_cut_short {
            return Err(answer.cut_short());
        }
        let mut failure = answer.failure(Class::Unavailable, rules);
        failure.causes[0] += " without an item for each document, so it does not count as delivery";
        Err(failure)
    }

    /// `items` are for the events that have an address. `taken` is the outcome of one that is stored.
    fn outcomes(
        &self,
        batch: &[&Event],
        addresses: &[Result<Address, Failure>],
        items: &[Item],
        taken: &Outcome,
    ) -> Outcomes {
        let is_create = self.writer.document_id.is_none();
        let is_stored =
            |item: &Item, event: &Event| item.is_stored(is_create.then_some(event.meta.id));
        let sent = batch.iter().zip(addresses);
        let sent = sent.filter_map(|(event, address)| Some((event, address.as_ref().ok()?)));
        let working: HashSet<_> = sent
            .zip(items)
            .filter(|((event, _), item)| is_stored(item, event))
            .map(|((_, address), _)| &address.index)
            .collect();
        // The documents that an event of this batch will be written to again.
        let mut unsettled = HashSet::new();
        let mut items = items.iter();
        let mut runs = Vec::new();
        for (event, address) in batch.iter().zip(addresses) {
            let address = match address {
                Ok(address) => address,
                Err(failure) => {
                    runs.push((1, Outcome::Failed(failure.clone())));
                    continue;
                }
            };
            match items.next() {
                None => extend(&mut runs, &Outcome::NotAttempted),
                // It goes again after the earlier event, which would otherwise overwrite it.
                Some(_) if unsettled.contains(address) => extend(&mut runs, &Outcome::NotAttempted),
                Some(item) if is_stored(item, event) => extend(&mut runs, taken),
                Some(item) => {
                    let circumstances = Circumstances {
                        event_chose_index: address.index.is_some(),
                        index_works: working.contains(&address.index),
                    };
                    let failure = item.failure(&self.product, circumstances);
                    if !is_create && failure.class != Class::Rejected {
                        unsettled.insert(address);
                    }
                    // Where none was stored, one document may have failed them all, as one that a
                    // pipeline cannot parse does. A failure that is shared has its events sent apart.
                    let is_its_own = failure.class == Class::Rejected
                        || (failure.class == Class::Unexplained && !working.is_empty());
                    if is_its_own {
                        runs.push((1, Outcome::Failed(failure)));
                    } else {
                        extend(&mut runs, &Outcome::Failed(failure));
                    }
                }
            }
        }
        Outcomes::Runs(runs)
    }
}

/// Adds one event's outcome, to the last run if that is alike.
fn extend(runs: &mut Vec<(usize, Outcome)>, outcome: &Outcome) {
    if let Some((count, last)) = runs.last_mut() {
        let is_alike = match (&*last, outcome) {
            (Outcome::Failed(a), Outcome::Failed(b)) => (a.class, &a.code) == (b.class, &b.code),
            (a, b) => a == b,
        };
        if is_alike {
            *count += 1;
            return;
        }
    }
    runs.push((1, outcome.clone()));
}

impl OpenSearch {
    fn deliver(&mut self, batch: &[&Event], stored: &[&Event]) -> Result<Outcomes, Failure> {
        let cluster = &self.cluster;
        let headers = cluster.headers_for(stored[0])?;
        let addresses = cluster.writer.write(batch, stored, &mut self.body);
        let documents = addresses.iter().flatten().count();
        if documents == 0 {
            return Ok(cluster.outcomes(batch, &addresses, &[], &Outcome::NotAttempted));
        }
        let answer = self.client.post(&cluster.uri, &headers, &self.body)?;
        let items = cluster.items_of(&answer, documents)?;
        let taken = answer.outcome(&cluster.endpoint.rules);
        Ok(cluster.outcomes(batch, &addresses, &items, &taken))
    }
}

impl Output for OpenSearch {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.send_transformed(batch, batch)
    }

    fn send_transformed(&mut self, batch: &[&Event], stored: &[&Event]) -> Outcomes {
        self.deliver(batch, stored).unwrap_or_else(Outcomes::from)
    }

    fn preview(&mut self, batch: &[&Event], stored: &[&Event]) -> Vec<Preview> {
        let cluster = &self.cluster;
        let headers = match cluster.headers_for(stored[0]) {
            Ok(headers) => headers,
            Err(failure) => return vec![Preview::of(batch, Err(failure))],
        };
        let addresses = cluster.writer.write(batch, stored, &mut self.body);
        let mut previews = Vec::new();
        let mut sent = Vec::new();
        for (event, address) in batch.iter().zip(addresses) {
            match address {
                Ok(_) => sent.push(*event),
                Err(failure) => previews.push(Preview::of(&[event], Err(failure))),
            }
        }
        if !sent.is_empty() {
            let request = cluster
                .endpoint
                .describe(&cluster.uri, &headers, &self.body);
            previews.push(Preview::of(&sent, Ok(request)));
        }
        previews
    }

    fn grouping(&self) -> Grouping {
        self.cluster.endpoint.grouping()
    }

    /// A cluster refuses a request with no documents for that reason only once the login and the URL have passed.
    fn reach(&mut self) -> Result<(), Failure> {
        #[derive(Deserialize)]
        struct BulkRefusal {
            error: ItemError,
        }
        let cluster = &self.cluster;
        if cluster
            .endpoint
            .header_templates
            .has(&header::AUTHORIZATION)
        {
            return self.client.reach();
        }
        let answer = self.client.post(&cluster.uri, &[NDJSON], b"\n")?;
        match serde_json::from_slice::<BulkRefusal>(&answer.body) {
            Ok(refusal) if refusal.error.kind == "action_request_validation_exception" => Ok(()),
            _ => {
                let mut failure = answer.failure(Class::Unavailable, &cluster.endpoint.rules);
                failure.causes[0] += " to an empty _bulk request";
                Err(failure)
            }
        }
    }

    fn free_buffers(&mut self) {
        self.body = Vec::new();
    }
}
