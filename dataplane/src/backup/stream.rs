//! The background executor's part: it compresses blocks, and answers `BACKUP.READ` with them.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::task::Poll;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use heatsink_engine::Value;

use super::format::{Encoder, Packer};
use super::source::{Failure, Source};
use super::{Backups, Running};
use crate::node::Node;
use crate::partition::{Answer, Caller};
use crate::protocol::Reply;
use crate::reactor::Mail;

/// How many blocks the thread reads ahead.
const BLOCKS_AHEAD: usize = 4;

/// Streams each of the node's backups. It is dropped on the executor, once the node has stopped.
pub async fn serve(node: Arc<Node>) -> Infallible {
    let sleeper = Sleeper(&node.backups);
    loop {
        let source = sleeper.until(|running| running.source.take()).await;
        let outcome = match Reading::start(&node, source) {
            Ok(reading) => stream(&node, &sleeper, reading).await,
            Err(error) => Err(Failure::Thread(error)),
        };
        let reader = sleeper.next_reader().await;
        // First, so that whoever has seen the end can start the next.
        node.backups.state().running = None;
        match (reader, outcome) {
            (None, _) => tracing::warn!("a backup was abandoned by its client"),
            (Some(reader), Ok(())) => answer(&node, reader, Reply::nil),
            (Some(reader), Err(failure)) => {
                tracing::warn!("a backup has failed: {failure}");
                answer(&node, reader, |reply| reply.error(format_args!("ERR {failure}")));
            }
        }
    }
}

/// Ends when the thread has, so that there is never more than one.
async fn stream(node: &Node, sleeper: &Sleeper<'_>, mut reading: Reading) -> Result<(), Failure> {
    let mut packer = Packer::default();
    loop {
        match sleeper.until(|running| reading.next(running.is_abandoned)).await {
            Message::End(outcome) => return outcome,
            Message::Block(block) => {
                let bytes = Bytes::from(packer.pack(&block));
                if let Some(reader) = sleeper.next_reader().await {
                    answer(node, reader, |reply| reply.value(Value::sharing_if_large(&bytes)));
                }
                // The executor has other work, and a fast reader would never let this wait.
                futures_lite::future::yield_now().await;
            }
        }
    }
}

fn answer(node: &Node, caller: Caller, write: impl FnOnce(&mut Reply)) {
    let core = &node.cores[usize::from(caller.address.core)];
    core.post(Mail::Answers(vec![Answer::new(caller, write)]));
}

enum Message {
    Block(Vec<u8>),
    End(Result<(), Failure>),
}

/// The thread that does what blocks: reading trees, and waiting for cores.
struct Reading {
    /// Dropping it makes the thread end at its next block.
    blocks: Option<Receiver<Vec<u8>>>,
    outcome: Receiver<Result<(), Failure>>,
    thread: Option<JoinHandle<()>>,
}

impl Reading {
    fn start(node: &Arc<Node>, source: Source) -> std::io::Result<Self> {
        let ((ahead, blocks), (end, outcome)) = (mpsc::sync_channel(BLOCKS_AHEAD), mpsc::channel());
        let shared = Arc::clone(node);
        let thread = thread::Builder::new().name("backup".into()).spawn(move || {
            let node = shared;
            let mut encoder = Encoder::new(|block| {
                ahead.send(block).map(|()| node.backups.wake()).or(Err(Failure::Unwanted))
            });
            let read = source.read(&node, &mut |piece| encoder.add(piece));
            _ = end.send(read.and_then(|()| encoder.finish()));
            drop(ahead);
            node.backups.wake();
        });
        let thread = thread.inspect_err(|_| super::source::release(node))?;
        Ok(Self { blocks: Some(blocks), outcome, thread: Some(thread) })
    }

    fn next(&mut self, is_abandoned: bool) -> Option<Message> {
        self.blocks.take_if(|_| is_abandoned);
        match self.blocks.as_ref().map(Receiver::try_recv) {
            Some(Ok(block)) => Some(Message::Block(block)),
            Some(Err(TryRecvError::Empty)) => None,
            _ => self.outcome.try_recv().ok().map(Message::End),
        }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.blocks = None;
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the backup thread had panicked");
        }
    }
}

/// Waits for changes that other threads make.
struct Sleeper<'a>(&'a Backups);

impl Sleeper<'_> {
    /// Waits until a backup runs and `probe` finds something.
    async fn until<T>(&self, mut probe: impl FnMut(&mut Running) -> Option<T>) -> T {
        poll_fn(|context| {
            let mut state = self.0.state();
            state.sleeper = Some(context.waker().clone());
            state.running.as_mut().and_then(&mut probe).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The next `BACKUP.READ`, unless the client has gone.
    async fn next_reader(&self) -> Option<Caller> {
        self.until(|it| if it.is_abandoned { Some(None) } else { it.reader.take().map(Some) }).await
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        self.0.state().sleeper = None;
    }
}
