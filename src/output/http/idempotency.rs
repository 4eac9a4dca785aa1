//! A request's `Idempotency-Key`.
//!
//! A server that follows the IETF draft gives a key's first answer again, even if that was a refusal.
//! So the key stays the same while a request may have been taken, and changes once it was refused.

use super::answer::is_refusal_status;
use crate::event::{Event, Fault, Id, Time};

pub fn key_of_event(event: &Event) -> String {
    let key = event.idempotency_key();
    match last_refusal(event) {
        Some(time) if !event.meta.has_unrefused_key => format!("{key}.r{}", time.0),
        _ => key,
    }
}

/// The same for the same events, and different as soon as one is added, left out, edited or refused.
pub fn key_of_batch(batch: &[&Event]) -> String {
    // Ids are random, so mixing them is as good as a digest of them all, which would be a twentieth of a drain's time.
    let mix = |mixed: u128, part: u128| {
        (mixed.rotate_left(61) ^ part).wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645)
    };
    let parts = batch.iter().flat_map(|event| {
        let refused_at = last_refusal(event).unwrap_or_default();
        let version = u128::from(refused_at.0) << 32 | u128::from(event.meta.edits);
        [u128::from_be_bytes(event.meta.id.0), version]
    });
    Id::derived_from(&parts.fold(0, mix).to_be_bytes()).to_string()
}

/// It comes from the event's history, which goes with it into archives and other queues.
fn last_refusal(event: &Event) -> Option<Time> {
    let refusal = event.meta.faults().rev().find(|fault| is_refusal(fault));
    refusal.map(|fault| fault.at)
}

/// An event can also be rejected for requests that were never answered, or never sent.
fn is_refusal(fault: &Fault) -> bool {
    let code = fault.code.as_deref().unwrap_or_default();
    let status = code.strip_prefix("http:").and_then(|it| it.parse().ok());
    fault.reason.is_refusal() && status.is_some_and(is_refusal_status)
}
