//! Backups of a running node, and their format.
//!
//! `BACKUP.START` fixes a point in time while it holds every shard. From then on a thread of the
//! backup's own reads rows and encodes them, the background executor compresses them, and each
//! `BACKUP.READ` takes one block. Every stage waits for the next, and no reactor waits for any.

pub mod format;
mod source;
mod stream;

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

pub(crate) use source::Errand;
pub(crate) use stream::serve;

use crate::node::Node;
use crate::partition::{Caller, Partition};
use source::Source;

/// The node's backup, of which there is one at a time.
#[derive(Default)]
pub(crate) struct Backups(Mutex<State>);

#[derive(Default)]
struct State {
    running: Option<Running>,
    /// The background executor, which waits for any change here.
    sleeper: Option<Waker>,
}

struct Running {
    client: u64,
    /// From when the point in time is fixed until the executor takes it.
    source: Option<Source>,
    /// The `BACKUP.READ` that waits for a block.
    reader: Option<Caller>,
    is_abandoned: bool,
}

/// Why a command was refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("client {0} is taking a backup; wait for it, or end it with CLIENT KILL ID {0}")]
    Busy(u64),
    #[error("this connection is taking no backup; send BACKUP.START first")]
    NotStarted,
    #[error("another BACKUP.READ is waiting; send them one after the other")]
    Reading,
}

/// Kept by a connection that has started a backup. Dropping it ends any that it still has.
pub(crate) struct Interest {
    backups: Arc<Backups>,
    client: u64,
}

impl Drop for Interest {
    fn drop(&mut self) {
        _ = self.backups.change(self.client, |running| running.is_abandoned = true);
    }
}

impl Backups {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no thread panics while it holds this lock")
    }

    fn wake(&self) {
        // By reference, so that the task's last waker is dropped on the executor's own thread.
        self.state().sleeper.iter().for_each(Waker::wake_by_ref);
    }

    fn change<T>(&self, client: u64, change: impl FnOnce(&mut Running) -> T) -> Result<T, Refusal> {
        let result = self.state().running.as_mut().filter(|it| it.client == client).map(change);
        self.wake();
        result.ok_or(Refusal::NotStarted)
    }

    pub fn interest(self: &Arc<Self>, client: u64) -> Interest {
        Interest { backups: Arc::clone(self), client }
    }

    /// Reserves the backup for a client. [`cut`] has to follow.
    pub fn reserve(&self, client: u64) -> Result<(), Refusal> {
        let running = &mut self.state().running;
        if let Some(other) = running {
            return Err(Refusal::Busy(other.client));
        }
        *running = Some(Running { client, source: None, reader: None, is_abandoned: false });
        Ok(())
    }

    /// Has the next block sent to `caller`.
    pub fn read(&self, caller: Caller) -> Result<(), Refusal> {
        self.change(caller.address.client, |running| {
            let is_first = running.reader.is_none();
            running.reader.get_or_insert(caller);
            if is_first { Ok(()) } else { Err(Refusal::Reading) }
        })?
    }
}

/// Fixes the point in time of the backup that `client` has reserved. It takes every shard, and
/// none may hold an unsealed part of a write over several.
#[cold]
pub(crate) fn cut(node: &Node, client: u64, partitions: &mut [Option<Box<Partition>>]) {
    let source = Source::cut(node, partitions);
    let reserved = node.backups.change(client, |running| running.source = Some(source));
    reserved.expect("only the executor ends a reservation, once it has the source");
}
