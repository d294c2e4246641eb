//! The client against a real server, through a network that fails, and against a server that lies.
#![cfg(feature = "tokio")]

mod blocking;
mod calls;
mod failures;
#[cfg(feature = "glommio")]
mod glommio;
mod hashes_and_sets;
mod loading;
mod near_cache;
mod proxy;
mod scripts;
mod secured;
mod sorted_sets;
mod support;
mod takeover;
mod waiting;
