//! A large cluster, simulated: each client is a real [`Router`], and each node only counts.

use std::sync::Arc;
use std::time::Duration;

use heatsink_client::routing::{Outcome, Route, Router, Trip};
use heatsink_wire::{BUCKETS, Member, NodeId, Placement, Table};

use super::{HOT_SHARE, imbalance};

/// Each client reads at this pace, for longer than it stays in its zone without a return.
const READ_GAP: Duration = Duration::from_millis(5);
const READS: u32 = 1_000;
const HOT_BUCKET: u16 = 0;

/// How clients come by their zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dealing {
    /// As they do: the node that the router names counts them.
    InTurn,
    AtRandom,
}

pub struct Point {
    pub zones: usize,
    pub clients: usize,
    pub dealing: Dealing,
    /// The standard deviation of the zones' hits, as a share of their mean.
    pub deviation: f64,
    /// The reads of the busiest node, hot and cold, as a multiple of the mean.
    pub imbalance: f64,
}

fn table(nodes: usize, zones: usize) -> Table {
    let member = |nth: usize| Member {
        zone: nth < zones,
        ..Member::new(NodeId(nth as u32), ([127, 0, 0, 1], nth as u16).into(), 1)
    };
    let placement = |bucket: usize| Placement::new(NodeId((bucket % nodes) as u32), Vec::new());
    let (nodes, buckets) =
        ((0..nodes).map(member).collect(), (0..BUCKETS).map(placement).collect());
    Table { version: 1, nodes, buckets, ..Table::new(1, 0, 1) }
}

pub fn run(nodes: usize, zones: usize, clients: usize, dealing: Dealing) -> Point {
    let (table, mut random) =
        (Arc::new(table(nodes, zones)), fastrand::Rng::with_seed(zones as u64));
    let (mut loads, mut hits, mut tickets) = (vec![0.0; nodes], vec![0.0; zones], vec![0; nodes]);
    for _ in 0..clients {
        let mut router = Router::new(Arc::clone(&table), Duration::ZERO, random.u64(..));
        for now in (0..READS).map(|nth| READ_GAP * nth) {
            let hot = random.f64() < HOT_SHARE;
            let mut trip = match hot {
                true => Trip::copyable(HOT_BUCKET, b"hot"),
                false => Trip::copyable(random.u16(..BUCKETS as u16), b"cold"),
            };
            match router.route(&mut trip, now) {
                Route::Owner(target) => loads[target.node.0 as usize] += 1.0,
                Route::Zone(target, _) => hits[target.node.0 as usize] += 1.0,
                Route::Nowhere => unreachable!("every bucket has a primary"),
            }
            if !trip.is_routine(Outcome::Answered { hot }) {
                router.judge(&mut trip, Outcome::Answered { hot }, now);
            }
            if let Some(dealer) = router.dealer() {
                let dealt = &mut tickets[dealer.node.0 as usize];
                router.take_ticket(if dealing == Dealing::InTurn {
                    *dealt
                } else {
                    random.u64(..)
                });
                *dealt += 1;
            }
        }
    }
    loads.iter_mut().zip(&hits).for_each(|(load, hits)| *load += hits);
    let mean = hits.iter().sum::<f64>() / zones as f64;
    let variance = hits.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / zones as f64;
    Point {
        zones,
        clients,
        dealing,
        deviation: variance.sqrt() / mean,
        imbalance: imbalance(&loads),
    }
}

#[test]
fn dealing_is_even_where_choosing_at_random_deviates_as_theory_says() {
    let (zones, clients) = (20, 200);
    let [dealt, random] =
        [Dealing::InTurn, Dealing::AtRandom].map(|it| run(zones, zones, clients, it));
    assert!(dealt.deviation < 0.01 && dealt.imbalance < 1.15);
    let theory = ((zones - 1) as f64 / clients as f64).sqrt();
    assert!((0.6..1.4).contains(&(random.deviation / theory)), "{}", random.deviation);
    assert!(run(4, 1, 64, Dealing::InTurn).imbalance > 3.6);
}
