//! `dlq move`: handing dead letters over to another queue, where they arrive in the order in which they did here.

use std::ops::ControlFlow;

use super::by_arrival::ByArrival;
use super::{CHUNK_BYTES, Changed, Watcher};
use crate::config::QueueName;
use crate::error::Result;
use crate::event::{Lane, Meta};
use crate::queue::handover::{Cargo, HandOver, Parcel, Settler};
use crate::queue::{Queue, Selection};
use crate::store::{Frames, Pos, Span, State, Stored};

impl Queue {
    pub(super) fn move_letters(
        &self,
        target: &QueueName,
        state: &State,
        selection: &mut Selection,
        watcher: &mut dyn Watcher,
        changed: &mut Changed,
    ) -> Result<()> {
        let most = self.store.surroundings().letters_in_memory;
        let mut letters = ByArrival::new(self.spool.dir.clone(), most);
        let progress = |bytes| watcher.has_read(bytes);
        self.select(Lane::Dead, state, selection, progress, |picked| {
            letters.add(picked.frame.arrival, picked.frame.span)?;
            Ok(Ok(ControlFlow::Continue(())))
        })?;
        letters.sort()?;
        loop {
            let mut spans = Vec::new();
            let mut bytes = 0;
            while bytes < CHUNK_BYTES
                && let Some(span) = letters.next()?
            {
                bytes += span.bytes();
                spans.push(span);
            }
            if spans.is_empty() {
                return Ok(());
            }
            self.move_chunk(&self.spool.ensure_queue(target)?, spans, changed)?;
            self.give_way();
        }
    }

    fn move_chunk(
        &self,
        target: &Queue,
        mut spans: Vec<Span>,
        changed: &mut Changed,
    ) -> Result<()> {
        // A target that is locked is waited for here, where that keeps nobody else waiting.
        drop(target.store.begin()?);
        let hand_over = HandOver::begin(self, Cargo::Letters, [target.name()].into_iter())?;
        let ((), state) = self.store.transact(|txn| {
            hand_over.open(txn, Pos::default());
            txn.retain_live(&mut spans, |span| *span)
        })?;
        let letters = self.read_letters(&state, &spans)?;
        let mut frames = Frames::default();
        for Stored { event, .. } in &letters {
            let meta = Meta {
                has_moved: true,
                ..event.meta.clone()
            };
            frames.push(0, &meta, &event.payload);
        }
        let arrivals: Vec<u64> = letters.iter().map(|it| it.event.arrival).collect();
        let parcel = Parcel {
            frames: &mut frames,
            arrivals: &arrivals,
            spends_reserve: false,
        };
        let (taken, refusal) = match hand_over.give(target, parcel) {
            Ok(receipt) => (receipt.taken, receipt.refusal),
            Err(error) => (hand_over.taken_by(target)?, Some(error)),
        };
        Settler::new(self, state).remove_moved(&letters[..taken], target.name(), true)?;
        changed.events += taken as u64;
        refusal.map_or(Ok(()), Err)
    }

    fn read_letters(&self, state: &State, spans: &[Span]) -> Result<Vec<Stored>> {
        let mut scanner = self.store.scan(Lane::Dead, state)?;
        let mut letters = Vec::with_capacity(spans.len());
        for span in spans {
            scanner.seek(span.start(), span.start().next_byte());
            match scanner.next_stored()? {
                Some(Ok(letter)) => letters.push(letter),
                Some(Err(damage)) => self.store.report_damage(&damage.to_string()),
                None => {}
            }
        }
        Ok(letters)
    }
}
