//! A cluster as the client sees it: the router, the links that it has needed, and the task that
//! keeps its table current.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use futures_lite::future;
use heatsink_wire::Table;
use tokio::sync::Notify;

use super::driver::Driver;
use super::{Link, Node, Place};
use crate::machine::{Commands, Patience, Request};
use crate::profile::Effect;
use crate::routing::{Next, Outcome, Router, Target, Trip};
use crate::{Command, Config, Error, Result, Value};

/// The milliseconds between two questions for a newer table, while nothing suggests one.
const POLL_MS: std::ops::Range<u64> = 500..1_000;
/// The least time between two such questions.
const POLL_GAP: Duration = Duration::from_millis(25);
/// How long a node gets to answer one, before another is asked.
const POLL_LIMIT: Duration = Duration::from_millis(500);

/// A link that closes once neither the cluster nor a call has a use for it.
pub(crate) struct Tenancy(Arc<Link>);

impl Deref for Tenancy {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.0
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.close();
    }
}

pub(crate) struct Chart {
    pub router: Router,
    links: BTreeMap<Place, Arc<Tenancy>>,
    closed: bool,
}

impl Chart {
    pub fn place(&self, target: Target) -> Option<Place> {
        let address = self.router.table().node(target.node)?.address;
        Some(Place { address: Some(address), core: target.core })
    }

    /// Some core of a node that is running.
    pub fn any_place(&self) -> Option<Place> {
        let nodes = &self.router.table().nodes;
        let (before, after) = nodes.split_at(fastrand::usize(..=nodes.len()));
        let node = after.iter().chain(before).find(|node| node.up)?;
        Some(Place { address: Some(node.address), core: fastrand::u16(..node.cores) })
    }
}

pub(crate) struct Cluster {
    chart: RwLock<Chart>,
    /// That of the link to the address which the client was given.
    pub home: Place,
    /// How old a copy from a zone may be. The near cache has the rest of `max_staleness`.
    pub zone_staleness: Duration,
    origin: Instant,
    errand: Notify,
}

impl Cluster {
    /// A cluster of which nothing is known but one link.
    pub(super) fn new(config: &Config, core: u16, link: Arc<Link>) -> Self {
        let (home, zone_staleness) = (Place { address: None, core }, config.max_staleness / 2);
        let router = Router::new(Arc::new(Table::new(0, 0, 1)), zone_staleness, fastrand::u64(..));
        let links = BTreeMap::from([(home, Arc::new(Tenancy(link)))]);
        let chart = RwLock::new(Chart { router, links, closed: false });
        Self { chart, home, zone_staleness, origin: Instant::now(), errand: Notify::new() }
    }

    /// The router's time.
    #[inline]
    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    #[inline]
    pub fn chart(&self) -> RwLockReadGuard<'_, Chart> {
        self.chart.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn chart_mut(&self) -> RwLockWriteGuard<'_, Chart> {
        self.chart.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// See [`Router::judge`].
    #[inline]
    pub fn judge(&self, trip: &mut Trip, outcome: Outcome, effect: Effect) -> Next {
        if trip.is_routine(outcome) {
            return Next::Done;
        }
        let (mut chart, now) = (self.chart_mut(), self.now());
        if effect == Effect::WritesAnything {
            chart.router.wrote_everywhere(now);
        }
        let next = chart.router.judge(trip, outcome, now);
        if chart.router.has_errand() {
            self.errand.notify_one();
        }
        next
    }

    /// The link to `place`, which is opened when it is first needed.
    pub fn link(&self, node: &Arc<Node>, place: Place) -> Result<Arc<Tenancy>> {
        if let Some(link) = self.chart().links.get(&place) {
            return Ok(Arc::clone(link));
        }
        let mut chart = self.chart_mut();
        if let Some(link) = chart.links.get(&place) {
            return Ok(Arc::clone(link));
        } else if chart.closed {
            return Err(Error::Closed);
        }
        let link = Arc::new(Tenancy(Arc::new(Link::new(&node.config))));
        chart.links.insert(place, Arc::clone(&link));
        drop(chart);
        node.executor.drive(Driver::new(Arc::clone(node), place, Arc::clone(&link.0)));
        Ok(link)
    }

    async fn ask(
        &self,
        node: &Arc<Node>,
        place: Place,
        command: Command,
        timeout: Duration,
    ) -> Result<Value> {
        let (commands, patience) = (Commands::One(command), Patience { timeout, fail_fast: true });
        let request = Request { commands, effect: Effect::Reads, patience };
        self.link(node, place)?.exchange(request).await?.0.value.into_result()
    }

    /// Asks one node for a newer table, and says whether it had one.
    pub(super) async fn refresh(
        &self,
        node: &Arc<Node>,
        source: Place,
        timeout: Duration,
    ) -> Result<bool> {
        let known = self.chart().router.table().version;
        let command = Command::read("CLUSTER.TABLE").arg(known);
        let Some(bytes) = self.ask(node, source, command, timeout).await?.into_optional_bytes()?
        else {
            return Ok(false);
        };
        let table = Arc::new(Table::decode(&bytes)?);
        let mut chart = self.chart_mut();
        if !chart.router.adopt(Arc::clone(&table)) {
            return Ok(false);
        }
        let is_gone =
            |place: &Place| place.address.is_some_and(|it| !serves(&table, it, place.core));
        let gone: Vec<_> = chart.links.extract_if(.., |place, _| is_gone(place)).collect();
        drop(chart);
        node.close_idle_lines(is_gone);
        gone.iter()
            .for_each(|(_, link)| link.recall(&Error::lost("the node has left the cluster")));
        Ok(true)
    }

    /// Fetches tables and the zone's ticket, until the client is closed.
    pub(super) async fn follow(&self, node: &Arc<Node>) {
        let mut source = self.home;
        loop {
            let poll = Instant::now() + Duration::from_millis(fastrand::u64(POLL_MS));
            future::or(self.errand.notified(), node.executor.sleep_until(poll)).await;
            let (is_doubted, dealer) = match &mut *self.chart_mut() {
                Chart { closed: true, .. } => return,
                chart => {
                    (chart.router.take_doubt(), chart.router.dealer().map(|it| chart.place(it)))
                }
            };
            if let Some(dealer) = dealer.flatten() {
                let ticket = self.ask(node, dealer, Command::read("ZONE.JOIN"), POLL_LIMIT).await;
                if let Ok(ticket) = ticket.and_then(Value::into_count) {
                    self.chart_mut().router.take_ticket(ticket);
                }
            }
            // A node that has lost touch with etcd still answers, but never has news.
            let found = self.refresh(node, source, POLL_LIMIT).await;
            if found.is_err() || (is_doubted && found == Ok(false)) {
                let other = self.chart().any_place().filter(|_| fastrand::u8(..4) > 0);
                source = other.unwrap_or(self.home);
            }
            node.executor.sleep_until(Instant::now() + POLL_GAP).await;
        }
    }

    pub(super) fn close(&self) {
        let mut chart = self.chart_mut();
        chart.closed = true;
        let links = std::mem::take(&mut chart.links);
        drop(chart);
        links.values().for_each(|link| link.close());
        self.errand.notify_one();
    }
}

/// Whether there is such a core, and calls may have to go to it.
fn serves(table: &Table, address: SocketAddr, core: u16) -> bool {
    let mut nodes = table.nodes.iter().filter(|node| node.address == address && core < node.cores);
    nodes.any(|node| node.up || table.buckets.iter().any(|bucket| bucket.primary == node.id))
}
