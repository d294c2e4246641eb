//! Several nodes as one store. All agreement is etcd's, and ends up in one [`Table`].

pub mod controller;
mod doors;
pub(crate) mod etcd;
mod handle;
mod health;
mod membership;
mod proposal;
pub mod replica;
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
