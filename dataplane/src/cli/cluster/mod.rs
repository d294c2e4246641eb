//! `heatsink cluster`

mod status;

use std::io::{self, ErrorKind, Write};
use std::thread;
use std::time::{Duration, Instant};

use clap::{ArgMatches, Command, FromArgMatches, Subcommand};
use heatsink_engine::storage::Meter;

use super::link::{self, Link};
use super::progress::Progress;
use super::{Endpoint, Failure};
use crate::cluster::{Member, NodeId, ORDER_LIFE, Placement, Table};

const POLL: Duration = Duration::from_millis(50);

/// Show or change the cluster that a server is in
#[derive(Subcommand, Debug)]
enum Action {
    /// List the nodes, and say how the buckets are doing
    Status {
        #[command(flatten)]
        server: Endpoint,
        /// Print one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Move all data off a node, so that it can be stopped for good
    Drain {
        /// Its number or address [default: the node at --host and --port]
        node: Option<String>,
        #[command(flatten)]
        server: Endpoint,
        /// Let the node take its share again
        #[arg(long)]
        cancel: bool,
    },
    /// Drop a node that is down and will never return
    Forget {
        /// Its number or address
        node: String,
        #[command(flatten)]
        server: Endpoint,
        /// Even if it has the only copy of some buckets, whose keys are then lost
        #[arg(long)]
        lose_data: bool,
    },
}

pub(super) fn command() -> Command {
    let command = Command::new("cluster").subcommand_required(true).arg_required_else_help(true);
    Action::augment_subcommands(command)
}

pub(super) fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let action = Action::from_arg_matches(flags).expect("the flags are those of `command`");
    let (Action::Status { server, .. }
    | Action::Drain { server, .. }
    | Action::Forget { server, .. }) = &action;
    let mut contact = Contact::new(server)?;
    let report = match action {
        Action::Status { json, .. } => {
            let status = status::Status::new(&contact.info()?, &contact.table()?);
            if json { serde_json::to_string(&status)? } else { status.to_string() }
        }
        Action::Drain { node, cancel: false, .. } => {
            let node = contact.find(node.as_deref())?;
            contact.drain(&node)?
        }
        Action::Drain { node, .. } => {
            let id = contact.find(node.as_deref())?.id;
            let stays = |node: Option<&Member>| node.is_some_and(|node| !node.draining);
            contact.order("CLUSTER.DRAIN", id, Some("CANCEL"), stays)?;
            format!("Node {id} stays in the cluster, and takes its share again.")
        }
        Action::Forget { node, lose_data, .. } => {
            let id = contact.find(Some(&node))?.id;
            contact
                .order("CLUSTER.FORGET", id, lose_data.then_some("LOSEDATA"), |it| it.is_none())?;
            format!("Node {id} is forgotten.")
        }
    };
    match writeln!(io::stdout(), "{report}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// The answer to `CLUSTER INFO`.
struct Info(link::Info);

impl Info {
    fn text(&self, field: &str) -> &str {
        self.0.get(&format!("cluster_{field}")).unwrap_or_default()
    }

    fn node(&self, field: &str) -> Option<NodeId> {
        self.text(field).parse().ok().map(NodeId)
    }
}

/// The node that is asked.
struct Contact(Link);

impl Contact {
    fn new(server: &Endpoint) -> Result<Self, Failure> {
        let mut link = server.connect()?;
        if link.info("cluster")?.get("cluster_enabled") != Some("1") {
            return Err(link
                .error("it is a single node; start it with --etcd to join a cluster")
                .into());
        }
        Ok(Self(link))
    }

    fn info(&mut self) -> Result<Info, Failure> {
        Ok(Info(self.0.fields(&["CLUSTER", "INFO"])?))
    }

    fn table(&mut self) -> Result<Table, Failure> {
        Ok(Table::decode(&self.0.text(&["CLUSTER.TABLE"])?)?)
    }

    fn find(&mut self, name: Option<&str>) -> Result<Member, Failure> {
        let (me, table) = (self.info()?.node("my_node"), self.table()?);
        let is_named = |node: &Member| match name {
            Some(name) => name == node.id.to_string() || name.parse() == Ok(node.address),
            None => Some(node.id) == me,
        };
        let name = name.unwrap_or_default();
        let mut found = table.nodes.into_iter().filter(is_named);
        match (found.next(), found.next()) {
            (Some(node), None) => Ok(node),
            (Some(_), Some(_)) => {
                Err(format!("several nodes have had {name}; give a number").into())
            }
            (None, _) => Err(format!(
                "the cluster has no node {name:?}; `heatsink cluster status` lists them"
            )
            .into()),
        }
    }

    /// Gives an order until the table shows it. If it has become invalid, a repeat says why.
    fn order(
        &mut self,
        name: &str,
        id: NodeId,
        option: Option<&str>,
        is_done: impl Fn(Option<&Member>) -> bool,
    ) -> Result<(), Failure> {
        let number = id.to_string();
        let order: Vec<_> = [name, &number].into_iter().chain(option).collect();
        self.0.text(&order)?;
        let given = Instant::now();
        while !is_done(self.table()?.node(id)) {
            if given.elapsed() > ORDER_LIFE {
                self.0.text(&order)?;
                return Err(
                    "etcd has not taken the change yet; see `heatsink cluster status`".into()
                );
            }
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn drain(&mut self, &Member { id, address, .. }: &Member) -> Result<String, Failure> {
        let held = |table: &Table| {
            table.buckets.iter().filter(|it| it.holders().any(|node| node == id)).count() as u64
        };
        let (mut left, progress) = (held(&self.table()?), Progress::new());
        self.order("CLUSTER.DRAIN", id, None, |node| node.is_none_or(|node| node.draining))?;
        crate::logging::start_plain();
        tracing::info!("moving {left} buckets off node {id}; this goes on if you press Ctrl-C");
        progress.begin(&format!("Draining node {id}"), left);
        loop {
            let table = self.table()?;
            let now = held(&table);
            progress.advance(left.saturating_sub(now));
            left = left.min(now);
            let is_stuck = |it: &Placement| {
                it.in_sync().any(|it| it == id) && !it.in_sync().any(|it| table.is_up(it))
            };
            if now == 0 {
                return Ok(format!("Node {id} at {address} is drained, and can be stopped."));
            } else if table.node(id).is_some_and(|node| !node.draining) {
                return Err("the drain was cancelled".into());
            } else if table.buckets.iter().any(is_stuck) {
                let cause = "no running node has a copy of some of its buckets";
                return Err(format!("cannot drain node {id}: {cause}; start it again").into());
            }
            thread::sleep(POLL);
        }
    }
}
