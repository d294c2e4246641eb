//! The rules of Redis Cluster about slots, and its errors.

use std::fmt::{self, Display};
use std::net::SocketAddr;

use heatsink_wire::{bucket_of_slot, slot};

use super::Table;
use crate::commands::{Call, CommandError, Outcome};

pub const CROSS_SLOT: CommandError = CommandError::Coded(
    "CROSSSLOT",
    std::borrow::Cow::Borrowed("Keys in request don't hash to the same slot"),
);

/// An address as Redis writes it, with no brackets around IPv6.
pub struct Endpoint(pub SocketAddr);

impl Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.0.ip(), self.0.port())
    }
}

/// The answer to a request for `key` that has not run, on a node that is not the key's primary.
#[cold]
pub fn redirect(table: &Table, key: &[u8]) -> CommandError {
    redirect_slot(table, slot(key))
}

pub fn redirect_slot(table: &Table, slot: u16) -> CommandError {
    match table.primary(bucket_of_slot(slot)) {
        Some(primary) if primary.up => {
            CommandError::Coded("MOVED", format!("{slot} {}", Endpoint(primary.address)).into())
        }
        Some(_) => CommandError::Coded("CLUSTERDOWN", "The cluster is down".into()),
        None => CommandError::Coded("CLUSTERDOWN", "Hash slot not served".into()),
    }
}

impl Call<'_> {
    /// The slot of the keys that it names. In a cluster, they have only one.
    pub fn slot(&self) -> Option<u16> {
        let first = self.resolved.command.keys.positions(self.args).next()?;
        Some(slot(self.args.at(first)))
    }

    /// The one slot of its keys and of the earlier ones of its transaction.
    pub fn slot_with(&self, earlier: Option<u16>) -> Outcome<Option<u16>> {
        match (earlier, self.slot()) {
            (Some(earlier), Some(slot)) if earlier != slot => Err(CROSS_SLOT),
            (earlier, slot) => Ok(earlier.or(slot)),
        }
    }
}
