//! The latest commands that took long to run.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use crate::commands::Call;
use crate::node::ClientCard;

const MAX_ARGUMENTS: usize = 32;
const MAX_ARGUMENT_BYTES: usize = 128;

#[derive(Clone)]
pub struct Entry {
    pub id: u64,
    pub unix_secs: u64,
    pub took: Duration,
    pub arguments: Vec<Vec<u8>>,
    pub peer: String,
    pub client_name: Vec<u8>,
}

#[derive(Default)]
pub struct Slowlog {
    /// Newest first.
    pub entries: VecDeque<Entry>,
    next_id: u64,
}

fn shortened(text: &[u8]) -> Vec<u8> {
    match text.split_at_checked(MAX_ARGUMENT_BYTES) {
        Some((head, rest @ [_, ..])) => {
            [head, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => text.to_vec(),
    }
}

impl Slowlog {
    /// `card` is absent if the client has gone.
    pub fn add(&mut self, call: &Call<'_>, took: Duration, card: Option<&ClientCard>, keep: usize) {
        let count = call.args.len();
        let shown = if count > MAX_ARGUMENTS { MAX_ARGUMENTS - 1 } else { count };
        let rest =
            (shown < count).then(|| format!("... ({} more arguments)", count - shown).into());
        self.entries.push_front(Entry {
            id: self.next_id,
            unix_secs: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            took,
            arguments: call.without_secrets().take(shown).map(shortened).chain(rest).collect(),
            peer: card.map(|card| card.peer.to_string()).unwrap_or_default(),
            client_name: card.map(|it| shortened(it.details().name.as_bytes())).unwrap_or_default(),
        });
        self.entries.truncate(keep);
        self.next_id += 1;
    }
}
