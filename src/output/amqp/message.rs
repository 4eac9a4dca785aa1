//! An event as a message.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::event::{Body, CONTENT_TYPE_LABEL, Event, Format, clip};
use crate::output::Failure;

const PERSISTENT: u8 = 2;
/// RabbitMQ reads these headers as lists of further routing keys, and closes the channel if one is text.
const ROUTING_HEADERS: [&str; 2] = ["CC", "BCC"];

pub struct Message<'a> {
    pub routing_key: ShortString,
    pub properties: BasicProperties,
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn of(event: &'a Event, routing_key: String) -> Result<Self, Failure> {
        let routing_key = ShortString::try_new(routing_key)
            .map_err(|_| Failure::of_event("amqp_routing_key", "it gave more than 255 bytes"))?;
        let mut properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_message_id(event.meta.id.to_string().into())
            .with_timestamp(event.meta.enqueued_at.0 / 1000)
            .with_content_type(content_type_of(event));
        if !event.meta.labels.is_empty() {
            properties = properties.with_headers(headers_of(event)?);
        }
        Ok(Self {
            routing_key,
            properties,
            payload: &event.payload,
        })
    }
}

fn headers_of(event: &Event) -> Result<FieldTable, Failure> {
    let mut headers = FieldTable::default();
    for (name, value) in &event.meta.labels {
        let header = ShortString::try_new(name.as_str()).ok();
        let Some(header) = header.filter(|_| !ROUTING_HEADERS.contains(&name.as_str())) else {
            let why = format!("no header of a message can be called {}", clip(name, 80));
            return Err(Failure::of_event("labels", &why));
        };
        headers.insert(header, AMQPValue::LongString(value.as_str().into()));
    }
    Ok(headers)
}

/// What a raw event came as or is labelled as, and otherwise what the payload is.
fn content_type_of(event: &Event) -> ShortString {
    let meta = &event.meta;
    let came_as = || meta.packaging.as_ref()?.content_type.as_ref();
    if meta.format == Format::Raw
        && let Some(own) = meta.labels.get(CONTENT_TYPE_LABEL).or_else(came_as)
        && let Ok(own) = ShortString::try_new(own.as_str())
    {
        return own;
    }
    ShortString::from(match event.body() {
        Body::Json(_) => "application/json",
        Body::Text(_) => "text/plain; charset=utf-8",
        Body::Binary(_) => "application/octet-stream",
    })
}
