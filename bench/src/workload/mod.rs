//! What a load consists of: which keys, which commands, and how often each.

mod collections;
mod dataset;
mod popularity;
pub mod profiles;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use collections::{Call, Kind, LIMITER, PAGE};
pub use dataset::Dataset;
pub use popularity::Popularity;
use popularity::Weighted;

/// A script is this many times as long as the key space, so a uniform load reaches 98% of the keys.
const STEPS_PER_KEY: usize = 4;
const MIN_STEPS: usize = 1 << 16;
const MAX_STEPS: usize = 1 << 25;

/// A command that a load may send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    /// `GET`
    Get,
    /// `SET`
    Set,
    /// `SET NX`
    Add,
    /// `SET XX`
    Replace,
    /// `INCR`, on counters kept apart from the values
    Incr,
    /// `DEL`
    Del,
    /// A call on a collection, or a script
    #[value(skip)]
    #[serde(untagged)]
    Call(Call),
}

impl Verb {
    /// The command's name.
    #[inline]
    pub fn command(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Set | Self::Add | Self::Replace => "SET",
            Self::Incr => "INCR",
            Self::Del => "DEL",
            Self::Call(call) => call.shape().0[0],
        }
    }

    /// Whether the command carries a value.
    #[inline]
    pub fn stores(self) -> bool {
        matches!(self, Self::Set | Self::Add | Self::Replace)
    }
}

/// One line of a workload's mix.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Action {
    /// The command.
    pub verb: Verb,
    /// The time to live of what it stores.
    pub ttl_secs: Option<u32>,
    /// Its share of the requests, relative to the other lines.
    pub weight: f64,
}

/// One request of a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The key's or the element's number in the [`Dataset`].
    pub key: u32,
    /// The command.
    pub verb: Verb,
    /// Its line in [`Workload::mix`].
    pub action: u8,
}

/// The description of a load.
#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    /// How many different keys there are, or elements in all collections together.
    pub keys: u32,
    /// How many elements each collection has at the start, in a load on collections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elements: Option<u32>,
    /// The length of each key.
    pub key_bytes: usize,
    /// The length of each value.
    pub value_bytes: usize,
    /// Whether values are text, which compresses somewhat, as opposed to random bytes.
    pub text: bool,
    /// How requests spread over the keys.
    pub popularity: Popularity,
    /// The commands.
    pub mix: Vec<Action>,
}

impl Workload {
    /// One command, spread evenly over `keys` 16-byte keys with 64-byte values.
    pub fn of(verb: Verb, keys: u32) -> Self {
        Self {
            keys,
            elements: None,
            key_bytes: 16,
            value_bytes: 64,
            text: false,
            popularity: Popularity::Uniform,
            mix: vec![Action { verb, ttl_secs: None, weight: 1.0 }],
        }
    }

    /// Equal shares of `calls`, spread evenly over the elements of `count` collections. Names of
    /// elements have 10 bytes, and values 16.
    pub fn on_collections(calls: &[Call], count: u32, elements: u32) -> Self {
        let action = |&call| Action { verb: Verb::Call(call), ttl_secs: None, weight: 1.0 };
        Self {
            elements: Some(elements),
            value_bytes: 16,
            mix: calls.iter().map(action).collect(),
            ..Self::of(Verb::Get, count * elements)
        }
    }

    /// Whether a stored key can vanish, which makes a miss a correct reply.
    pub fn loses_keys(&self) -> bool {
        self.mix.iter().any(|action| action.verb == Verb::Del || action.ttl_secs.is_some())
    }

    /// Whether any command touches a value, as opposed to a counter.
    pub fn uses_values(&self) -> bool {
        self.mix.iter().any(|action| action.verb != Verb::Incr)
    }

    /// Draws the requests ahead of the run, which then cycles through them.
    pub fn script(&self, seed: u64) -> Result<Vec<Step>> {
        ensure!(self.mix.len() <= usize::from(u8::MAX), "a mix has at most 255 entries");
        let actions = Weighted::new(self.mix.iter().map(|action| action.weight))?;
        let keys = self.popularity.over(self.keys)?;
        let mut rng = fastrand::Rng::with_seed(seed);
        let length = (self.keys as usize * STEPS_PER_KEY).clamp(MIN_STEPS, MAX_STEPS);
        let step = |_| {
            let action = actions.draw(&mut rng);
            Step { key: keys.draw(&mut rng), verb: self.mix[action].verb, action: action as u8 }
        };
        Ok((0..length).map(step).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_follows_the_mix_and_its_seed() {
        let workload = profiles::find("cluster23").unwrap().workload(1000);
        let script = workload.script(1).unwrap();
        for (verb, expected) in [(Verb::Set, 31.0), (Verb::Get, 36.0), (Verb::Del, 2.0)] {
            let count = script.iter().filter(|step| step.verb == verb).count();
            let share = count as f64 / script.len() as f64;
            assert!((share - expected / 99.0).abs() < 0.01, "{verb:?} has a share of {share}");
        }
        assert!(script == workload.script(1).unwrap());
        assert!(script != workload.script(2).unwrap());
    }
}
