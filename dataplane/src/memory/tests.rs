//! The ledger, with shards that are only numbers.

use heatsink_engine::Totals;

use super::ledger::{Debt, Ledger, Statement};
use super::rules::Rules;
use crate::settings::{Engine, Values};

const KB: usize = 1 << 10;
const MB: usize = 1 << 20;

/// Shards whose keys all take a kilobyte.
struct Model {
    ledger: Ledger,
    shards: Vec<Statement>,
}

fn rules(megabytes: u64, quotas: &[u64]) -> Rules {
    let namespace_quotas = std::array::from_fn(|db| quotas.get(db).map_or(0, |it| it << 20));
    let (engine, maxmemory) = (Engine::Memory, megabytes << 20);
    Rules::of(&Values { engine, cores: 4, maxmemory, namespace_quotas, ..Values::default() })
}

impl Model {
    fn new(rules: Rules) -> Self {
        Self { ledger: Ledger::new(rules), shards: vec![Statement::default(); 4] }
    }

    fn change(&mut self, shard: usize, db: usize, keys: isize, paid: Option<Debt>) {
        let statement = &mut self.shards[shard];
        let keys = statement.databases[db].keys.strict_add_signed(keys);
        statement.databases[db] = Totals { keys, bytes: keys * KB, ..Totals::default() };
        statement.bytes = statement.databases.iter().map(|it| it.bytes).sum();
        self.ledger.report(shard, statement, paid);
        self.ledger.take_changed().for_each(drop);
    }

    fn pay(&mut self, shards: &[usize]) {
        for &shard in shards {
            while let Some(debt) = self.ledger.next_debt(shard) {
                let held = |db: &usize| self.shards[shard].databases[*db].keys;
                let db = debt.scope.each().map(usize::from).max_by_key(held).unwrap();
                let keys = debt.bytes.div_ceil(KB).min(held(&db));
                self.change(shard, db, -(keys as isize), Some(Debt { bytes: keys * KB, ..debt }));
            }
        }
    }

    /// Writes to one shard, while only `payers` get to run.
    fn write(&mut self, shard: usize, db: usize, bytes: usize, payers: &[usize]) {
        for _ in 0..bytes / (32 * KB) {
            self.change(shard, db, 32, None);
            self.pay(payers);
        }
    }

    fn of_database(&self, db: usize) -> usize {
        self.shards.iter().map(|it| it.databases[db].bytes).sum()
    }
}

const ALL: &[usize] = &[0, 1, 2, 3];

#[test]
fn a_small_shard_that_takes_the_writes_grows_at_the_cost_of_the_others() {
    let mut model = Model::new(rules(32, &[]));
    model.write(1, 0, 32 * MB, ALL);
    model.write(0, 0, 64 * MB, ALL);
    assert!((31 * MB..=32 * MB).contains(&model.ledger.used()));
    assert!(model.shards[0].bytes > 25 * MB, "{}", model.shards[0].bytes);
}

#[test]
fn a_writer_does_not_outrun_a_shard_that_cannot_pay() {
    let mut model = Model::new(rules(32, &[]));
    model.write(1, 0, 32 * MB, ALL);
    model.write(0, 0, 64 * MB, &[0]);
    assert!(model.ledger.used() < 35 * MB, "{}", model.ledger.used());
}

#[test]
fn a_namespace_within_its_quota_pays_only_for_its_own_writes_or_a_lowered_limit() {
    let mut model = Model::new(rules(32, &[0, 20, 20]));
    model.write(1, 1, 18 * MB, ALL);
    for (shard, db) in [(1, 0), (2, 2), (1, 0), (1, 2)] {
        model.write(shard, db, 24 * MB, ALL);
        assert_eq!(model.of_database(1), 18 * MB);
        assert!(model.ledger.used() <= 32 * MB && model.of_database(2) <= 20 * MB);
    }
    assert!(model.of_database(2) > 13 * MB);
    assert!(model.ledger.largest_writes()[0] < MB);

    model.ledger.set_rules(rules(16, &[0, 20, 20]));
    model.pay(ALL);
    assert!((15 * MB..=16 * MB).contains(&model.ledger.used()));
    assert!(model.of_database(1) > 8 * MB && model.of_database(2) > 6 * MB);
}

#[test]
fn a_debt_is_forgiven_when_deletes_have_made_room() {
    let mut model = Model::new(rules(32, &[]));
    (0..2).for_each(|shard| model.write(shard, 0, 17 * MB, &[]));
    assert!(model.ledger.next_debt(0).is_some());
    model.change(1, 0, -8_000, None);
    assert_eq!(model.ledger.next_debt(0), None);
}

#[test]
fn the_engine_knows_the_allocators_sizes() {
    for bytes in (1..9_000).chain((9_000..=80 * KB).step_by(997)) {
        assert_eq!(
            heatsink_engine::allocated(bytes),
            crate::allocator::good_size(bytes),
            "{bytes}"
        );
    }
}

#[test]
fn spared_keys_go_only_once_the_limit_is_well_passed() {
    let mut model = Model::new(rules(32, &[]));
    model.shards[0].spared[0] = true;
    model.write(0, 0, 33 * MB, ALL);
    assert_eq!(model.ledger.used(), 33 * MB);
    for _ in 0..64 {
        model.write(0, 0, MB / 4, ALL);
        assert!(model.ledger.used() < 35 * MB, "{}", model.ledger.used());
    }
}
