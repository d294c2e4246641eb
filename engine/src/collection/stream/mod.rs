//! Streams: a log of entries in chunks, and the consumer groups that read it.

mod chunk;
mod codec;
mod editor;
mod entries;
mod group;
mod id;
mod progress;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::Changes;
pub use chunk::{Entry, Fields};
pub use editor::GroupEditor;
pub use entries::{Entries, Threshold, Trim};
pub use group::{Consumer, Group, Pending, Position, Times};
pub use id::Id;
pub use progress::History;
use stored::Part;

/// A stream. It keeps its key when it is empty, and has no compact form.
#[derive(Clone, Default)]
pub struct Stream {
    entries: Entries,
    history: History,
    groups: Groups,
    /// Where the names of groups' elements are put together.
    scratch: Vec<u8>,
}

#[derive(Clone, Default)]
struct Groups {
    by_name: BTreeMap<Box<[u8]>, Group>,
    footprint: usize,
}

impl Groups {
    /// Does nothing, and returns false, if the name is taken.
    fn add(&mut self, name: &[u8], position: Position) -> bool {
        let is_new = !self.by_name.contains_key(name);
        if is_new {
            let group = self.by_name.entry(name.into()).or_default();
            group.position = position;
            self.footprint += name.len() + group.footprint();
        }
        is_new
    }

    fn remove(&mut self, name: &[u8]) -> Option<Group> {
        let group = self.by_name.remove(name)?;
        self.footprint -= name.len() + group.footprint();
        Some(group)
    }

    fn edit<T>(&mut self, name: &[u8], edit: impl FnOnce(&mut Group) -> T) -> Option<T> {
        let group = self.by_name.get_mut(name)?;
        self.footprint -= group.footprint();
        let result = edit(group);
        self.footprint += group.footprint();
        Some(result)
    }
}

impl Stream {
    /// Its entries.
    #[inline]
    pub fn entries(&self) -> &Entries {
        &self.entries
    }

    /// What it remembers of entries that may be gone.
    #[inline]
    pub fn history(&self) -> History {
        self.history
    }

    /// Replaces that.
    pub fn set_history(&mut self, history: History, changes: &mut Changes<'_>) {
        changes.header();
        self.history = history;
    }

    /// Adds an entry of at least one field, with an id above [`History::last`].
    #[inline]
    pub fn add<'a>(&mut self, id: Id, fields: impl Fields<'a>, changes: &mut Changes<'_>) {
        changes.element(&stored::entry_name(id), |out| self.entries.element(id, out));
        self.entries.set(id, fields);
        self.history.last = id;
        self.history.added = self.history.added.wrapping_add(1);
    }

    /// Returns whether there was such an entry.
    pub fn delete(&mut self, id: Id, changes: &mut Changes<'_>) -> bool {
        let Some(entry) = self.entries.get(id) else { return false };
        changes.element(&stored::entry_name(id), |out| {
            entry.store(out);
            true
        });
        self.history.max_deleted = self.history.max_deleted.max(id);
        self.entries.remove(id)
    }

    /// Removes the oldest entries, and returns how many.
    pub fn trim(&mut self, trim: Trim, changes: &mut Changes<'_>) -> usize {
        self.entries.trim(trim, changes)
    }

    /// The group with this name.
    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.groups.by_name.get(name)
    }

    /// Its groups, in the order of their names.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &Group)> {
        self.groups.by_name.iter().map(|(name, group)| (&**name, group))
    }

    /// How many entries a group has yet to read, if that can be told.
    pub fn lag(&self, group: &Group) -> Option<i64> {
        self.history.progress(&self.entries).lag(group.position)
    }

    /// Returns false if the name is taken.
    pub fn add_group(&mut self, name: &[u8], at: Position, changes: &mut Changes<'_>) -> bool {
        let is_new = self.groups.add(name, at);
        if is_new {
            changes.element(Part::Position.name(name, &mut self.scratch), |_| false);
        }
        is_new
    }

    /// Returns whether there was such a group.
    pub fn remove_group(&mut self, name: &[u8], changes: &mut Changes<'_>) -> bool {
        let Some(group) = self.groups.remove(name) else { return false };
        group.each_part(|part, old| {
            changes.element(part.name(name, &mut self.scratch), |out| {
                old.put(out);
                true
            });
        });
        true
    }

    /// Edits a group, if there is one with this name.
    pub fn edit_group<T>(
        &mut self,
        name: &[u8],
        changes: &mut Changes<'_>,
        edit: impl FnOnce(&mut GroupEditor<'_, '_>) -> T,
    ) -> Option<T> {
        let (entries, history, scratch) = (&self.entries, self.history, &mut self.scratch);
        self.groups.edit(name, |group| {
            edit(&mut GroupEditor { name, group, entries, history, changes, scratch })
        })
    }
}
