//! The controller against primaries that do as they are asked.

use std::net::{Ipv4Addr, SocketAddr};

use heatsink_wire::BUCKETS;
use proptest::prelude::*;

use super::steer::MAX_COPIES_UNDER_WAY;
use super::*;
use crate::cluster::{Change, Health, Proposal};
use crate::settings::Engine;

const PATIENCE: Duration = Duration::from_secs(3);

struct World {
    table: Table,
    controller: Controller,
    present: BTreeSet<NodeId>,
    /// Copies begun, and hand-overs asked for.
    copied: usize,
    handed: usize,
}

impl World {
    fn new(buckets: usize, replicas: u8, nodes: &[(u16, &str)]) -> Self {
        let mut world = Self {
            table: Table::new(7, replicas, 2.min(replicas + 1)),
            controller: Controller::new(buckets, PATIENCE),
            present: BTreeSet::new(),
            copied: 0,
            handed: 0,
        };
        nodes.iter().for_each(|&(weight, rack)| _ = world.join(weight, rack));
        world.settle();
        world
    }

    fn even(buckets: usize, nodes: usize) -> Self {
        Self::new(buckets, 2, &vec![(1, ""); nodes])
    }

    fn join(&mut self, weight: u16, rack: &str) -> NodeId {
        let id = self.table.next_node;
        let member = Member::new(id, SocketAddr::from((Ipv4Addr::LOCALHOST, id.0 as u16)), 1);
        self.table.nodes.push(Member { weight, rack: rack.into(), up: false, ..member });
        self.table.next_node.0 += 1;
        self.present.insert(id);
        id
    }

    fn step_at(&mut self, now: Duration, steady_for: Duration) -> bool {
        let before = self.table.clone();
        self.controller.step(&mut self.table, &Sight { now, present: &self.present, steady_for });
        self.table.check().unwrap();
        for (old, new) in before.buckets.iter().zip(&self.table.buckets) {
            let in_sync = |it: &Placement| it.in_sync().collect::<BTreeSet<_>>();
            assert_eq!(in_sync(old), in_sync(new), "only a primary changes who is in sync");
            assert_eq!(new.epoch, old.epoch + u64::from(new.primary != old.primary));
            assert!(new.primary == old.primary || !self.present.contains(&old.primary));
            self.copied += new.learners.iter().filter(|it| !old.learners.contains(it)).count();
            self.handed += usize::from(new.successor.is_some() && old.successor.is_none());
        }
        let changed = self.table != before;
        self.table.version += 1;
        changed
    }

    fn step(&mut self) -> bool {
        self.step_at(Duration::ZERO, PATIENCE)
    }

    /// Each running primary does what the table asks of it.
    fn obey(&mut self) -> bool {
        let mut changed = false;
        for (bucket, it) in self.table.buckets.clone().into_iter().enumerate() {
            let others = it.holders().skip(1).filter(|&id| it.leaving != Some(id));
            let backups: Vec<_> = others.filter(|id| self.present.contains(id)).collect();
            let change = match it.successor {
                _ if !self.present.contains(&it.primary) => continue,
                Some(successor) => Change::Lead(successor),
                None if backups == it.backups => continue,
                None => Change::Backups(backups),
            };
            let (bucket, seen) = (bucket as u16, self.table.version);
            let proposal =
                Proposal { bucket, epoch: it.epoch, revision: it.revision, seen, change };
            changed |= proposal.apply(&mut self.table);
        }
        self.table.version += 1;
        changed
    }

    /// Returns how many rounds it took.
    fn settle(&mut self) -> usize {
        (self.copied, self.handed) = (0, 0);
        (0..1000).find(|_| !(self.step() | self.obey())).expect("the table comes to rest")
    }

    fn copies_on(&self, node: NodeId) -> usize {
        self.table.buckets.iter().filter(|it| it.in_sync().any(|id| id == node)).count()
    }

    fn led_by(&self, node: NodeId) -> usize {
        self.table.buckets.iter().filter(|it| it.primary == node).count()
    }

    fn able(&self) -> impl Iterator<Item = &Member> + Clone {
        self.table.nodes.iter().filter(|node| node.up && !node.draining)
    }

    #[track_caller]
    fn assert_whole(&self) {
        let rack =
            |it: &Member| if it.rack.is_empty() { it.id.to_string() } else { it.rack.clone() };
        let racks = self.able().map(rack).collect::<BTreeSet<_>>().len();
        let copies = self.able().count().min(usize::from(self.table.replicas) + 1);
        assert_eq!(Health::of(&self.table).moving, 0);
        for placement in &self.table.buckets {
            let holders = placement.in_sync().map(|id| self.table.node(id).unwrap());
            let holders: Vec<_> = holders.collect();
            assert!(holders.len() == copies && holders.iter().all(|it| it.up && !it.draining));
            let spread = holders.into_iter().map(rack).collect::<BTreeSet<_>>().len();
            assert_eq!(spread, racks.min(copies), "{placement:?}");
        }
    }

    /// For nodes without racks, none so heavy that its share is more than one copy of each bucket.
    #[track_caller]
    fn assert_fair(&self) {
        let weights: f64 = self.able().map(|node| f64::from(node.weight)).sum();
        for node in self.able() {
            let share = self.table.buckets.len() as f64 * f64::from(node.weight) / weights;
            let (led, held) = (self.led_by(node.id) as f64, self.copies_on(node.id) as f64);
            assert!((led - share).abs() <= 1.5, "{} leads {led}, not {share}", node.id);
            let share = share * f64::from(self.table.replicas + 1);
            assert!((held - share).abs() <= 1.5, "{} holds {held}, not {share}", node.id);
        }
    }
}

#[test]
fn the_first_table_waits_for_enough_nodes_and_needs_no_copying() {
    let mut world = World::even(12, 2);
    assert!(world.table.buckets.is_empty() && world.table.nodes.iter().all(|node| node.up));
    world.join(1, "");
    world.settle();
    assert_eq!((world.table.buckets.len(), world.copied, world.handed), (12, 0, 0));
    world.assert_whole();
    world.assert_fair();
}

#[test]
fn a_fourth_node_takes_just_its_share_a_few_buckets_at_a_time() {
    let mut world = World::even(BUCKETS, 3);
    let new = world.join(1, "");
    let mut rounds = 0;
    while world.step() {
        let learners = world.table.buckets.iter().flat_map(|it| &it.learners);
        assert!(learners.count() <= MAX_COPIES_UNDER_WAY);
        world.obey();
        rounds += 1;
    }
    assert_eq!((world.copied, world.copies_on(new), world.led_by(new)), (768, 768, 256));
    assert!(rounds <= 768 / MAX_COPIES_UNDER_WAY + 4, "{rounds} rounds");
    assert!(world.handed <= 400, "{} hand-overs", world.handed);
    world.assert_whole();
    world.assert_fair();
}

#[test]
fn a_new_controller_finishes_a_move_without_more_copying() {
    for nodes in [3, 10] {
        let mut world = World::even(BUCKETS, nodes);
        let new = world.join(1, "");
        while world.step() {
            world.controller = Controller::new(BUCKETS, PATIENCE);
            world.step();
            world.obey();
        }
        assert!(world.copied * 10 <= world.copies_on(new) * 11, "{} copies", world.copied);
        world.assert_fair();
    }
}

#[test]
fn only_a_running_backup_is_promoted() {
    let mut world = World::even(1, 5);
    let old = world.table.buckets[0].clone();
    old.in_sync().for_each(|id| _ = world.present.remove(&id));
    // An empty disk at the primary's address is another node.
    let empty = world.join(1, "");
    world.table.node_mut(empty).unwrap().address = world.table.node(old.primary).unwrap().address;
    world.settle();
    assert_eq!(world.table.buckets[0], old);

    world.present.insert(old.backups[1]);
    world.step();
    assert_eq!((world.table.buckets[0].primary, world.table.buckets[0].epoch), (old.backups[1], 2));
    world.settle();
    world.assert_whole();
    assert!(world.table.node(old.primary).is_none(), "its address has a new node");
}

#[test]
fn a_returning_node_learns_what_it_had() {
    let mut world = World::even(64, 3);
    world.present.remove(&NodeId(2));
    world.settle();
    assert_eq!(Health::of(&world.table), Health { degraded: 64, ..Health::default() });
    world.present.insert(NodeId(2));
    world.settle();
    assert_eq!(world.copied, 0, "it stayed a learner throughout");
    world.assert_whole();
    world.assert_fair();
}

#[test]
fn after_trouble_with_etcd_nodes_get_time_to_renew_their_leases() {
    let mut world = World::even(8, 3);
    let at = Duration::from_secs;
    let all = std::mem::replace(&mut world.present, BTreeSet::from([NodeId(1)]));
    assert!(!world.step_at(at(100), at(0)) && !world.step_at(at(102), at(2)));
    world.present = all;
    assert!(!world.step_at(at(103), at(3)));

    world.present.remove(&NodeId(3));
    assert!(!world.step_at(at(200), at(0)));
    world.controller.lose_sight();
    assert!(!world.step_at(at(300), at(0)) && !world.step_at(at(305), at(1)));
    assert!(world.step_at(at(306), at(0)), "a controller that is never steady still acts");
    assert_eq!(world.led_by(NodeId(3)), 0);
}

#[test]
fn a_stopping_node_hands_everything_over_at_once_but_not_to_another() {
    let mut world = World::even(BUCKETS, 3);
    world.table.nodes[..2].iter_mut().for_each(|node| node.stopping = true);
    world.step();
    world.obey();
    assert_eq!((world.led_by(NodeId(3)), world.copied), (BUCKETS, 0));
    assert_eq!(world.settle(), 0);
}

#[test]
fn a_drain_stops_at_min_in_sync_and_can_be_taken_back() {
    let mut world = World::even(16, 3);
    Order::Drain(NodeId(1)).apply(&mut world.table).unwrap();
    let refusal = Order::Drain(NodeId(2)).apply(&mut world.table);
    assert_eq!(refusal, Err(OrderError::TooFew(NodeId(2), 1, 2)));
    world.settle();
    assert_eq!(world.copies_on(NodeId(1)), 0);
    Order::Keep(NodeId(1)).apply(&mut world.table).unwrap();
    world.settle();
    world.assert_fair();

    // With one of the other two gone, the draining node's copies are needed for writes.
    Order::Drain(NodeId(1)).apply(&mut world.table).unwrap();
    world.present.remove(&NodeId(2));
    world.settle();
    assert_eq!(Health::of(&world.table).unwritable, 0);
    world.present.insert(NodeId(2));
    world.settle();
    world.present.remove(&NodeId(1));
    world.settle();
    assert!(world.table.node(NodeId(1)).is_none());
}

#[test]
fn the_last_copy_is_forgotten_only_by_name() {
    let mut world = World::new(8, 0, &[(1, ""), (1, "")]);
    let forget = |lose_data| Order::Forget { node: NodeId(1), lose_data };
    assert_eq!(forget(true).apply(&mut world.table), Err(OrderError::Running(NodeId(1))));
    world.present.remove(&NodeId(1));
    world.settle();
    assert_eq!(forget(false).apply(&mut world.table), Err(OrderError::LastCopy(NodeId(1), 4)));
    forget(true).apply(&mut world.table).unwrap();
    assert_eq!(world.table.buckets.iter().filter(|it| it.epoch == 2).count(), 4);
    world.settle();
    world.assert_whole();
    assert_eq!(forget(true).apply(&mut world.table), Err(OrderError::Unknown(NodeId(1))));
}

#[test]
fn zones_are_spread_over_racks_and_stay_where_they_are() {
    let mut world = World::new(4, 2, &[]);
    world.table.zones = 2;
    let zones = |world: &mut World| {
        world.settle();
        world.table.nodes.iter().filter(|it| it.zone).map(|it| it.id.0).collect::<Vec<_>>()
    };
    [(1, "a"), (3, "a"), (2, "a"), (1, "b")].iter().for_each(|it| _ = world.join(it.0, it.1));
    assert_eq!(zones(&mut world), [2, 4]);
    world.join(9, "a");
    assert_eq!(zones(&mut world), [2, 4]);
    world.present.remove(&NodeId(2));
    assert_eq!(zones(&mut world), [4, 5]);
}

#[test]
fn the_largest_table_is_far_below_what_etcd_takes() {
    const ETCD_REQUEST_LIMIT: usize = 3 << 19;
    let mut random = fastrand::Rng::with_seed(1);
    let mut world = World::new(BUCKETS, 2, &[]);
    for nth in 0..1000 {
        let id = world.join(1, &format!("{:0>64}", nth % 40));
        world.table.node_mut(id).unwrap().disk = random.u128(..);
    }
    world.step();
    assert_eq!(Table::decode(&world.table.encode()).unwrap(), world.table);
    let stored = crate::cluster::membership::encode(&world.table, Engine::Durable).len();
    println!("1,000 nodes: {} bytes, {stored} in etcd", world.table.encode().len());
    assert!(stored < ETCD_REQUEST_LIMIT / 10, "{stored} bytes");
    assert!(world.able().all(|node| (1..=2).contains(&world.led_by(node.id))));
}

fn cases(cases: u32) -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    let scale = std::env::var("CONTROLLER_SCALE").map_or(1, |it| it.parse().unwrap());
    ProptestConfig {
        cases: cases * scale,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(cases(3))]

    #[test]
    fn shares_follow_weights_and_a_join_or_a_loss_moves_little(
        weights in prop::collection::vec(1u16..=3, 10..=100),
        weight in 1u16..=3,
        replicas in 1u8..=2,
    ) {
        let nodes: Vec<_> = weights.iter().map(|&weight| (weight, "")).collect();
        let mut world = World::new(BUCKETS, replicas, &nodes);
        world.assert_fair();
        let new = world.join(weight, "");
        world.settle();
        world.assert_fair();
        prop_assert!(world.copied * 10 <= world.copies_on(new) * 11);

        let lost = world.copies_on(NodeId(1));
        world.present.remove(&NodeId(1));
        world.settle();
        world.assert_whole();
        world.assert_fair();
        prop_assert!(world.copied * 10 <= lost * 11, "{} for {lost}", world.copied);
    }

    #[test]
    fn a_join_among_racks_moves_little(
        racks in prop::collection::vec(0usize..5, 4..=100),
        rack_count in 1usize..=5,
    ) {
        let names = ["a", "b", "c", "d", "e"];
        let nodes: Vec<_> = racks.iter().map(|rack| (1, names[rack % rack_count])).collect();
        let mut world = World::new(BUCKETS, 2, &nodes[1..]);
        let new = world.join(1, nodes[0].1);
        world.settle();
        world.assert_whole();
        let least = world.copies_on(new);
        prop_assert!(world.copied * 10 <= least * 11, "{} for {least}", world.copied);
    }
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn any_history_ends_with_whole_buckets(
        events in prop::collection::vec((0u8..8, 0usize..100), 0..40),
        replicas in 0u8..=3,
    ) {
        let mut world = World::new(12, replicas, &[(1, "a"), (2, "a"), (1, "b"), (1, "")]);
        for (event, pick) in events {
            let id = world.table.nodes[pick % world.table.nodes.len()].id;
            match event {
                0 => _ = world.join(1 + pick as u16 % 4, ["", "a", "b", "c"][pick / 25]),
                1 => _ = world.present.remove(&id),
                2 => _ = world.present.insert(id),
                3 => _ = Order::Drain(id).apply(&mut world.table),
                4 => world.controller = Controller::new(12, PATIENCE),
                5 if !world.present.contains(&id) => {
                    _ = Order::Forget { node: id, lose_data: false }.apply(&mut world.table);
                }
                _ => _ = world.obey(),
            }
            world.step();
        }
        world.present = world.table.nodes.iter().map(|node| node.id).collect();
        (0..2).for_each(|_| _ = world.join(1, ""));
        world.settle();
        world.assert_whole();
        world.controller = Controller::new(12, PATIENCE);
        prop_assert_eq!(world.settle(), 0, "a new controller finds nothing to do");
    }
}
