//! `http://` and `https://`: one event or one batch in each POST.

use url::Url;

use super::client::Client;
use crate::config::{BodyShape, Secrets, Settings};
use crate::error::Result;
use crate::event::{Body, Event, Id};
use crate::output::{Failure, Outcomes, Output, write_json};

pub struct Http {
    client: Client,
    url: Url,
    shape: BodyShape,
    body: Vec<u8>,
}

impl Http {
    pub fn new(mut url: Url, settings: &Settings, secrets: &mut Secrets) -> Result<Self> {
        let client = Client::new(&mut url, "Bearer", settings, secrets)?;
        Ok(Self {
            client,
            url,
            shape: settings.body.unwrap_or_default(),
            body: Vec::new(),
        })
    }

    pub fn most_events(&self, batch: usize, settings: &Settings) -> Result<usize> {
        match (self.shape, settings.batch) {
            (BodyShape::Single, Some(batch)) if batch.get() > 1 && settings.body.is_none() => {
                Err(settings
                    .bad("batch", "a batch needs a shape")
                    .hint("set body to ndjson or array"))
            }
            (BodyShape::Single, _) => Ok(1),
            _ => Ok(batch),
        }
    }

    fn post(&mut self, batch: &[&Event]) -> std::result::Result<(), Failure> {
        let (content_type, body): (&str, &[u8]) = match (self.shape, batch) {
            (BodyShape::Single, [event]) => match event.body() {
                Body::Json(_) => ("application/json", &event.payload),
                Body::Text(_) => ("text/plain; charset=utf-8", &event.payload),
                Body::Binary(_) => ("application/octet-stream", &event.payload),
            },
            (BodyShape::Array, _) => (
                "application/json",
                join(batch, b"[", b',', b']', &mut self.body)?,
            ),
            _ => (
                "application/x-ndjson",
                join(batch, b"", b'\n', b'\n', &mut self.body)?,
            ),
        };
        let key = format!("\"{}\"", idempotency_key(batch, self.shape));
        let answer = self.client.post(
            &self.url,
            &[("content-type", content_type), ("idempotency-key", &key)],
            body,
        )?;
        if (200..300).contains(&answer.status) {
            Ok(())
        } else {
            Err(answer.failure())
        }
    }
}

fn join<'a>(
    batch: &[&Event],
    opening: &[u8],
    between: u8,
    closing: u8,
    body: &'a mut Vec<u8>,
) -> std::result::Result<&'a [u8], Failure> {
    body.clear();
    body.extend_from_slice(opening);
    for (n, event) in batch.iter().enumerate() {
        write_json(event, body)?;
        body.push(if n + 1 < batch.len() {
            between
        } else {
            closing
        });
    }
    Ok(body)
}

/// The same for the same events, and different as soon as one is added, left out or edited.
fn idempotency_key(batch: &[&Event], shape: BodyShape) -> String {
    if let (BodyShape::Single, [event]) = (shape, batch) {
        return event.idempotency_key();
    }
    // Ids are random, so mixing them is as good as a digest of them all, which would be a twentieth of a drain's time.
    let mix = |mixed: u128, part: u128| {
        (mixed.rotate_left(61) ^ part).wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645)
    };
    let parts = batch.iter().flat_map(|event| {
        [
            u128::from_be_bytes(event.meta.id.0),
            event.meta.edits.into(),
        ]
    });
    Id::derived_from(&parts.fold(0, mix).to_be_bytes()).to_string()
}

impl Output for Http {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.post(batch).into()
    }
}
