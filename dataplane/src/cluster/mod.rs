//! Several nodes as one store. All agreement is etcd's, and ends up in one [`Table`].

mod handle;
mod proposal;
pub mod replica;
pub mod zone;

pub use handle::Cluster;
pub use heatsink_wire::{Learner, Member, NodeId, Placement, Table};
pub use proposal::{Change, Proposal};
