//! A shard together with the clients that wait in it. It moves between cores as a whole.

use std::sync::Arc;

use heatsink_engine::{OwnedKey, Shard};

use crate::access::Actor;
use crate::blocking::Waiters;
use crate::cluster::replica::Replica;
use crate::lease::Leases;
use crate::memory::Account;
use crate::node::Address;
use crate::protocol::{Protocol, Reply};
use crate::pubsub::Publication;
use crate::tracking::Readers;

/// Who sent a request, and how to answer it later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub address: Address,
    pub protocol: Protocol,
    pub actor: Actor,
    /// The id of a native request.
    pub request: u32,
    /// False inside MULTI, where a command that would wait has to answer at once.
    pub may_park: bool,
    /// It caches what it reads, and has to be told when that changes.
    pub tracked: bool,
}

impl Caller {
    /// Stands in for a client where a core acts by itself. No connection has this id.
    pub const NOBODY: Self = Self {
        address: Address { core: 0, slot: 0, client: 0 },
        protocol: Protocol::Resp2,
        actor: Actor::SERVER,
        request: 0,
        may_park: true,
        tracked: false,
    };
}

/// The reply to a request that was parked.
pub struct Answer {
    pub to: Address,
    pub reply: Reply,
    /// The key whose value it has, if the caller's right to that has yet to be checked again.
    pub shows: Option<(Caller, Arc<OwnedKey>)>,
}

impl Answer {
    pub fn new(caller: Caller, write: impl FnOnce(&mut Reply)) -> Self {
        let mut reply = Reply::new(caller.protocol);
        reply.begin(caller.request, || false);
        write(&mut reply);
        Self { to: caller.address, reply, shows: None }
    }
}

pub struct Partition {
    pub data: Shard,
    pub leases: Leases,
    pub waiters: Waiters,
    pub readers: Readers,
    /// Absent outside a cluster.
    pub replica: Option<Box<Replica>>,
    /// They go out once everything that the shard has shown so far is committed.
    pub answers: Vec<Answer>,
    /// Messages about writes that a loan made for waiters. They go out with the answers.
    pub publications: Vec<Publication>,
    pub account: Account,
}

impl Partition {
    /// The node's shard of this number.
    pub fn numbered(shard: usize, data: Shard) -> Box<Self> {
        let mut partition = Self::new(data);
        partition.account = Account::of_shard(shard);
        partition
    }

    pub fn new(data: Shard) -> Box<Self> {
        Box::new(Self {
            data,
            leases: Leases::new(),
            waiters: Waiters::default(),
            readers: Readers::default(),
            replica: None,
            answers: Vec::new(),
            publications: Vec::new(),
            account: Account::default(),
        })
    }
}
