//! Tables that an input may not read, because of what else the settings do with them.

use std::collections::BTreeSet;

use super::address::Address;
use crate::config::{Config, QueueName, Settings, setting};
use crate::error::Result;

/// `queue` has the settings of the input's queue, with any options of the command.
pub fn refuse_overlap(input: &Settings, queue: &Settings, config: &Config) -> Result<()> {
    let Some(table) = Address::read_by(input) else {
        return Ok(());
    };
    let mut readers = Vec::new();
    for name in config.named_queues().collect::<BTreeSet<_>>() {
        for other in config.settings(name).inputs() {
            readers.extend(Address::read_by(&other).map(|table| (table, other)));
        }
    }
    refuse_sharing(input, &table, &readers)?;
    match writer_of(&table, queue, config, &readers) {
        Some(writer) => {
            let problem = format!(
                "the queue {writer} writes its events to this table, so they would be read again"
            );
            let hint = "give db_table another table";
            Err(input.bad(&setting::TABLE, problem).hint(hint))
        }
        None => Ok(()),
    }
}

/// A queue would get each row twice, or an outbox would delete rows that the other input has not read.
fn refuse_sharing(
    input: &Settings,
    table: &Address,
    readers: &[(Address, Settings)],
) -> Result<()> {
    let readers = readers.iter().filter(|(read, _)| read == table);
    let (own, others): (Vec<_>, Vec<_>) = readers
        .map(|(_, reader)| reader)
        .partition(|reader| reader.queue == input.queue);
    let deletes = |input: &Settings| input.is_on(&setting::DELETE);
    let rival = others.iter().find(|other| deletes(input) || deletes(other));
    let problem = match rival {
        Some(other) => format!(
            "the queue {} reads it too, and one of them deletes its rows",
            other.queue
        ),
        None if own.len() > 1 => "another input of this queue reads the same".to_owned(),
        None => return Ok(()),
    };
    let hint = "read it once, and use copy_to to send it to several outputs";
    Err(input.bad(&setting::TABLE, problem).hint(hint))
}

/// The queue that puts the events of `first` in `table`, by way of any copies, logs and other tables.
fn writer_of(
    table: &Address,
    first: &Settings,
    config: &Config,
    readers: &[(Address, Settings)],
) -> Option<QueueName> {
    let mut reached = vec![first.clone()];
    let mut next = 0;
    while let Some(queue) = reached.get(next).cloned() {
        let written = Address::written_by(&queue);
        if written.contains(table) {
            return Some(queue.queue);
        }
        let copies = queue.list(&setting::COPY_TO).iter().map(|it| &it.queue);
        let readers = readers.iter().filter(|(read, _)| written.contains(read));
        let readers = readers.map(|(_, input)| &input.queue);
        for name in copies
            .chain(queue.get(&setting::TRANSACTION_LOG))
            .chain(readers)
        {
            if reached.iter().all(|known| known.queue != *name) {
                reached.push(config.settings(name));
            }
        }
        next += 1;
    }
    None
}
