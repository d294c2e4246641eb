//! A cluster's hot marks, which etcd keeps as one value and every node follows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use crossbeam_channel::{Receiver, Sender};
use heatsink_engine::Millis;

use super::registry::Registry;
use super::{Refusal, Shift};
use crate::cluster::etcd::Transaction;
use crate::commands::{CommandError, Outcome};
use crate::hot::{MAX_MARKS, Mark, MarkError};
use crate::node::Node;
use crate::partition::{Answer, Caller};
use crate::reactor::Mail;

const MAX_WAITING: usize = 1024;
/// The marks are read this often while etcd gives no answer.
const RETRY: Duration = Duration::from_millis(500);

type Marks = BTreeMap<Mark, Option<Millis>>;

/// A `HOT.MARK` or `HOT.UNMARK` that waits for etcd.
pub struct Edit {
    pub mark: Mark,
    /// The mark's deadline, or `None` to remove it.
    pub set: Option<Option<Millis>>,
    pub caller: Caller,
}

/// The way to the thread that writes the marks. `None` has it read them.
pub struct Desk(Sender<Option<Edit>>, Receiver<Option<Edit>>);

impl Default for Desk {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(MAX_WAITING);
        Self(sender, receiver)
    }
}

impl Desk {
    /// Has an edit made. Its caller is answered once etcd has it, and this node follows it.
    pub fn submit(&self, edit: Edit) -> Outcome {
        let full = CommandError::Coded(
            "TRYAGAIN",
            "1,024 changes of marks wait for etcd; the command has not run".into(),
        );
        Err(self.0.try_send(Some(edit)).map_or(full, |()| CommandError::Parked))
    }

    /// Says that the marks may have changed.
    pub(super) fn ring(&self) {
        // If it is full, they are about to be read anyway.
        _ = self.0.try_send(None);
    }

    pub(super) fn run(&self, registry: &Registry, node: &Node, shift: &Shift) {
        let (mut edits, mut is_behind) = (Vec::new(), true);
        loop {
            crossbeam_channel::select! {
                recv(shift.0) -> _ => return,
                recv(self.1) -> edit => edits.extend(edit.ok().flatten()),
                default(RETRY) => if !is_behind { continue },
            }
            edits.extend(self.1.try_iter().take(MAX_WAITING).flatten());
            let outcomes = exchange(registry, node, &edits);
            is_behind = outcomes.is_err();
            for (index, Edit { caller, .. }) in edits.drain(..).enumerate() {
                let answer =
                    Answer::new(caller, |reply| match outcomes.as_ref().map(|it| &it[index]) {
                        Ok(Ok(())) => reply.ok(),
                        Ok(Err(refusal)) => reply.error(format_args!("ERR {refusal}")),
                        Err(trouble) => reply.error(format_args!("ERR {trouble}")),
                    });
                node.cores[usize::from(caller.address.core)].post(Mail::Answers(vec![answer]));
            }
        }
    }
}

/// Reads the marks, writes them back if the edits change them, and gives them to the node.
fn exchange(
    registry: &Registry,
    node: &Node,
    edits: &[Edit],
) -> Result<Vec<Result<(), MarkError>>, Refusal> {
    let key = registry.marks() + "all";
    loop {
        let entry = registry.etcd.run(&Transaction::default().get(&key))?.take(&key);
        let stored = match &entry {
            Some(entry) => decode(&entry.value).ok_or_else(|| Refusal::Damaged(key.clone()))?,
            None => Marks::new(),
        };
        // A single node that founds a cluster brings its marks along.
        let mut marks = if entry.is_some() { stored.clone() } else { node.hot.marks() };
        let now = node.clock.millis(Instant::now());
        marks.retain(|_, deadline| deadline.is_none_or(|deadline| now < deadline));
        let outcomes = edits.iter().map(|edit| apply(edit, &mut marks)).collect();
        let write =
            Transaction::default().if_unchanged(&key, entry.as_ref().map_or(0, |it| it.revision));
        let is_same = marks == stored || (edits.is_empty() && entry.is_some());
        if is_same || registry.etcd.run(&write.put(&key, encode(&marks), 0))?.applied {
            node.hot.replace_marks(marks);
            return Ok(outcomes);
        }
    }
}

fn apply(Edit { mark, set, .. }: &Edit, marks: &mut Marks) -> Result<(), MarkError> {
    match set {
        None => drop(marks.remove(mark)),
        Some(_) if marks.len() >= MAX_MARKS && !marks.contains_key(mark) => {
            return Err(MarkError::TooMany);
        }
        Some(deadline) => drop(marks.insert(mark.clone(), *deadline)),
    }
    Ok(())
}

fn encode(marks: &Marks) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (mark, deadline) in marks {
        let name = mark.row_key();
        bytes.put_u64_le(deadline.unwrap_or(0));
        bytes.put_u16_le(name.len() as u16);
        bytes.extend(name);
    }
    bytes
}

fn decode(mut bytes: &[u8]) -> Option<Marks> {
    let mut marks = Marks::new();
    while !bytes.is_empty() && marks.len() < MAX_MARKS {
        let (deadline, len) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u16_le().ok()?);
        let mark = Mark::from_row_key(bytes.split_off(..usize::from(len))?)?;
        marks.insert(mark, Some(deadline).filter(|&deadline| deadline != 0));
    }
    bytes.is_empty().then_some(marks)
}
