//! An event's metadata: the fields of version 1, and after them its tagged extras, if it has any.

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};

use crate::event::{Delivery, Meta};
use crate::store::codec;

const SCHEDULED_FOR: u32 = 0;
const DELIVERY: u32 = 1;
const UNREFUSED_KEY: u32 = 2;
const COPIED_TO: u32 = 3;
const HAS_MOVED: u32 = 5;
const PACKAGING: u32 = 4;
const PART: u32 = 6;
const VIA: u32 = 7;
const SENDING: u32 = 8;

type Extras = Vec<(u32, Vec<u8>)>;

struct Fields<M>(M);

impl Encode for Fields<&Meta> {
    #[inline]
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        let meta = self.0;
        meta.id.encode(encoder)?;
        meta.enqueued_at.encode(encoder)?;
        meta.format.encode(encoder)?;
        meta.periodic.encode(encoder)?;
        meta.labels.encode(encoder)?;
        meta.tries.encode(encoder)?;
        meta.edits.encode(encoder)?;
        meta.due_at.encode(encoder)?;
        meta.replayed_at.encode(encoder)?;
        meta.died_of.encode(encoder)?;
        meta.error.encode(encoder)?;
        meta.history.encode(encoder)?;
        meta.origin.encode(encoder)
    }
}

impl Decode<()> for Fields<Meta> {
    fn decode<D: Decoder<Context = ()>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Ok(Self(Meta {
            id: Decode::decode(decoder)?,
            enqueued_at: Decode::decode(decoder)?,
            format: Decode::decode(decoder)?,
            periodic: Decode::decode(decoder)?,
            labels: Decode::decode(decoder)?,
            tries: Decode::decode(decoder)?,
            edits: Decode::decode(decoder)?,
            due_at: Decode::decode(decoder)?,
            replayed_at: Decode::decode(decoder)?,
            died_of: Decode::decode(decoder)?,
            error: Decode::decode(decoder)?,
            history: Decode::decode(decoder)?,
            origin: Decode::decode(decoder)?,
            scheduled_for: None,
            has_unrefused_key: false,
            delivery: None,
            packaging: None,
            sending: 0,
            copied_to: Vec::new(),
            has_moved: false,
            part: 0,
            via: Box::default(),
        }))
    }
}

#[inline]
pub fn encode_into(meta: &Meta, out: &mut Vec<u8>) {
    codec::encode_into(&Fields(meta), out);
    let mut extras = Extras::new();
    if let Some(time) = &meta.scheduled_for {
        extras.push((SCHEDULED_FOR, codec::encode(time)));
    }
    if let Some(Delivery { at, answer }) = &meta.delivery {
        extras.push((DELIVERY, codec::encode(&(at, answer))));
    }
    if meta.has_unrefused_key {
        extras.push((UNREFUSED_KEY, Vec::new()));
    }
    if !meta.copied_to.is_empty() {
        extras.push((COPIED_TO, codec::encode(&meta.copied_to)));
    }
    if meta.has_moved {
        extras.push((HAS_MOVED, Vec::new()));
    }
    if let Some(packaging) = &meta.packaging {
        extras.push((PACKAGING, codec::encode(packaging)));
    }
    if meta.part != 0 {
        extras.push((PART, codec::encode(&meta.part)));
    }
    if !meta.via.is_empty() {
        extras.push((VIA, codec::encode(&meta.via)));
    }
    if meta.sending != 0 {
        extras.push((SENDING, codec::encode(&meta.sending)));
    }
    if !extras.is_empty() {
        codec::encode_into(&extras, out);
    }
}

#[inline]
pub fn decode(bytes: &[u8]) -> Option<Meta> {
    let (Fields(mut meta), rest) = codec::decode_prefix::<Fields<Meta>>(bytes)?;
    if !rest.is_empty() {
        decode_extras(rest, &mut meta)?;
    }
    Some(meta)
}

fn decode_extras(bytes: &[u8], meta: &mut Meta) -> Option<()> {
    for (tag, value) in codec::decode::<Extras>(bytes)? {
        match tag {
            SCHEDULED_FOR => meta.scheduled_for = Some(codec::decode(&value)?),
            DELIVERY => {
                let (at, answer) = codec::decode(&value)?;
                meta.delivery = Some(Delivery { at, answer });
            }
            UNREFUSED_KEY => meta.has_unrefused_key = true,
            COPIED_TO => meta.copied_to = codec::decode(&value)?,
            SENDING => meta.sending = codec::decode(&value)?,
            HAS_MOVED => meta.has_moved = true,
            PACKAGING => meta.packaging = Some(codec::decode(&value)?),
            PART => meta.part = codec::decode(&value)?,
            VIA => meta.via = codec::decode(&value)?,
            _ => {}
        }
    }
    Some(())
}
