//! The recent rates of the keys on screen.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;

/// How many looks a trend spans.
pub const LOOKS: usize = 16;

/// A database and a key.
pub type Name = (u64, Bytes);

/// Holds only keys that were listed in one of the last [`LOOKS`].
#[derive(Default)]
pub struct Trends(HashMap<Name, VecDeque<Option<u64>>>);

impl Trends {
    pub fn add_look(&mut self, rates: impl Iterator<Item = (Name, u64)>) {
        for trend in self.0.values_mut() {
            trend.pop_front();
            trend.push_back(None);
        }
        for (name, rate) in rates {
            self.0.entry(name).or_insert_with(|| [None; LOOKS].into())[LOOKS - 1] = Some(rate);
        }
        self.0.retain(|_, trend| trend.iter().any(Option::is_some));
    }

    /// One bar a look, scaled to the key's own peak; a gap where the key was not listed.
    pub fn bars(&self, name: &Name) -> String {
        // No full block, which would run into the row above.
        const BARS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
        let Some(trend) = self.0.get(name) else { return String::new() };
        let peak = trend.iter().flatten().fold(1, |peak, &rate| rate.max(peak)) as f64;
        let bar = |rate: u64| BARS[(rate as f64 / peak * (BARS.len() - 1) as f64).round() as usize];
        trend.iter().map(|rate| rate.map_or(' ', bar)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trend_scrolls_and_is_then_forgotten() {
        let name = (0, Bytes::from("key"));
        let mut trends = Trends::default();
        for rate in [Some(0), Some(40), None, Some(70)] {
            trends.add_look(rate.map(|rate| (name.clone(), rate)).into_iter());
        }
        assert_eq!(trends.bars(&name), format!("{:>LOOKS$}", "▁▄ ▇"));
        (0..LOOKS).for_each(|_| trends.add_look(std::iter::empty()));
        assert!(trends.0.is_empty());
    }
}
