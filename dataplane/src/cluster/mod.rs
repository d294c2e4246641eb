//! Several nodes as one store. All agreement is etcd's, and ends up in one [`Table`].

/// Whether the simulation has planted one of these bugs, to show that it would catch them.
#[cfg(test)]
macro_rules! planted {
    ($($bug:ident)|+) => {
        $(crate::cluster::simulation::is_planted(crate::cluster::simulation::Bug::$bug))||+
    };
}

/// Outside of unit tests there is no such thing.
#[cfg(not(test))]
macro_rules! planted {
    ($($bug:ident)|+) => {
        false
    };
}

pub mod controller;
mod doors;
pub(crate) mod etcd;
mod handle;
mod health;
mod membership;
mod proposal;
pub mod replica;
#[cfg(test)]
mod simulation;
mod slots;
pub mod zone;

pub use controller::Order;
pub(crate) use doors::{Doors, bucket_of};
pub use handle::Cluster;
pub(crate) use handle::ORDER_LIFE;
pub use health::Health;
pub(crate) use heatsink_engine::storage::boot_time;
pub use heatsink_wire::{Learner, Member, NodeId, Placement, Table};
pub(crate) use membership::Membership;
pub use membership::Refusal;
pub(crate) use membership::{Desk, Edit};
pub use proposal::{Change, Proposal};
pub use slots::redirect;
pub(crate) use slots::{CROSS_SLOT, Endpoint, redirect_slot};
