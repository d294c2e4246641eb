//! A shard together with the clients that wait in it. It moves between cores as a whole.

use heatsink_engine::Shard;

use crate::lease::Leases;
use crate::node::Address;
use crate::protocol::{Protocol, Reply};

/// Who sent a request, and how to answer it later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub address: Address,
    pub protocol: Protocol,
    /// The id of a native request.
    pub request: u32,
    /// False inside MULTI, where a command that would wait has to answer at once.
    pub may_park: bool,
}

/// The reply to a request that was parked.
pub struct Answer {
    pub to: Address,
    pub reply: Reply,
}

impl Answer {
    pub fn new(caller: Caller, write: impl FnOnce(&mut Reply)) -> Self {
        let mut reply = Reply::new(caller.protocol);
        reply.begin(caller.request, || false);
        write(&mut reply);
        Self { to: caller.address, reply }
    }
}

pub struct Partition {
    pub data: Shard,
    pub leases: Leases,
    /// They go out once everything that the shard has shown so far is committed.
    pub answers: Vec<Answer>,
}

impl Partition {
    pub fn new(data: Shard) -> Box<Self> {
        Box::new(Self { data, leases: Leases::new(), answers: Vec::new() })
    }
}
