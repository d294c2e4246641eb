//! The server's settings.
//!
//! Each is declared once, in `declared.rs`, and from there becomes a field of [`Values`], a flag,
//! a TOML key, a `HEATSINK_*` variable, a `CONFIG` name and a row of `docs/settings.md`.

mod cluster;
mod declared;
mod events;
mod format;
mod inert;
mod live;
pub(crate) mod machine;
#[cfg(test)]
mod manual;
mod memory;
mod secret;
mod sockets;
mod sources;

pub(crate) use cluster::show_zones;
pub use declared::{Engine, LogFormat, MAX_CORES, Values};
pub use events::Class;
pub use format::Invalid;
pub use live::{SettingError, Settings};
pub use memory::{Policy, Quotas, Victims};
pub use secret::{REDACTED, Secret, SecretFileError};
pub use sockets::ClientCertificates;
pub use sources::{LoadError, Origin, flags, load};
