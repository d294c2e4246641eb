//! Where the buckets should be: dealt by weight, over as many racks as can be, and as near as
//! possible to where they are.
//!
//! The deal seeks the least sum of `load² / weight`, which makes loads proportional to weights. It
//! starts from the present copies and moves one only if that lowers the sum, so a node that joins
//! takes its share, and nothing else moves.

use std::collections::{BTreeMap, VecDeque};

use crate::cluster::{Member, NodeId, Placement};

/// Where one bucket should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub primary: NodeId,
    /// The primary is among them.
    pub copies: Vec<NodeId>,
}

/// How many copies or primaries each node has, and what one more or one fewer does to the sum.
struct Loads {
    counts: Vec<u32>,
    weights: Vec<f64>,
}

impl Loads {
    fn new(nodes: &[&Member], holders: impl Iterator<Item = usize>) -> Self {
        let mut counts = vec![0; nodes.len()];
        holders.for_each(|node| counts[node] += 1);
        Self { counts, weights: nodes.iter().map(|node| node.weight.into()).collect() }
    }

    fn cost_of_adding(&self, node: usize) -> Cost {
        self.cost(node, 2 * self.counts[node] + 1)
    }

    fn gain_of_removing(&self, node: usize) -> Cost {
        self.cost(node, (2 * self.counts[node]).saturating_sub(1))
    }

    fn cost(&self, node: usize, step: u32) -> Cost {
        (f64::from(step) / self.weights[node]).to_bits()
    }

    fn shift(&mut self, from: usize, to: usize) {
        self.counts[from] -= 1;
        self.counts[to] += 1;
    }
}

/// The bits of a float that is not negative, which are ordered as it is.
type Cost = u64;

/// Breaks ties, so that a node shares its buckets with many others and its failure spreads thinly.
fn lot(bucket: usize, node: NodeId) -> u64 {
    let mixed = ((bucket as u64) << 32 | u64::from(node.0)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// A deal in the making. Nodes are known by their place in `nodes`.
struct Deal<'a> {
    nodes: &'a [&'a Member],
    racks: Vec<usize>,
    present: &'a [Placement],
    wanted: usize,
    /// How many of a bucket's copies have to be in a rack that has one already.
    repeats: usize,
    copies: Vec<Vec<usize>>,
    loads: Loads,
}

/// Deals `buckets` buckets of `copies` copies to `nodes`, which are in order and not none.
/// `present` is where the buckets are now, and is empty before the first deal.
pub fn deal(
    nodes: &[&Member],
    present: &[Placement],
    buckets: usize,
    copies: usize,
) -> Vec<Target> {
    let mut names = BTreeMap::new();
    let racks = nodes.iter().map(|node| {
        let next = names.len();
        *names.entry((&node.rack, node.rack.is_empty().then_some(node.id))).or_insert(next)
    });
    let racks = racks.collect();
    let wanted = copies.min(nodes.len());
    let holders = |bucket| present.get(bucket).into_iter().flat_map(Placement::holders);
    let copies: Vec<Vec<_>> =
        (0..buckets).map(|it| holders(it).filter_map(|id| place_of(nodes, id)).collect()).collect();
    let loads = Loads::new(nodes, copies.iter().flatten().copied());
    let repeats = wanted.saturating_sub(names.len());

    let mut deal = Deal { nodes, racks, present, wanted, repeats, copies, loads };
    (0..buckets).for_each(|bucket| deal.trim(bucket));
    (0..buckets).for_each(|bucket| deal.fill(bucket));
    while deal.level_copies() {}
    let primaries = deal.primaries();
    let target = |(copies, primary): (&Vec<usize>, usize)| Target {
        primary: nodes[primary].id,
        copies: copies.iter().map(|&node| nodes[node].id).collect(),
    };
    deal.copies.iter().zip(primaries).map(target).collect()
}

fn place_of(nodes: &[&Member], id: NodeId) -> Option<usize> {
    nodes.binary_search_by_key(&id, |node| node.id).ok()
}

impl Deal<'_> {
    /// What it takes to make `node` an in-sync copy of `bucket`: nothing, the rest of a copy, or all.
    fn distance(&self, bucket: usize, node: usize) -> u8 {
        let (id, Some(placement)) = (self.nodes[node].id, self.present.get(bucket)) else {
            return 2;
        };
        u8::from(placement.in_sync().all(|it| it != id))
            + u8::from(placement.holders().all(|it| it != id))
    }

    fn shares_rack(&self, copies: &[usize], node: usize) -> bool {
        copies.iter().any(|&other| other != node && self.racks[other] == self.racks[node])
    }

    fn repeats_in(&self, copies: &[usize]) -> usize {
        (1..copies.len()).filter(|&at| self.shares_rack(&copies[..at], copies[at])).count()
    }

    /// Whether `to` may hold a copy beside `copies`, or in place of the one on `from`.
    fn may_take(&self, copies: &[usize], from: Option<usize>, to: usize) -> bool {
        if copies.contains(&to) {
            return false;
        }
        let rack = self.racks[to];
        if copies.iter().all(|&other| Some(other) == from || self.racks[other] != rack) {
            return true;
        }
        let freed = from.is_some_and(|from| self.shares_rack(copies, from));
        self.repeats_in(copies) - usize::from(freed) < self.repeats
    }

    /// Drops copies that are too many, for the bucket or for a rack.
    fn trim(&mut self, bucket: usize) {
        loop {
            let copies = &self.copies[bucket];
            let crowded = self.repeats_in(copies) > self.repeats;
            if !crowded && copies.len() <= self.wanted {
                return;
            }
            let spare =
                copies.iter().copied().filter(|&it| !crowded || self.shares_rack(copies, it));
            let spare = spare
                .max_by_key(|&node| {
                    (self.loads.gain_of_removing(node), self.distance(bucket, node))
                })
                .expect("there is a copy too many");
            self.copies[bucket].retain(|&node| node != spare);
            self.loads.counts[spare] -= 1;
        }
    }

    fn fill(&mut self, bucket: usize) {
        while self.copies[bucket].len() < self.wanted {
            let node = (0..self.nodes.len())
                .filter(|&node| self.may_take(&self.copies[bucket], None, node))
                .min_by_key(|&it| (self.loads.cost_of_adding(it), lot(bucket, self.nodes[it].id)))
                .expect("a rack is unused, or one may be repeated");
            self.copies[bucket].push(node);
            self.loads.counts[node] += 1;
        }
    }

    /// Lets the emptiest nodes take copies from the fullest, and says whether any did.
    fn level_copies(&mut self) -> bool {
        let (mut takers, mut moved): (Vec<_>, _) = ((0..self.nodes.len()).collect(), false);
        while let Some(at) =
            (0..takers.len()).min_by_key(|&at| self.loads.cost_of_adding(takers[at]))
        {
            let to = takers[at];
            let Some((bucket, from)) = self.best_copy_for(to) else {
                takers.remove(at);
                continue;
            };
            self.copies[bucket].iter_mut().filter(|it| **it == from).for_each(|it| *it = to);
            self.loads.shift(from, to);
            moved = true;
        }
        moved
    }

    /// The bucket and the node from which `to` should take a copy, if that lowers the sum.
    fn best_copy_for(&self, to: usize) -> Option<(usize, usize)> {
        let gains: Vec<_> =
            (0..self.nodes.len()).map(|it| self.loads.gain_of_removing(it)).collect();
        let mut least = self.loads.cost_of_adding(to) + 1;
        if gains.iter().all(|&gain| gain < least) {
            return None;
        }
        let mut best = None;
        for (bucket, copies) in self.copies.iter().enumerate() {
            for &from in copies {
                if gains[from] >= least && self.may_take(copies, Some(from), to) {
                    least = gains[from];
                    let saved = 2 + self.distance(bucket, from) - self.distance(bucket, to);
                    let rank = (least, saved, lot(bucket, self.nodes[to].id));
                    best = best.max(Some((rank, bucket, from)));
                }
            }
        }
        best.map(|(_, bucket, from)| (bucket, from))
    }

    /// A primary for each bucket, from among its copies.
    fn primaries(&self) -> Vec<usize> {
        let kept = self.copies.iter().enumerate().map(|(bucket, copies)| {
            let placement = self.present.get(bucket)?;
            let primary = place_of(self.nodes, placement.successor.unwrap_or(placement.primary));
            primary.filter(|node| copies.contains(node))
        });
        let kept: Vec<_> = kept.collect();
        let mut loads = Loads::new(self.nodes, kept.iter().flatten().copied());
        let mut led = vec![Vec::new(); self.nodes.len()];
        for (bucket, kept) in kept.into_iter().enumerate() {
            let primary = kept.unwrap_or_else(|| {
                let rank =
                    |&node: &usize| (loads.cost_of_adding(node), self.distance(bucket, node));
                let node = self.copies[bucket].iter().copied().min_by_key(rank);
                node.inspect(|&node| loads.counts[node] += 1).expect("a bucket has a copy")
            });
            led[primary].push(bucket);
        }
        let mut givers: Vec<_> = (0..self.nodes.len()).collect();
        while let Some(at) = (0..givers.len()).max_by_key(|&at| loads.gain_of_removing(givers[at]))
        {
            if !self.shed_primary(givers[at], &mut led, &mut loads) {
                givers.remove(at);
            }
        }
        let mut primaries = vec![0; self.copies.len()];
        for (node, buckets) in led.iter().enumerate() {
            buckets.iter().for_each(|&bucket| primaries[bucket] = node);
        }
        primaries
    }

    /// Relieves `giver` of one bucket, by the shortest chain of hand-overs that ends at a node with
    /// too few. Chains are needed, as a node may share no bucket with that one.
    fn shed_primary(&self, giver: usize, led: &mut [Vec<usize>], loads: &mut Loads) -> bool {
        let gain = loads.gain_of_removing(giver);
        let mut reached_by = vec![None; self.nodes.len()];
        let mut queue = VecDeque::from([giver]);
        while let Some(from) = queue.pop_front() {
            for &bucket in &led[from] {
                for &to in &self.copies[bucket] {
                    if to != giver && reached_by[to].is_none() {
                        reached_by[to] = Some((from, bucket));
                        queue.push_back(to);
                    }
                }
            }
            let taker = queue.iter().copied().min_by_key(|&node| loads.cost_of_adding(node));
            let Some(mut to) = taker.filter(|&it| loads.cost_of_adding(it) < gain) else {
                continue;
            };
            loads.shift(giver, to);
            while let Some((from, bucket)) = reached_by[to] {
                led[from].retain(|&it| it != bucket);
                led[to].push(bucket);
                to = from;
            }
            return true;
        }
        false
    }
}
