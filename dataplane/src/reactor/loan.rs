//! Work whose steps depend on each other runs on its connection's core, with borrowed shards.

use std::sync::Arc;

use heatsink_engine::Millis;
use heatsink_engine::storage::Seq;

use super::Reactor;
use super::commit::Release;
use super::connection::{Connection, Phase, Unit};
use super::mail::Mail;
use super::order::{Scattered, Work, transaction};
use super::part::{Group, Part};
use super::serve::Holding;
use crate::commands::View;
use crate::memory::Occasion;
use crate::partition::{Caller, Partition};
use crate::shard_set::ShardSet;

/// Connections that need shards.
#[derive(Default)]
struct Borrowers {
    callers: Vec<Caller>,
    shards: ShardSet,
}

/// A loan that has its ticket.
struct Loan {
    borrowers: Borrowers,
    ticket: u64,
    work: Arc<Scattered>,
    /// Each shard that has arrived, and how far its log was committed.
    arrived: Vec<(usize, Seq)>,
}

/// A core has one loan at a time, which all its connections of one turn share.
pub struct Loans {
    next: Borrowers,
    current: Option<Loan>,
    /// A loan is being asked for or run, which a script may interrupt with turns.
    is_busy: bool,
    /// By shard.
    partitions: Vec<Option<Box<Partition>>>,
}

impl Loans {
    pub fn new(shards: usize) -> Self {
        let partitions = std::iter::repeat_with(|| None).take(shards).collect();
        Self { next: Borrowers::default(), current: None, is_busy: false, partitions }
    }

    /// Whether connections or waiters need a loan that could be asked for now.
    pub fn is_wanted(&self) -> bool {
        self.current.is_none() && !self.is_busy && !self.next.shards.is_empty()
    }

    /// Whether a script that runs in a loan may be giving this turn.
    pub fn is_running(&self) -> bool {
        self.is_busy
    }

    /// Adds to the next loan what the waiters of the partition's stalled keys need.
    #[inline]
    pub fn want_for(&mut self, partition: &mut Partition) {
        if let Some(shards) = partition.waiters.take_wanted() {
            self.next.shards = self.next.shards.union(shards);
        }
    }
}

impl Reactor {
    /// Adds the connection to the next loan. Only the requests that it has decoded by now will
    /// run in it: the loan takes effect when its ticket is published, before later ones are sent.
    pub(super) fn borrow(&mut self, connection: &mut Connection, shards: ShardSet, unit: Unit) {
        let next = &mut self.loans.next;
        next.callers.push(connection.caller());
        next.shards = next.shards.union(shards);
        connection.flight.insert(self.flights.take()).unit = Some(unit);
    }

    pub(super) fn ask_for_loan(&mut self) {
        if self.loans.is_wanted() {
            let borrowers = std::mem::take(&mut self.loans.next);
            let work = Arc::new(Scattered::loan(borrowers.shards, self.core));
            self.loans.is_busy = true;
            let ticket = self.publish(Work::Shards(work.clone()), borrowers.shards);
            self.loans.is_busy = false;
            self.loans.current = Some(Loan { borrowers, ticket, work, arrived: Vec::new() });
        }
    }

    /// Takes in a shard, and runs the loan if that was the last.
    pub(super) fn borrowed(&mut self, shard: usize, partition: Box<Partition>, committed: Seq) {
        if self.loans.is_busy {
            return self.send(self.core, Mail::Lend { shard, partition, committed });
        }
        self.loans.partitions[shard] = Some(partition);
        let loan = self.loans.current.as_mut().expect("a shard comes only for a loan");
        loan.arrived.push((shard, committed));
        if let Some(loan) =
            self.loans.current.take_if(|it| it.arrived.len() == it.borrowers.shards.len())
        {
            let mut partitions = std::mem::take(&mut self.loans.partitions);
            self.loans.is_busy = true;
            self.run_loan(&loan, &mut partitions);
            self.loans.is_busy = false;
            self.end_loan(&loan, &mut partitions);
            self.loans.partitions = partitions;
        }
    }

    fn run_loan(&mut self, loan: &Loan, partitions: &mut [Option<Box<Partition>>]) {
        self.tally.wrote = false;
        // The shards come with the ticket's time. The clock's could be ahead of later tickets.
        let now = partitions.iter().flatten().fold(0, |now, it| it.data.now().max(now));
        self.resume_waiters(partitions, now);
        for caller in &loan.borrowers.callers {
            self.read_clock();
            let own_time = std::mem::replace(&mut self.now_millis, now);
            self.with_connection(caller.address.slot, |this, connection| {
                if connection.phase != Phase::Serving {
                    return;
                }
                let mut flight = connection.flight.take().expect("it waits for the loan");
                let mut inbox = connection.inbox.take().expect("the inbox stays during a flight");
                let unit = flight.unit.as_mut().expect("a flight has its unit");
                this.run_here(
                    connection,
                    &mut inbox,
                    unit,
                    Holding::Loan(loan.borrowers.shards, partitions),
                );
                (connection.flight, connection.inbox) = (Some(flight), Some(inbox));
            });
            self.now_millis = own_time.max(now);
        }
        loan.work.applied();
    }

    fn resume_waiters(&mut self, partitions: &mut [Option<Box<Partition>>], now: Millis) {
        let (caller, node) = (Caller::NOBODY, &self.node);
        let mut view = View { partitions, db: 0, now, caller, node, tally: &mut self.tally };
        view.advance();
        view.resume_waiters();
        // A write makes the loan a transaction, so any of its shards' logs speaks for all.
        let partition = partitions.iter_mut().flatten().next().expect("a loan has a shard");
        partition.publications.append(&mut self.tally.publications);
    }

    /// Sends the shards home. The replies wait for a receipt from each that showed anything
    /// uncommitted.
    fn end_loan(&mut self, loan: &Loan, partitions: &mut [Option<Box<Partition>>]) {
        let Borrowers { callers, shards } = &loan.borrowers;
        let spans_shards = self.tally.wrote && shards.len() > 1 && self.log.is_some();
        let transaction = spans_shards.then(|| transaction(loan.ticket, *shards));
        for partition in partitions.iter_mut().flatten() {
            partition.settle_writes();
            if transaction.is_some() {
                partition.data.seal(transaction.clone());
            }
        }
        if let Some(client) = self.tally.backup.take() {
            crate::backup::cut(&self.node, client, partitions);
        }
        let mut receipts = 0;
        for &(shard, committed) in &loan.arrived {
            let mut partition = partitions[shard].take().expect("the shard has arrived");
            let gate = partition.data.take_gate();
            let receipt = (gate > committed && !callers.is_empty()).then(|| {
                let mut receipt = self.parts.take();
                (receipt.origin, receipt.shard) = (self.core, shard);
                receipt.groups.extend(callers.iter().map(|&caller| Group {
                    caller,
                    db: 0,
                    requests: 0..0,
                    reads_from: 0,
                }));
                receipts += 1;
                receipt
            });
            self.send(shard, Mail::Return { partition, gate, receipt });
        }
        for caller in callers {
            self.with_connection(caller.address.slot, |this, connection| {
                connection.flight.as_mut().expect("it waits for the loan").awaited = receipts;
                if receipts == 0 {
                    this.land(connection);
                }
            });
        }
    }

    /// Takes the core's own shard back.
    pub(super) fn returned(
        &mut self,
        mut partition: Box<Partition>,
        gate: Seq,
        receipt: Option<Box<Part>>,
    ) {
        partition.data.set_merge_policy(self.merge_policy());
        self.loans.want_for(&mut partition);
        self.own[0] = Some(partition);
        self.notice_lent_writes();
        self.hold_answers(gate);
        if let Some(receipt) = receipt {
            self.hold(gate, Release::Mail(receipt.origin, Mail::Part(receipt)));
        }
        self.do_chores();
        self.receive_rows();
        self.replicate();
        self.upkeep_if_due();
        self.trim_cache();
        // While loans follow each other without a gap, no turn starts or ends with the shard here.
        self.follow_memory(Occasion::Between);
        self.follow_congestion();
    }
}
