//! Keys that are known not to exist: deleted ones that the tree still has, and ones looked up in vain.

use crate::key::Key;
use crate::row::Value;
use crate::storage::Seq;
use crate::table::Table;

/// Two generations of notes, so that old ones go a table at a time. A row outranks a note.
/// Each holds the record in which its key first went missing, or 0 if that was earlier.
#[derive(Default)]
pub(crate) struct Absences {
    /// The younger first, each with the last record that the tree needs to agree with all of it.
    generations: [(Table, Seq); 2],
}

impl Absences {
    #[inline]
    pub fn has(&self, key: Key<'_>) -> bool {
        self.generations.iter().any(|(table, _)| table.find(key).is_some())
    }

    /// Notes that `key` is absent as of record `seq`.
    pub fn add(&mut self, key: Key<'_>, seq: Seq) {
        let [(table, last), (older, _)] = &mut self.generations;
        if table.find(key).is_none() {
            let since = if older.find(key).is_some() { 0 } else { seq };
            table.insert(key, Value::Plain(&since.to_le_bytes()), None);
        }
        *last = seq.max(*last);
    }

    /// Takes back a note that was made in record `seq`, in which the key has come back. No
    /// checkpoint can lack such a key, and a scan must not take it for one that was gone.
    #[inline]
    pub fn retract(&mut self, key: Key<'_>, seq: Seq) {
        for (table, _) in self.generations.iter_mut().filter(|(_, last)| *last == seq) {
            if let Some((slot, _)) = table.find(key)
                && *table.row(slot).value() == seq.to_le_bytes()
            {
                table.remove(slot);
            }
        }
    }

    /// Comes before the key's row leaves memory, after which an old note would speak for it.
    pub fn remove(&mut self, key: Key<'_>) {
        for (table, _) in &mut self.generations {
            if let Some((slot, _)) = table.find(key) {
                table.remove(slot);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.generations.iter().all(|(table, _)| table.totals().keys == 0)
    }

    pub fn bytes(&self) -> usize {
        self.generations.iter().map(|(table, _)| table.totals().bytes).sum()
    }

    pub fn young_bytes(&self) -> usize {
        self.generations[0].0.totals().bytes
    }

    /// Gives up the older generation, or else names the record that has to be checkpointed first.
    pub fn age(&mut self, horizon: Seq) -> Result<Table, Seq> {
        if self.generations[1].1 > horizon {
            return Err(self.generations[1].1);
        }
        self.generations.swap(0, 1);
        Ok(std::mem::take(&mut self.generations[0]).0)
    }

    pub fn into_tables(self) -> [Table; 2] {
        self.generations.map(|(table, _)| table)
    }
}
