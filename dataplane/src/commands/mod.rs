//! Every command, written once against its arguments and a reply sink.

mod acl;
mod backup;
mod bitmaps;
mod catalog;
mod client;
mod cluster;
mod cold;
mod config;
mod connection;
pub mod databases;
mod deadline;
pub mod disk;
mod dispatch;
mod dump;
mod entries;
mod error;
mod expiry;
pub mod float;
mod hashes;
mod hot;
mod hyperloglog;
mod info;
mod keys;
mod lease;
mod lists;
pub mod manual;
pub mod memory;
mod notify;
mod observe;
pub mod parse;
pub mod peer;
mod pubsub;
mod refusals;
pub mod replication;
mod route;
mod scan;
mod scripts;
mod server;
mod sets;
mod sort;
mod sorted_sets;
mod spec;
mod streams;
mod strings;
pub mod table;
mod tools;
mod transaction;
mod view;
mod zone;

pub use cold::Need;
pub use dispatch::Admission;
pub use error::{CommandError, Outcome, excerpt};
pub use info::REDIS_VERSION;
pub use notify::Class;
pub use route::{MAX_KEY_BYTES, MAX_SPLIT_ARGS, Resolved, Route};
pub use sorted_sets::score::print as print_score;
pub use spec::{Arity, Command, Effect, Element, Flag, Gather, Handler, Keys, Piece, Run};
pub use table::Recent;
pub use view::{Call, Context, Ran, Tally, View};

/// How many keys are prefetched together, so that their cache misses overlap.
pub const PREFETCH: usize = 32;

/// The most that one command may copy into its reply.
pub const MAX_REPLY_BYTES: usize = 1 << 30;
