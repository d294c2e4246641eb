//! The codecs against reference implementations, each other, and arbitrary bytes.

mod frames;
mod handshake;
mod routing;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0x4853_4b31), failure_persistence: None, ..Config::default() }
}
