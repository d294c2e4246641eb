//! Asks the server for its statistics.

use std::time::{Duration, Instant};

use heatsink_client::Command;
use heatsink_client::blocking::Client;

use super::overview::{Overview, Totals};
use super::{Error, Sort};
use crate::cli::Endpoint;

/// The live view takes no keys while it waits for the server.
const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Watcher {
    client: Client,
    server: String,
    /// What the next look's rates are measured from.
    last: (Instant, Totals),
}

impl Watcher {
    pub fn connect(server: &Endpoint) -> Result<Self, Error> {
        let client = Client::connect(server.config()?.timeout(TIMEOUT).fail_fast(true))?;
        let last = totals(&client)?;
        Ok(Self { client, server: server.place().to_string(), last })
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    /// The load since the last look, and the `count` busiest keys.
    pub fn look(&mut self, sort: Sort, count: u16) -> Result<Overview, Error> {
        let keys = self.client.hot_list(sort.order(), count.into())?;
        let (then, before) = std::mem::replace(&mut self.last, totals(&self.client)?);
        let (now, after) = &self.last;
        Ok(Overview::new(self.server.clone(), &before, after, *now - then, keys))
    }
}

fn totals(client: &Client) -> Result<(Instant, Totals), Error> {
    let info = client.call(Command::new("INFO").arg("heatsink"))?.value.into_text()?;
    Ok((Instant::now(), Totals::parse(&info)?))
}
