//! What `make fuzz` feeds with arbitrary bytes. A target panics if they break a promise.
//!
//! A fuzzer cannot guess checksums, so the targets add them.

mod recovery;
mod requests;
mod values;

use crate::protocol::Framing;

/// One reader of untrusted bytes.
pub struct Target {
    /// What `make fuzz` calls it.
    pub name: &'static str,
    /// Returns whether the bytes were taken as valid.
    pub run: fn(&[u8]) -> bool,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub const TARGETS: [Target; 5] = [
    Target {
        name: "resp",
        run: |input| requests::decode(Framing::Resp, input),
        seeds: requests::in_resp,
    },
    Target { name: "native", run: requests::frames, seeds: requests::in_frames },
    Target { name: "log", run: recovery::recover, seeds: recovery::logs },
    Target { name: "backup", run: values::read_backup, seeds: values::backups },
    Target { name: "restore", run: values::restore, seeds: values::payloads },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_is_valid_and_no_small_change_of_one_panics() {
        let mut rng = fastrand::Rng::with_seed(1);
        for Target { name, run, seeds } in TARGETS {
            for mut seed in seeds() {
                assert!(run(&seed), "a seed of {name} is refused: {}", seed.escape_ascii());
                for _ in 0..3 {
                    let at = rng.usize(..seed.len());
                    seed[at] = rng.u8(..);
                    run(&seed);
                }
            }
        }
    }
}
