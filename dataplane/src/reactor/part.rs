//! One shard's share of a ticket: requests on the way there, and replies on the way back.

use std::ops::Range;

use heatsink_engine::Db;

use super::connection::OUTPUT_PAUSE_BYTES;
use super::pool::Reusable;
use crate::commands::{Call, CommandError, PREFETCH, Ran, Resolved, Route, Run, View};
use crate::partition::Caller;
use crate::protocol::{Batch, Mark, Protocol, Reply};

/// The requests of one connection.
pub struct Group {
    pub caller: Caller,
    pub db: Db,
    pub requests: Range<usize>,
    /// From this request on, the connection's batch only reads, here and on every other shard.
    pub reads_from: usize,
}

/// How one request ended.
#[derive(Clone, Copy)]
pub struct Ending {
    mark: Mark,
    /// What a piece returned.
    pub number: i64,
    pub ran: Ran,
    /// It did not run, because the replies before it were large enough to pause its connection.
    pub put_off: bool,
}

/// Replies that can be taken out one by one.
#[derive(Default)]
pub struct Results {
    reply: Reply,
    endings: Vec<Ending>,
}

impl Results {
    #[inline]
    pub fn len(&self) -> usize {
        self.endings.len()
    }

    /// Runs a whole request, or one key's piece of a request whose route is [`Route::Pieces`].
    #[inline]
    pub fn run(&mut self, view: &mut View<'_>, call: &Call<'_>) -> Ran {
        let (command, reply) = (call.resolved.command, &mut self.reply);
        reply.protocol = view.caller.protocol;
        let (number, ran) = match (call.resolved.route, command.run) {
            (Route::Pieces, Run::EachKey(piece, _)) => {
                view.tally.requests += 1;
                let number = view.run_piece(piece, command.writes(), call.key(), call.args, reply);
                view.wake_waiters();
                (number, Ran::Replied)
            }
            _ => (0, view.run(call, reply)),
        };
        self.endings.push(Ending { mark: reply.mark(), number, ran, put_off: false });
        ran
    }

    /// Ends the requests before `end` as the last one has.
    fn skip_to(&mut self, end: usize) {
        self.endings.resize(end, *self.endings.last().expect("one has run"));
    }

    #[cold]
    fn refuse(&mut self, protocol: Protocol, error: &CommandError) {
        self.reply.protocol = protocol;
        self.reply.error(error);
        let mark = self.reply.mark();
        self.endings.push(Ending { mark, number: 0, ran: Ran::Replied, put_off: false });
    }

    fn put_off(&mut self) {
        let mark = self.reply.mark();
        self.endings.push(Ending { mark, number: 0, ran: Ran::Replied, put_off: true });
    }

    /// Adds the reply at `index` to `reply`.
    #[inline]
    pub fn copy(&self, index: usize, reply: &mut Reply) -> Ending {
        let start = index.checked_sub(1).map_or(Mark::default(), |last| self.endings[last].mark);
        reply.copy(&self.reply, start, self.endings[index].mark);
        self.endings[index]
    }

    pub fn clear(&mut self) {
        self.reply.clear();
        self.endings.clear();
    }

    pub fn footprint(&self) -> usize {
        self.reply.footprint() + self.endings.capacity() * size_of::<Ending>()
    }
}

/// With groups but no requests, it is the receipt for a loan.
#[derive(Default)]
pub struct Part {
    /// The core whose connections sent the requests.
    pub origin: usize,
    pub shard: usize,
    pub batch: Batch<Resolved>,
    pub groups: Vec<Group>,
    pub results: Results,
}

impl Part {
    /// Runs every request in a view of the part's shard.
    pub fn run(&mut self, view: &mut View<'_>) {
        let Self { batch, groups, results, .. } = self;
        let mut ahead =
            groups.iter().flat_map(|group| group.requests.clone().map(|at| (group.db, at)));
        let lease_time = view.lease_time();
        for group in groups.iter() {
            (view.db, view.caller) = (group.db, group.caller);
            let pause_at = results.reply.size() + OUTPUT_PAUSE_BYTES;
            for index in group.requests.clone() {
                if index % PREFETCH == 0 {
                    let shard = view.shards().next().expect("the view has one shard");
                    let mut window = [(0, 0); PREFETCH];
                    let len =
                        window.iter_mut().zip(&mut ahead).map(|(it, next)| *it = next).count();
                    let window = window[..len].iter().map(|&(db, at)| (db, batch.note(at), at));
                    shard.prefetch(window.clone().map(|(db, note, _)| (db, note.hash)));
                    let on_collections =
                        window.filter(|(_, note, _)| note.command.element.is_some());
                    shard.prefetch_elements(on_collections.filter_map(|(db, note, at)| {
                        Some((db, note.hash, Call::of(batch, at).element()?))
                    }));
                }
                if results.reply.size() > pause_at
                    && index >= group.reads_from
                    && batch.note(index).route != Route::Pieces
                {
                    results.put_off();
                    continue;
                }
                if let Some(now) = lease_time
                    && let Err(error) = view.check_served(&Call::of(batch, index), now)
                {
                    results.refuse(group.caller.protocol, &error);
                    continue;
                }
                view.caller.request = batch.id(index);
                if results.run(view, &Call::of(batch, index)) == Ran::Deferred {
                    // What the connection sent after the script must not run before it.
                    results.skip_to(group.requests.end);
                    view.tally.requests -= 1;
                    break;
                }
            }
        }
        view.tally.last_timed = None;
    }
}

impl Reusable for Part {
    fn reset(&mut self) {
        self.batch.clear();
        self.groups.clear();
        self.results.clear();
    }

    fn footprint(&self) -> usize {
        self.batch.capacity() + self.results.footprint()
    }
}
