use heatsink_wire::Placement;

use super::*;

const HOT: Outcome = Outcome::Answered { hot: true };

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn address(node: u32) -> SocketAddr {
    ([10, 0, 0, node as u8], 6379).into()
}

/// Nodes of two cores, each a zone and the primary of the bucket with its number.
fn table(nodes: u32) -> Table {
    let member = |id| Member { zone: true, ..Member::new(NodeId(id), address(id), 2) };
    Table {
        version: 1,
        nodes: (0..nodes).map(member).collect(),
        buckets: (0..nodes).map(|id| Placement::new(NodeId(id), Vec::new())).collect(),
        ..Table::new(1, 0, 1)
    }
}

/// A client that has found the key `k` of bucket 0 hot, at time zero.
fn heated(table: &Arc<Table>, staleness: Duration, ticket: u64) -> Router {
    let mut router = Router::new(table.clone(), staleness, ticket);
    assert_eq!(router.dealer(), None);
    assert!(matches!(read(&mut router, HOT, ms(0)), Route::Owner(_)));
    assert_eq!(router.dealer(), Some(Target { node: NodeId(0), core: 0 }));
    router.take_ticket(ticket);
    router
}

fn read(router: &mut Router, outcome: Outcome, now: Duration) -> Route {
    let mut trip = Trip::copyable(0, b"k");
    let route = router.route(&mut trip, now);
    if !trip.is_routine(outcome) && router.judge(&mut trip, outcome, now) != Next::Done {
        assert!(matches!(router.route(&mut trip, now), Route::Owner(_)));
    }
    route
}

#[test]
fn only_a_write_whose_outcome_is_unknown_is_not_repeated() {
    let mut router = Router::new(Arc::new(table(3)), Duration::ZERO, 0);
    let moved = Outcome::Moved { bucket: 1, to: address(2) };
    for (mut trip, outcome, is_repeated) in [
        (Trip::write(0), Outcome::Unknown, false),
        (Trip::write(0), Outcome::NotRun, true),
        (Trip::read(0), Outcome::Unknown, true),
        (Trip::write(0), moved, true),
    ] {
        router.route(&mut trip, ms(0));
        assert_eq!(router.judge(&mut trip, outcome, ms(0)) != Next::Done, is_repeated);
        assert!(router.take_doubt());
    }
    assert_eq!(router.owner(1), Some(Target { node: NodeId(2), core: 1 }));
    assert!(!router.adopt(Arc::new(table(3))));
    assert!(router.adopt(Arc::new(Table { version: 2, ..table(3) })));
    assert_eq!(router.owner(1).unwrap().node, NodeId(1));
}

#[test]
fn clients_are_dealt_evenly_to_whatever_zones_there_are() {
    let mut fewer = Table { version: 2, ..table(4) };
    fewer.nodes[3].up = false;
    let (all, fewer) = (Arc::new(table(4)), Arc::new(fewer));
    let mut routers: Vec<_> = (0..48).map(|ticket| heated(&all, Duration::ZERO, ticket)).collect();
    for (table, share) in [(all, vec![6; 8]), (fewer, vec![8; 6])] {
        let mut clients = BTreeMap::new();
        for router in &mut routers {
            router.adopt(table.clone());
            let Route::Zone(zone, _) = read(router, HOT, ms(1)) else { panic!("it is hot") };
            *clients.entry(zone).or_insert(0) += 1;
        }
        assert_eq!(Vec::from_iter(clients.into_values()), share);
    }
}

#[test]
fn clients_return_to_the_owner_at_different_times() {
    let table = Arc::new(table(4));
    let returns = (0..50).map(|ticket| {
        let (mut router, cold) =
            (heated(&table, Duration::ZERO, ticket), Outcome::Answered { hot: false });
        let at = (0..).find(|&at| matches!(read(&mut router, cold, ms(at)), Route::Owner(_)));
        assert!(router.heat.is_empty());
        at.unwrap()
    });
    let returns: std::collections::BTreeSet<_> = returns.collect();
    assert!(returns.len() > 45 && returns.iter().all(|at| ZONE_MS.contains(at)));
}

#[test]
fn a_zone_that_fails_or_declines_is_left_alone_for_a_while() {
    for (outcome, is_shunned) in [
        (Outcome::Unknown, true),
        (Outcome::Declined { lastingly: true }, true),
        (Outcome::Declined { lastingly: false }, false),
    ] {
        let mut router = heated(&Arc::new(table(4)), Duration::ZERO, 1);
        assert!(matches!(read(&mut router, outcome, ms(0)), Route::Zone(..)));
        assert_eq!(matches!(read(&mut router, HOT, ms(499)), Route::Owner(_)), is_shunned);
        read(&mut router, HOT, ms(1000));
        assert!(matches!(read(&mut router, HOT, ms(1000)), Route::Zone(..)));
    }
}

#[test]
fn no_copy_is_older_than_the_clients_own_write() {
    let mut router = heated(&Arc::new(table(4)), ms(160), 1);
    let age_at = |router: &mut Router, now| match read(router, HOT, ms(now)) {
        Route::Zone(_, age) => age,
        other => panic!("{other:?}"),
    };
    assert_eq!(age_at(&mut router, 0), ms(140));
    let mut write = Trip::write(0);
    router.route(&mut write, ms(0));
    assert!(!write.is_routine(HOT));
    router.judge(&mut write, HOT, ms(100));
    let ages = [100, 116, 900].map(|now| age_at(&mut router, now));
    assert_eq!(ages, [Duration::from_micros(1), ms(14), ms(140)]);
}
