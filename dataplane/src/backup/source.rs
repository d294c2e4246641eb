//! Where a backup's rows come from: snapshots of the trees, or captures of shards in memory.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use heatsink_engine::collection::Malformed;
use heatsink_engine::storage::{BUCKETS, Snapshot, StorageError};
use heatsink_engine::{
    Buckets, Captured, Db, Head, Millis, Piece, SYSTEM_DB, Shard, is_progress_row,
};

use crate::node::Node;
use crate::partition::Partition;
use crate::reactor::{Chore, Mail};
use crate::shard_set::shard_of;

/// Captures may take this share of `maxmemory`, and no less than the least.
const CAPTURE_SHARE: u64 = 4;
const LEAST_CAPTURE_BYTES: u64 = 16 << 20;
/// What they may take where `maxmemory` sets no limit.
const UNLIMITED_CAPTURE_BYTES: u64 = 1 << 30;

/// How often a wait looks whether the node is stopping, after which no answer may come.
const STOP_CHECK: Duration = Duration::from_millis(50);
/// How long a backup waits for its checkpoints while the disk is full.
const FULL_DISK_PATIENCE: Duration = Duration::from_secs(20);

/// Why a backup has no end mark.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(
        "keys changed faster than the backup was read, and their old values outgrew the memory \
         allowed for them; write the backup to a faster place, or raise maxmemory"
    )]
    Outrun,
    #[error("a backup needs a checkpoint, but {0}")]
    DiskFull(String),
    #[error("the server is stopping")]
    Stopping,
    #[error("the client has gone")]
    Unwanted,
    #[error("cannot start a thread: {0}; raise `ulimit -u`")]
    Thread(io::Error),
}

type Sink<'a> = dyn FnMut(Piece<'_>) -> Result<(), Failure> + 'a;

/// What a backup asks of the core that has a shard in memory.
pub enum Errand {
    Continue(Sender<Option<Captured>>),
    End(Sender<()>),
}

impl Errand {
    pub fn run(self, shard: &mut Shard) {
        // The backup's thread no longer listens once the node is stopping.
        match self {
            Self::Continue(to) => _ = to.send(shard.continue_capture()),
            Self::End(to) => {
                shard.end_capture();
                _ = to.send(());
            }
        }
    }
}

pub struct Source {
    rows: Rows,
    /// In a cluster, the buckets that each shard leads. The others' copies may lag or be partial.
    led: Vec<Buckets>,
}

enum Rows {
    /// For each shard, the snapshot that a checkpoint will give.
    Trees {
        snapshots: Vec<Receiver<Result<Snapshot, StorageError>>>,
        at: Millis,
    },
    Memory,
}

impl Source {
    pub fn cut(node: &Node, partitions: &mut [Option<Box<Partition>>]) -> Self {
        let allowed = match node.settings.current().maxmemory {
            0 => UNLIMITED_CAPTURE_BYTES,
            maxmemory => LEAST_CAPTURE_BYTES.max(maxmemory / CAPTURE_SHARE),
        };
        let (mut snapshots, mut led, mut at) = (Vec::new(), Vec::new(), 0);
        for (partition, core) in partitions.iter_mut().zip(&node.cores) {
            let data = &mut partition.as_mut().expect("a backup starts with all shards").data;
            at = at.max(data.now());
            if node.cluster.is_some() {
                led.push(data.led());
                // The reply to `BACKUP.START` waits until no failover can take a write back.
                data.depend_on_all();
            }
            let Some(tree) = core.tree.get() else {
                data.begin_capture(allowed as usize / node.cores.len());
                continue;
            };
            data.seal(None);
            let sealed = data.records().expect("a shard with a tree is durable").open_seq() - 1;
            let (sender, snapshot) = mpsc::channel();
            tree.snapshot_at(sealed, Box::new(move |snapshot| _ = sender.send(snapshot)));
            snapshots.push(snapshot);
        }
        let rows = if snapshots.is_empty() { Rows::Memory } else { Rows::Trees { snapshots, at } };
        Self { rows, led }
    }

    /// Passes on every row. It blocks, and leaves nothing behind in the shards.
    pub fn read(self, node: &Node, sink: &mut Sink<'_>) -> Result<(), Failure> {
        let Self { rows, led } = self;
        let mut is_wanted = true;
        rows.read(node, &mut |piece| {
            match piece {
                Piece::Key(Head { db: SYSTEM_DB, key, .. }) => is_wanted = !is_progress_row(key),
                Piece::Key(Head { key, .. }) if !led.is_empty() => {
                    is_wanted = led[shard_of(key, led.len())].has(key);
                }
                Piece::Key(_) => is_wanted = true,
                Piece::Element(..) => {}
            }
            if is_wanted { sink(piece) } else { Ok(()) }
        })
    }
}

impl Rows {
    fn read(self, node: &Node, sink: &mut Sink<'_>) -> Result<(), Failure> {
        let Self::Trees { snapshots, at } = self else {
            return read_memory(node, sink).inspect_err(|_| release(node));
        };
        for (shard, snapshot) in snapshots.into_iter().enumerate() {
            let snapshot = receive(node, &snapshot)??;
            let is_own = |&bucket: &u16| heatsink_wire::core_of(bucket, node.cores.len()) == shard;
            for bucket in (0..BUCKETS).filter(is_own) {
                (0..=SYSTEM_DB).try_for_each(|db| read_bucket(&snapshot, db, bucket, at, sink))?;
            }
        }
        Ok(())
    }
}

fn receive<T>(node: &Node, from: &Receiver<T>) -> Result<T, Failure> {
    let started = Instant::now();
    loop {
        match from.recv_timeout(STOP_CHECK) {
            Ok(received) => return Ok(received),
            Err(RecvTimeoutError::Timeout) if !node.is_stopping() => {}
            Err(_) => return Err(Failure::Stopping),
        }
        if started.elapsed() > FULL_DISK_PATIENCE
            && let Some(trouble) = node.space.get().and_then(|space| space.trouble())
        {
            return Err(Failure::DiskFull(trouble));
        }
    }
}

fn ask<T>(node: &Node, core: usize, errand: fn(Sender<T>) -> Errand) -> Result<T, Failure> {
    let (sender, answer) = mpsc::channel();
    node.cores[core].post(Mail::Chore(Chore::Backup(errand(sender))));
    receive(node, &answer)
}

/// Ends the captures. It waits for that, so that it cannot end those of the next backup.
pub fn release(node: &Node) {
    _ = (0..node.cores.len()).try_for_each(|core| ask(node, core, Errand::End));
}

/// Takes the shards in turn, so that none piles up old values while another is read.
fn read_memory(node: &Node, sink: &mut Sink<'_>) -> Result<(), Failure> {
    let mut cores: VecDeque<_> = (0..node.cores.len()).collect();
    while let Some(core) = cores.pop_front() {
        let captured = ask(node, core, Errand::Continue)?.ok_or(Failure::Outrun)?;
        cores.extend((!captured.is_last).then_some(core));
        captured.rows.into_iter().try_for_each(|(db, row)| row.each_piece(db, &mut *sink))?;
    }
    Ok(())
}

fn read_bucket(
    snapshot: &Snapshot,
    db: Db,
    bucket: u16,
    at: Millis,
    sink: &mut Sink<'_>,
) -> Result<(), Failure> {
    for row in snapshot.rows(db, bucket, None) {
        let row = row?;
        if row.deadline().is_some_and(|deadline| deadline < at) {
            continue;
        }
        let value = row.value()?;
        let stored = Head::of_stored(db, row.key(), row.kind(), row.deadline(), &value);
        let (head, id) = stored.map_err(|Malformed| snapshot.malformed())?;
        sink(Piece::Key(head))?;
        let Some(id) = id else { continue };
        let mut failure = None;
        let read = snapshot.elements(db, bucket, id, |name, value| {
            failure = sink(Piece::Element(name, value)).err();
            // The only way to stop it.
            if failure.is_some() { Err(Malformed) } else { Ok(()) }
        });
        failure.map_or_else(|| Ok(read?), Err)?;
    }
    Ok(())
}
