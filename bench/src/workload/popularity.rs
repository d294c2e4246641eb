//! Random choice of keys and commands.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde::Serialize;

/// How requests spread over the keys.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Popularity {
    /// Every key is as likely as any other.
    Uniform,
    /// The key of rank `r` has the weight `1 / r^alpha`.
    Zipf(f64),
    /// The same, but keys of neighbouring ranks lie far apart, and so share no block on disk.
    Scattered(f64),
}

impl Popularity {
    pub(super) fn over(self, keys: u32) -> Result<KeyChoice> {
        ensure!(keys > 0, "a load needs at least one key");
        Ok(match self {
            Self::Uniform => KeyChoice::Uniform(keys),
            Self::Scattered(alpha) => {
                KeyChoice::Scattered(Box::new(Self::Zipf(alpha).over(keys)?), keys)
            }
            Self::Zipf(alpha) => {
                ensure!(alpha >= 0.0, "the Zipf exponent is {alpha}; it must be 0 or more");
                KeyChoice::Ranked(Weighted::new((1..=keys).map(|r| f64::from(r).powf(-alpha)))?)
            }
        })
    }
}

pub(super) enum KeyChoice {
    Uniform(u32),
    Ranked(Weighted),
    Scattered(Box<Self>, u32),
}

impl KeyChoice {
    pub(super) fn draw(&self, rng: &mut Rng) -> u32 {
        match self {
            Self::Uniform(keys) => rng.u32(..keys),
            Self::Ranked(ranks) => ranks.draw(rng) as u32,
            // The factor is a prime above any count of keys, so no two ranks get the same key.
            Self::Scattered(ranks, keys) => {
                (u128::from(ranks.draw(rng)) * 11_400_714_819_323_198_549 % u128::from(*keys))
                    as u32
            }
        }
    }
}

/// Draws an index in proportion to its weight.
pub(super) struct Weighted {
    /// Where each index's share of `0..total` ends. The last index takes what is left.
    bounds: Vec<f64>,
    total: f64,
}

impl Weighted {
    pub(super) fn new(weights: impl Iterator<Item = f64>) -> Result<Self> {
        let mut bounds = Vec::with_capacity(weights.size_hint().0);
        let mut total = 0.0;
        for weight in weights {
            ensure!(weight >= 0.0, "a weight is {weight}; it must be 0 or more");
            total += weight;
            bounds.push(total);
        }
        ensure!(total > 0.0 && total.is_finite(), "the weights must add up to a positive number");
        bounds.pop();
        Ok(Self { bounds, total })
    }

    pub(super) fn draw(&self, rng: &mut Rng) -> usize {
        let point = rng.f64() * self.total;
        self.bounds.partition_point(|&bound| bound <= point)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(popularity: Popularity, keys: u32) -> Vec<f64> {
        const DRAWS: u32 = 200_000;
        let choice = popularity.over(keys).unwrap();
        let mut rng = Rng::with_seed(7);
        let mut shares = vec![0.0; keys as usize];
        for _ in 0..DRAWS {
            shares[choice.draw(&mut rng) as usize] += 1.0 / f64::from(DRAWS);
        }
        shares
    }

    #[test]
    fn uniform_keys_get_equal_shares() {
        assert!(shares(Popularity::Uniform, 10).iter().all(|share| (share - 0.1).abs() < 0.005));
    }

    #[test]
    fn zipf_shares_fall_with_the_rank() {
        // 1 + 1/4 + 1/9 + 1/16 = 205/144
        let expected = [144.0, 36.0, 16.0, 9.0].map(|weight| weight / 205.0);
        for (found, expected) in shares(Popularity::Zipf(2.0), 4).iter().zip(expected) {
            assert!((found - expected).abs() < 0.005, "{found} instead of {expected}");
        }
    }

    #[test]
    fn impossible_distributions_are_refused() {
        assert!(Popularity::Uniform.over(0).is_err());
        assert!(Popularity::Zipf(f64::NAN).over(5).is_err());
        assert!(Weighted::new([0.0, 0.0].into_iter()).is_err());
        assert!(Weighted::new([2.0, -1.0].into_iter()).is_err());
    }
}
