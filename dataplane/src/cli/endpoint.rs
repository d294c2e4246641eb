//! The arguments that name a server, shared by the subcommands that talk to one.

use clap::Args;

use super::link::{Link, LinkError};

/// Where the server is.
#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
pub struct Endpoint {
    /// The server's name or address
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The server's port
    #[arg(long, default_value_t = 6379)]
    pub port: u16,
}

impl Endpoint {
    /// Opens a RESP connection, and makes sure that Heatsink is at its other end.
    pub(super) fn connect(&self) -> Result<Link, LinkError> {
        let mut link = Link::open(&self.host, self.port)?;
        if link.info("heatsink")?.get("heatsink_version").is_none() {
            return Err(link.error("it is not Heatsink; check --host and --port"));
        }
        Ok(link)
    }
}
