//! The body of a `_bulk` request: an action and a document for each event.

use std::io::Write;

use super::index::IndexTemplate;
use crate::event::{Body, Event, Record};
use crate::expr::Expression;
use crate::output::{Class, Failure, write_json};

/// A longer id fails the whole request.
const MAX_ID_BYTES: usize = 512;

pub struct BodyWriter {
    pub queue: String,
    pub index: Option<IndexTemplate>,
    pub document_id: Option<Expression>,
}

/// Where a document goes, as far as the event's values choose that.
#[derive(PartialEq, Eq, Hash)]
pub struct Address {
    pub index: Option<String>,
    pub id: Option<String>,
}

impl BodyWriter {
    /// Replaces what `body` holds. Returns each event's address, or why it is left out.
    pub fn write(
        &self,
        batch: &[&Event],
        stored: &[&Event],
        body: &mut Vec<u8>,
    ) -> Vec<Result<Address, Failure>> {
        body.clear();
        let mut addresses = Vec::with_capacity(batch.len());
        for (event, stored) in batch.iter().zip(stored) {
            let start = body.len();
            let written = self.address_of(stored).and_then(|address| {
                write_action(&address, stored, body);
                write_document(event, body)?;
                Ok(address)
            });
            if written.is_err() {
                body.truncate(start);
            }
            addresses.push(written);
        }
        addresses
    }

    fn address_of(&self, event: &Event) -> Result<Address, Failure> {
        let index = self.index.as_ref().map(|index| index.name_for(event));
        Ok(Address {
            index: index.transpose()?,
            id: self
                .id_of(event)
                .map_err(|why| Failure::of_event("document_id", &why))?,
        })
    }

    fn id_of(&self, event: &Event) -> Result<Option<String>, String> {
        let Some(expression) = &self.document_id else {
            return Ok(None);
        };
        match expression.text(Record::of(&self.queue, event))? {
            None => Err("it gave no value".to_owned()),
            Some(id) if id.is_empty() => Err("it gave an empty string".to_owned()),
            Some(id) if id.len() > MAX_ID_BYTES => Err("it gave more than 512 bytes".to_owned()),
            id => Ok(id),
        }
    }
}

fn write_action(address: &Address, event: &Event, body: &mut Vec<u8>) {
    match &address.id {
        Some(id) => {
            body.extend_from_slice(br#"{"index":{"_id":"#);
            Body::Text(id).write_json(body);
        }
        None => write!(body, r#"{{"create":{{"_id":"{}""#, event.meta.id)
            .expect("a Vec takes every write"),
    }
    if let Some(index) = &address.index {
        body.extend_from_slice(br#","_index":"#);
        Body::Text(index).write_json(body);
    }
    body.extend_from_slice(b"}}\n");
}

fn write_document(event: &Event, body: &mut Vec<u8>) -> Result<(), Failure> {
    match event.body() {
        Body::Json(json @ [b'{', ..]) => body.extend_from_slice(json),
        Body::Json([b'"', ..]) | Body::Text(_) | Body::Binary(_) => {
            body.extend_from_slice(br#"{"message":"#);
            write_json(event, body)?;
            body.push(b'}');
        }
        // With an ingest pipeline, one of these would fail every document of the request.
        Body::Json(_) => {
            let what = "a document must be a JSON object or text; transform can wrap it in one";
            return Err(Failure::new(Class::Rejected, "payload:not-object", what));
        }
    }
    body.push(b'\n');
    Ok(())
}
