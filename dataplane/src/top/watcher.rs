//! Asks the server for its statistics, and in a cluster every other node too.

use std::time::{Duration, Instant};

use heatsink_client::blocking::Client;
use heatsink_client::{Command, Config, HotKey};

use super::nodes::Nodes;
use super::overview::{Overview, Totals};
use super::{Error, Sort};
use crate::cli::Endpoint;
use crate::cluster::Table;

/// The live view takes no keys while it waits for the server.
const TIMEOUT: Duration = Duration::from_secs(3);

/// A connection to one node.
pub struct Probe {
    client: Client,
    /// What the next look's rates are measured from.
    last: (Instant, Totals),
}

impl Probe {
    pub fn connect(config: Config) -> Result<Self, Error> {
        let client = Client::connect(config.timeout(TIMEOUT).fail_fast(true))?;
        Ok(Self { last: totals(&client)?, client })
    }

    /// The load since the last look.
    pub fn look(&mut self, server: String, keys: Vec<HotKey>) -> Result<Overview, Error> {
        let (then, before) = std::mem::replace(&mut self.last, totals(&self.client)?);
        let (now, after) = &self.last;
        Ok(Overview::new(server, &before, after, *now - then, keys))
    }

    fn table(&self) -> Result<Option<Table>, Error> {
        if !self.last.1.is_in_cluster {
            return Ok(None);
        }
        let table = self.client.call(Command::new("CLUSTER.TABLE"))?.value.into_bytes()?;
        Table::decode(&table).map(Some).map_err(|_| Error::Info("the cluster's table".into()))
    }
}

fn totals(client: &Client) -> Result<(Instant, Totals), Error> {
    let request = Command::new("INFO").arg("heatsink").arg("replication").arg("cluster");
    let info = client.call(request)?.value.into_text()?;
    Ok((Instant::now(), Totals::parse(&info)?))
}

pub struct Watcher {
    endpoint: Endpoint,
    server: String,
    probe: Probe,
    nodes: Nodes,
}

impl Watcher {
    pub fn connect(endpoint: Endpoint) -> Result<Self, Error> {
        let (server, probe) = (endpoint.place().to_string(), Probe::connect(endpoint.config()?)?);
        let mut nodes = Nodes::default();
        nodes.table = probe.table()?;
        nodes.look(&endpoint);
        Ok(Self { endpoint, server, probe, nodes })
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    /// The load since the last look, and the `count` busiest keys of all nodes.
    pub fn look(&mut self, sort: Sort, count: u16) -> Result<Overview, Error> {
        self.nodes.table = self.probe.table()?;
        let keys = match self.probe.client.hot_list(sort.order(), count.into()) {
            // A node has just gone, which its own line will show.
            Err(_) if self.nodes.table.is_some() => Vec::new(),
            keys => keys?,
        };
        let overview = self.probe.look(self.server.clone(), keys)?;
        Ok(Overview { nodes: self.nodes.look(&self.endpoint), ..overview })
    }
}
