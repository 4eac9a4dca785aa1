//! Accepting new events.

use super::{Entry, Queue};
use crate::error::{Error, Kind, Result};
use crate::event::{Event, Lane, Mode};
use crate::store::{Frames, Note, State, Txn};

/// Events that arrive together from one source. Those that already have a cause of death go to the dead lane.
pub struct NewEvents<'a> {
    pub frames: &'a mut Frames,
    pub source: Option<&'a str>,
    /// Whether a queue without room for all of them takes none, rather than the first few.
    pub is_indivisible: bool,
    /// Whether the modes have a say. They have none over letters that are being rescued.
    pub obeys_mode: bool,
}

#[derive(Clone, Debug)]
pub struct Receipt {
    pub mode: Mode,
    /// How many were taken, from the first on.
    pub taken: usize,
    /// How many of those are dead letters.
    pub dead: usize,
    /// Why the rest were not taken.
    pub refusal: Option<Error>,
}

impl Queue {
    /// Commits the offers together. On `Ok`, what the receipts count is durable.
    pub fn accept(&self, offers: &mut [NewEvents<'_>]) -> Result<Vec<Receipt>> {
        self.accept_in(self.store.begin()?, offers, |_, _| ())
    }

    /// The same, in the caller's transaction. `record` notes in that same commit how much was taken.
    pub fn accept_in(
        &self,
        mut txn: Txn<'_>,
        offers: &mut [NewEvents<'_>],
        record: impl FnOnce(&mut State, &[Receipt]),
    ) -> Result<Vec<Receipt>> {
        let receipts: Vec<Receipt> = offers
            .iter_mut()
            .map(|offer| self.admit(&mut txn, offer))
            .collect::<Result<_>>()?;
        record(&mut txn.state, &receipts);
        txn.commit()?;
        let logged = offers
            .iter()
            .zip(&receipts)
            .filter(|(_, receipt)| receipt.mode == Mode::Open);
        let events =
            logged.flat_map(|(offer, receipt)| (0..receipt.taken).map(|n| offer.frames.event(n)));
        self.log(events.map(|event| match event.meta.died_of {
            Some(_) => Entry::with_error("dead", &event.meta),
            None => Entry::new("enqueued", &event.meta),
        }));
        if offers
            .iter()
            .map(|offer| offer.frames.byte_len())
            .sum::<usize>()
            > 1 << 20
        {
            super::give_way();
        }
        Ok(receipts)
    }

    fn admit(&self, txn: &mut Txn<'_>, offer: &mut NewEvents<'_>) -> Result<Receipt> {
        let mode = if offer.obeys_mode {
            self.mode_for(offer.source, &txn.state)?
        } else {
            Mode::Open
        };
        let frames: &mut Frames = offer.frames;
        let mut receipt = Receipt {
            mode,
            taken: frames.len(),
            dead: 0,
            refusal: None,
        };
        let lane = match mode {
            Mode::Open => Lane::Pending,
            Mode::Defer => Lane::Deferred,
            Mode::Reject => {
                return Ok(Receipt {
                    taken: 0,
                    refusal: Some(self.closed_error(offer.source)),
                    ..receipt
                });
            }
            Mode::Discard => {
                txn.state.totals.accepted += frames.len() as u64;
                txn.state.totals.discarded += frames.len() as u64;
                return Ok(receipt);
            }
        };
        if !frames.is_empty() {
            txn.restore_reserve()?;
        }
        if let Some(max) = self.settings.max_size {
            let room = max.0.saturating_sub(txn.state.bytes());
            let fitting = (1..=frames.len())
                .take_while(|n| frames.start_of(*n) as u64 <= room)
                .count();
            if fitting < frames.len() {
                let message = format!(
                    "the queue {} is at its max_size of {}",
                    self.name(),
                    bytesize::ByteSize(max.0)
                );
                let hint = "forward or purge what it holds, or raise max_size";
                receipt.refusal = Some(Error::new(Kind::QueueFull, message).hint(hint));
                receipt.taken = if offer.is_indivisible { 0 } else { fitting };
            }
        }
        let mut from = 0;
        while from < receipt.taken {
            let died_of = frames.died_of(from);
            let to = (from..receipt.taken)
                .find(|n| frames.died_of(*n) != died_of)
                .unwrap_or(receipt.taken);
            txn.append(
                if died_of.is_some() { Lane::Dead } else { lane },
                frames,
                from..to,
            )?;
            if let Some(reason) = died_of {
                receipt.dead += to - from;
                let Event { meta, .. } = frames.event(from);
                if let (Some(kind), Some(fault)) = (reason.alert(), &meta.error) {
                    txn.state
                        .raise(kind, || Note::new(Some(meta.id), fault, &[]));
                }
            }
            from = to;
        }
        txn.state.totals.accepted += receipt.taken as u64;
        Ok(receipt)
    }
}
