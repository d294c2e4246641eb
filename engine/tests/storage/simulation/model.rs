//! What one shard should hold after each step, kept apart from the code under test.

use std::collections::BTreeMap;

use heatsink_engine::SYSTEM_DB;

use crate::support::Rows;

pub type Name = (u16, Vec<u8>);
pub type Content = (Option<u64>, Vec<u8>);

/// One boot of one shard. A step is a group of changes that must survive or vanish together. Each
/// step also stores its number under the marker key, which tells how many recovery kept.
pub struct History {
    pub marker: Name,
    at_start: Rows,
    pub rows: Rows,
    changes: Vec<(usize, Name, Option<Content>)>,
    last_change: BTreeMap<Name, usize>,
    steps: usize,
    steps_by_ticket: BTreeMap<u64, usize>,
    /// A reply has shown this step, or something that depends on it.
    pub acknowledged: usize,
}

impl History {
    pub fn new(rows: Rows, marker_key: Vec<u8>) -> Self {
        Self {
            marker: (SYSTEM_DB, marker_key),
            at_start: rows.clone(),
            rows,
            changes: Vec::new(),
            last_change: BTreeMap::new(),
            steps: 0,
            steps_by_ticket: BTreeMap::new(),
            acknowledged: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.steps
    }

    /// Notes a change of the step under way.
    pub fn change(&mut self, name: Name, content: Option<Content>) {
        if self.rows.get(&name) != content.as_ref() {
            self.last_change.insert(name.clone(), self.steps + 1);
            self.changes.push((self.steps + 1, name.clone(), content.clone()));
            apply(&mut self.rows, name, content);
        }
    }

    /// Ends the step, and returns its marker. `salt` sets it apart from an earlier boot's.
    pub fn end_step(&mut self, ticket: Option<u64>, salt: u64) -> Vec<u8> {
        let marker = format!("step {} {salt}", self.steps + 1).into_bytes();
        self.change(self.marker.clone(), Some((None, marker.clone())));
        self.steps += 1;
        self.steps_by_ticket.extend(ticket.map(|ticket| (ticket, self.steps)));
        marker
    }

    /// The step that gave `name` its present content, or took it away.
    pub fn step_behind(&self, name: &Name) -> usize {
        self.last_change.get(name).copied().unwrap_or(0)
    }

    pub fn step_of(&self, ticket: u64) -> Option<usize> {
        self.steps_by_ticket.get(&ticket).copied()
    }

    /// Checks that `recovered` is exactly the state after some step, and not one before the last
    /// acknowledged. Returns that step.
    pub fn check(&self, recovered: &Rows) -> usize {
        let marker = recovered.get(&self.marker);
        let mut changes = self.changes.iter();
        let marked = changes.find(|(_, name, it)| *name == self.marker && it.as_ref() == marker);
        let kept = marked.map_or(0, |(step, ..)| *step);
        assert!(kept >= self.acknowledged, "{kept} of {} acknowledged steps", self.acknowledged);

        let mut expected = self.at_start.clone();
        for (_, name, content) in self.changes.iter().take_while(|(step, ..)| *step <= kept) {
            apply(&mut expected, name.clone(), content.clone());
        }
        for name @ (db, key) in expected.keys().chain(recovered.keys()) {
            let key = String::from_utf8_lossy(key);
            assert!(expected.get(name) == recovered.get(name), "{key} in {db} after step {kept}");
        }
        kept
    }
}

fn apply(rows: &mut Rows, name: Name, content: Option<Content>) {
    match content {
        Some(content) => rows.insert(name, content),
        None => rows.remove(&name),
    };
}
