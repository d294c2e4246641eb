//! Prints each figure of hot-key detection beside its target, and fails if one is missed.
//!
//! `cargo bench -p heatsink --bench hot_keys [-- accuracy|delay|flapping|cost]`

mod cost;
mod node;
mod scenarios;

use std::process::ExitCode;
use std::time::Duration;

use heatsink::hot;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Zipf};
use scenarios::{Load, Watched};

const EXPONENTS: [f64; 3] = [0.8, 1.0, 1.2];
/// Cores, and requests a second over all of them.
const NODES: [(usize, f64); 4] = [(1, 1e6), (4, 1e6), (1, 10e6), (4, 20e6)];

/// Prints a section, and says whether all its targets were met.
type Section = fn() -> bool;

fn main() -> ExitCode {
    let sections: [(&str, Section); 4] =
        [("accuracy", accuracy), ("delay", delay), ("flapping", flapping), ("cost", cost)];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let mut met = true;
    for (name, section) in sections {
        if wanted.is_empty() || wanted.iter().any(|filter| name.contains(filter)) {
            met &= section();
            println!();
        }
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn row(text: &str, met: bool) -> bool {
    println!("{text}  {}", if met { "ok" } else { "MISSED" });
    met
}

fn describe(load: Load) -> String {
    let keys = load.zipf.map_or("cold scan".into(), |exponent| format!("Zipf {exponent:.1}"));
    format!("{keys:<9} {:>5.2}M/s, cores: {}", load.requests_per_sec / 1e6, load.cores)
}

fn accuracy() -> bool {
    println!(
        "Accuracy against exact counts: {} keys, 5 s from a cold start, default settings.\n\
         Targets: recall and precision of 99%, rates within 5%. Precision allows for hysteresis;\n\
         \"held\" is the share of flagged keys that it kept hot in a period below the threshold.\n\
         {:<28} {:>8} {:>8} {:>10} {:>11} {:>6}",
        scenarios::KEYS,
        "load",
        "hot keys",
        "recall",
        "precision",
        "worst rate",
        "held"
    );
    const PERIODS: u32 = 20;
    let mut met = true;
    for exponent in EXPONENTS {
        for (cores, requests_per_sec) in NODES {
            let load = Load { cores, requests_per_sec, zipf: Some(exponent) };
            let found = scenarios::accuracy(load, PERIODS);
            let text = format!(
                "{} {:>8.1} {:>7.2}% {:>9.2}% {:>10.2}% {:>5.1}%",
                describe(load),
                f64::from(found.over) / f64::from(PERIODS),
                100.0 * found.recall(),
                100.0 * found.precision(),
                100.0 * found.worst_rate_error,
                100.0 * (1.0 - f64::from(found.found) / f64::from(found.flagged)),
            );
            let share = found.recall().min(found.precision());
            met &= row(&text, share >= 0.99 && found.worst_rate_error <= 0.05);
        }
    }
    met
}

fn delay() -> bool {
    println!("Longest time until a new key is flagged, over 10 starts. Target: 500 ms.");
    let watched = [
        ("1.2x the threshold", Watched::at(1.2)),
        ("10x the threshold", Watched::at(10.0)),
        ("1 MB, 50 times a second", Watched { per_sec: 50.0, bytes: 1 << 20 }),
    ];
    let loads = [(4, 1e4, Some(1.0)), (1, 10e6, Some(0.8)), (1, 10e6, None)];
    let mut met = true;
    for (cores, requests_per_sec, zipf) in loads {
        let load = Load { cores, requests_per_sec, zipf };
        for (name, watched) in watched {
            let slowest = scenarios::slowest_detection(load, watched, 10);
            let time = slowest.map_or("not found".into(), |t| format!("{} ms", t.as_millis()));
            let in_time = slowest.is_some_and(|time| time <= Duration::from_millis(500));
            met &= row(&format!("{}  {name:<24} {time:>9}", describe(load)), in_time);
        }
    }
    met
}

fn flapping() -> bool {
    println!("Changes of state in 60 s of steady traffic near the threshold. Target: at most 1.");
    let load = Load { cores: 2, requests_per_sec: 1e6, zipf: Some(1.0) };
    let watched = [
        ("0.95x the threshold", Watched::at(0.95)),
        ("at the threshold", Watched::at(1.0)),
        ("1.05x the threshold", Watched::at(1.05)),
        ("1 MB, 20 times a second", Watched { per_sec: 20.0, bytes: 1 << 20 }),
    ];
    let mut met = true;
    for (name, watched) in watched {
        let changes = scenarios::changes(load, watched, Duration::from_secs(60));
        met &= row(&format!("{}  {name:<24} {changes:>9}", describe(load)), changes <= 1);
    }
    met
}

fn cost() -> bool {
    println!("Time a request, in a shard of {} keys. Target: counting adds 10 ns.", cost::KEYS);
    let mut shard = cost::filled_shard();
    let mut random = Xoshiro256PlusPlus::seed_from_u64(3);
    let mut met = true;
    let mut measure = |name: &str, draw: &mut dyn FnMut() -> u32| {
        let cost::Cost { lookup, counting } = cost::measure(&mut shard, draw);
        let text = format!("{name:<24} lookup {lookup:>5.1} ns, counting {counting:>+5.1} ns");
        met &= row(&text, counting <= 10.0);
    };
    measure("one key", &mut || 0);
    for keys in [2000, cost::KEYS] {
        measure(&format!("uniform over {keys}"), &mut || random.random_range(..keys));
    }
    for exponent in EXPONENTS {
        let ranks = Zipf::new(f64::from(cost::KEYS), exponent).expect("a valid exponent");
        measure(&format!("Zipf {exponent:.1}"), &mut || ranks.sample(&mut random) as u32 - 1);
    }
    met
}
