//! Loads shaped like Twitter's production caches in March 2020.
//!
//! The figures are from `stat/2020Mar.md` in <https://github.com/twitter/cache-trace>, by Yang, Yue
//! and Rashmi (OSDI 2020), under CC BY 4.0. Memcached's `gets` is counted as `GET`, its `add` as
//! `SET NX` and its `cas` as `SET XX`.

use super::Verb::{Add, Del, Get, Incr, Replace, Set};
use super::{Action, Popularity, Verb, Workload};

const HOUR: u32 = 3600;
const DAY: u32 = 24 * HOUR;

/// The published statistics of one cache cluster.
pub struct Profile {
    /// The cluster's name in the source.
    pub name: &'static str,
    key_bytes: usize,
    value_bytes: usize,
    zipf_alpha: f64,
    verbs: &'static [(Verb, f64)],
    ttls_secs: &'static [(u32, f64)],
}

/// Every profile.
pub const ALL: &[Profile] = &[
    Profile {
        name: "cluster52",
        key_bytes: 20,
        value_bytes: 273,
        zipf_alpha: 1.2117,
        verbs: &[(Get, 0.91), (Add, 0.04), (Get, 0.02), (Replace, 0.02)],
        ttls_secs: &[(DAY, 0.65), (14 * DAY, 0.27), (12 * HOUR, 0.07)],
    },
    Profile {
        name: "cluster23",
        key_bytes: 35,
        value_bytes: 224,
        zipf_alpha: 0.274,
        verbs: &[(Set, 0.31), (Get, 0.36), (Incr, 0.30), (Del, 0.02)],
        ttls_secs: &[(120, 0.93), (2700, 0.05), (5, 0.03)],
    },
    Profile {
        name: "cluster12",
        key_bytes: 44,
        value_bytes: 1030,
        zipf_alpha: 0.3048,
        verbs: &[(Set, 0.80), (Get, 0.20)],
        ttls_secs: &[(300, 0.98), (299, 0.02)],
    },
    Profile {
        name: "cluster14",
        key_bytes: 96,
        value_bytes: 414,
        zipf_alpha: 1.2959,
        verbs: &[(Get, 0.65), (Del, 0.22), (Set, 0.13)],
        ttls_secs: &[(DAY, 1.0)],
    },
    Profile {
        name: "cluster18",
        key_bytes: 18,
        value_bytes: 37,
        zipf_alpha: 2.0994,
        verbs: &[(Get, 0.96), (Add, 0.01), (Get, 0.01), (Replace, 0.01)],
        ttls_secs: &[(12 * HOUR, 1.0)],
    },
];

/// The profile called `name`.
pub fn find(name: &str) -> Option<&'static Profile> {
    ALL.iter().find(|profile| profile.name == name)
}

impl Profile {
    /// This profile over `keys` keys.
    pub fn workload(&self, keys: u32) -> Workload {
        // The published shares are rounded and leave out rare cases, so they do not add up to 1.
        let all_ttls: f64 = self.ttls_secs.iter().map(|(_, share)| share).sum();
        let mut mix = Vec::new();
        for &(verb, weight) in self.verbs {
            match verb {
                Set | Add | Replace => mix.extend(self.ttls_secs.iter().map(|&(ttl, share)| {
                    Action { verb, ttl_secs: Some(ttl), weight: weight * share / all_ttls }
                })),
                _ => mix.push(Action { verb, ttl_secs: None, weight }),
            }
        }
        Workload {
            keys,
            elements: None,
            key_bytes: self.key_bytes,
            value_bytes: self.value_bytes,
            text: false,
            popularity: Popularity::Zipf(self.zipf_alpha),
            mix,
        }
    }
}
