//! The client for Heatsink, a key-value server that stays fast when all traffic lands on one key.
//!
//! | To | Use |
//! |---|---|
//! | Call from tokio or glommio | [`Client`] |
//! | Call from plain threads | `blocking::Client` |
//! | Set timeouts, the database, the near cache | [`Config`], or a URL |
//! | Load a missing value once, across processes | [`Client::get_or_load`] |
//! | Run commands in order, or atomically | [`Pipeline`] |
//! | Send a command that has no method | [`Client::call`] |
//!
//! Calls time out, and connections are made again, by themselves. A read that loses its connection
//! is retried. A write is never sent twice: if its reply is lost, the error is
//! [`Error::UnknownOutcome`].
//!
//! # Features
//!
//! - `tokio`, on by default: `Client::connect` and the blocking client.
//! - `glommio`: `Client::connect_glommio`.

#[cfg(not(any(feature = "tokio", feature = "glommio")))]
compile_error!("heatsink-client needs a runtime: turn on its `tokio` or its `glommio` feature");

#[cfg(feature = "tokio")]
pub mod blocking;
mod calls;
mod client;
mod clock;
mod cluster;
mod command;
mod config;
mod engine;
mod error;
mod hashes;
mod hot;
mod lists;
mod load;
mod login;
mod machine;
mod net;
mod pipeline;
mod profile;
pub mod routing;
mod scripts;
mod sets;
mod sorted_sets;
mod streams;
mod strings;
mod url;
mod value;
mod waiting;

pub use bytes::Bytes;
pub use client::Client;
pub use command::{Arg, Command};
pub use config::{Config, IntoConfig};
pub use error::{Error, Result, ServerError};
pub use heatsink_wire::tls::{Pem, Tls};
pub use hot::{HotKey, HotOrder, Mark, Marked};
pub use lists::End;
pub use load::{LoadError, LoadOptions, NOT_FOUND};
pub use pipeline::{Pipeline, Queued, Replies};
pub use scripts::Script;
pub use sorted_sets::{Order, Scored};
pub use streams::{EntryId, StreamEntry};
pub use strings::{Counted, SetOptions, Ttl};
pub use value::{Reply, Value};
