//! Three shards with one bucket, on a network that loses nothing but what is sent to a dead node.

use std::net::SocketAddr;

use super::*;
use crate::cluster::{Member, Placement};

const STEP: Duration = Duration::from_millis(1);

/// A node whose bucket is the list of all that was written to it.
struct Host {
    replica: Replica,
    rows: Vec<u8>,
    record: Seq,
    doubted: bool,
    is_reachable: bool,
}

struct World {
    now: Time,
    table: Table,
    hosts: Vec<Host>,
}

fn id(host: usize) -> NodeId {
    NodeId(host as u32)
}

impl World {
    fn new() -> Self {
        let mut table = Table::new(1, 2, 2);
        let address = SocketAddr::from(([127, 0, 0, 1], 1));
        table.nodes = (0..3).map(|host| Member::new(id(host), address, 1)).collect();
        let mut world = Self { now: Time::ZERO, table, hosts: Vec::new() };
        world.hosts = (0..3).map(|host| world.boot(host, Position::NONE, b"")).collect();
        world.change(|table| table.buckets.push(Placement::new(id(0), vec![id(1), id(2)])));
        world.run(10 * STEP);
        world
    }

    fn boot(&self, host: usize, position: Position, rows: &[u8]) -> Host {
        let (table, timing) = (Arc::new(self.table.clone()), Timing::default());
        let replica = Replica::new(self.now, (id(host), 0), timing, table, 1, |_| position);
        Host { replica, rows: rows.into(), record: 0, doubted: false, is_reachable: true }
    }

    fn change(&mut self, change: impl FnOnce(&mut Table)) {
        change(&mut self.table);
        self.table.version += 1;
        for host in self.hosts.iter_mut().filter(|host| host.is_reachable) {
            host.replica.set_table(self.now, Arc::new(self.table.clone()));
        }
    }

    fn fail_over(&mut self, from: usize, to: usize) {
        self.hosts[from].is_reachable = false;
        self.change(|table| {
            table.nodes[from].up = false;
            table.buckets[0].promote(id(to));
        });
    }

    fn write(&mut self, host: usize, bytes: &'static [u8]) {
        let host = &mut self.hosts[host];
        host.rows.extend(bytes);
        host.record += 1;
        host.replica.wrote(host.record, 0, Bytes::from_static(bytes));
    }

    fn is_committed(&mut self, host: usize) -> bool {
        let Host { replica, record, doubted, .. } = &mut self.hosts[host];
        replica.commit(*record) == *record && !*doubted
    }

    fn verdict(&self, host: usize) -> Verdict {
        self.hosts[host].replica.permit(0).admits(true, self.now)
    }

    fn run(&mut self, span: Duration) {
        for _ in 0..span.as_millis() {
            self.now += STEP;
            for host in 0..self.hosts.len() {
                let Host { replica, rows, .. } = &mut self.hosts[host];
                if self.now >= replica.deadline() {
                    replica.tick(self.now);
                }
                if let Some(job) = replica.next_copy() {
                    replica.copied(job, rows.clone().into(), true);
                }
                self.act(host);
            }
            let serving = self.hosts.iter().map(|it| it.replica.permit(0).allows(false, self.now));
            assert!(serving.filter(|&verdict| verdict == Verdict::Run).count() <= 1);
        }
    }

    fn act(&mut self, host: usize) {
        while let Some(action) = self.hosts[host].replica.poll(self.now) {
            let it = &mut self.hosts[host];
            match action {
                Action::Apply { effects, .. } => it.rows.extend(effects),
                Action::Clear(_) => it.rows.clear(),
                Action::Doubt(_) => it.doubted = true,
                Action::Lead { .. } if it.replica.position(0) == Position::NONE => {
                    self.write(host, b"");
                }
                Action::Propose(proposal) if it.is_reachable => {
                    self.change(|table| _ = proposal.apply(table));
                }
                Action::Send(to, frame) if it.is_reachable => self.deliver(host, to, &frame),
                _ => {}
            }
        }
    }

    fn deliver(&mut self, from: usize, to: Peer, frame: &Frame) {
        let receiver = &mut self.hosts[to.node.0 as usize];
        if receiver.is_reachable {
            let (mut there, mut back) = (Vec::new(), Vec::new());
            frame.encode(&mut there);
            assert_eq!(Frame::decode(there[..there.len() - 1].to_vec().into()), Err(Malformed));
            let frame = Frame::decode(there.into()).unwrap();
            receiver.replica.receive(self.now, frame).encode(&mut back);
            self.hosts[from].replica.answered(self.now, to, Reply::decode(back.into()).unwrap());
        }
    }
}

#[test]
fn a_write_waits_for_a_silent_backup_until_that_is_ejected() {
    let mut world = World::new();
    world.hosts[2].is_reachable = false;
    world.write(0, b"a");
    world.run(1000 * STEP);
    assert!(!world.is_committed(0));
    world.run(1000 * STEP);
    assert!(world.is_committed(0));
    assert_eq!(world.table.buckets[0].backups, [id(1)]);

    world.hosts[1].is_reachable = false;
    world.write(0, b"b");
    world.run(2000 * STEP);
    assert!(world.hosts[0].doubted);
    assert_eq!(world.verdict(0), Verdict::NoReplicas);

    world.hosts.iter_mut().for_each(|host| host.is_reachable = true);
    world.run(2000 * STEP);
    assert_eq!((world.verdict(0), world.table.buckets[0].backups.len()), (Verdict::Run, 2));
    assert!(world.hosts.iter().all(|host| host.rows == b"ab"));
}

#[test]
fn a_promoted_backup_waits_out_its_grant_and_levels_the_other_without_a_copy() {
    for behind in [1, 2] {
        let mut world = World::new();
        world.hosts[behind].is_reachable = false;
        world.write(0, b"a");
        world.run(STEP);
        world.hosts[behind].is_reachable = true;
        world.fail_over(0, 1);
        world.run(2000 * STEP);
        assert_eq!(world.verdict(1), Verdict::Wait);
        world.run(1000 * STEP);
        assert_eq!(world.verdict(1), Verdict::Run);
        assert!(world.hosts[1..].iter().all(|host| host.rows == b"a"));
        assert_eq!(world.hosts[1].replica.summary(world.now).copies_sent, 0);
    }
}

#[test]
fn a_hand_over_takes_milliseconds() {
    let mut world = World::new();
    world.write(0, b"a");
    world.change(|table| table.buckets[0].successor = Some(id(2)));
    world.run(10 * STEP);
    assert!(world.is_committed(0));
    assert_eq!((world.verdict(2), world.table.buckets[0].backups.len()), (Verdict::Run, 2));
}

#[test]
fn an_older_disk_does_not_lead_alone_and_yields_to_a_newer() {
    let mut world = World::new();
    let old = world.hosts[1].replica.position(0);
    world.write(0, b"a");
    world.run(STEP);
    assert!(world.is_committed(0));
    world.run(1000 * STEP);
    world.hosts[1] = world.boot(1, old, b"");
    world.hosts[2].is_reachable = false;
    world.fail_over(0, 1);
    world.run(10_000 * STEP);
    assert_eq!(world.verdict(1), Verdict::Wait);

    world.hosts[2].is_reachable = true;
    world.run(5000 * STEP);
    assert_eq!((world.table.buckets[0].primary, world.verdict(2)), (id(2), Verdict::Run));
    assert_eq!(world.hosts[1].rows, b"a");
}

#[test]
fn a_restarted_primary_takes_a_new_epoch_and_keeps_its_backups() {
    let mut world = World::new();
    world.write(0, b"a");
    world.run(STEP);
    world.hosts[0] = world.boot(0, world.hosts[0].replica.position(0), b"a");
    world.run(500 * STEP);
    assert_eq!((world.table.buckets[0].epoch, world.verdict(0)), (2, Verdict::Run));
    assert_eq!(world.hosts[0].replica.summary(world.now).copies_sent, 0);
}

#[test]
fn a_primary_that_is_forgotten_keeps_its_lease() {
    let mut world = World::new();
    world.run(3000 * STEP);
    world.hosts[0].is_reachable = false;
    world.change(|table| crate::cluster::controller::strike(table, id(0)));
    world.run(2000 * STEP);
    assert_eq!(world.verdict(1), Verdict::Wait);
    world.run(2000 * STEP);
    assert_eq!(world.verdict(1), Verdict::Run);
}

#[test]
fn a_forgotten_primary_keeps_its_lease_if_its_heir_is_replaced_at_once() {
    let mut world = World::new();
    world.run(3000 * STEP);
    world.hosts[0].is_reachable = false;
    world.hosts[1].is_reachable = false;
    world.change(|table| crate::cluster::controller::strike(table, id(0)));
    world.hosts[1].is_reachable = true;
    world.change(|table| table.buckets[0].promote(id(2)));
    world.run(4000 * STEP);
    assert_eq!(world.verdict(2), Verdict::Run);
}
