//! Reading a blocking command's timeout as Valkey does. Zero, or `None`, is for ever.

use std::time::Duration;

use heatsink_engine::Millis;
use rustc_apfloat::{Float, Round};

use crate::commands::float::{self, LongDouble};
use crate::commands::{CommandError, Outcome, parse};

fn fault(what: &str) -> CommandError {
    CommandError::other(format!("timeout is {what}"))
}

/// A number of seconds, whose fraction is rounded up to a millisecond.
pub fn seconds(text: &[u8], now: Millis) -> Outcome<Option<Duration>> {
    if let Ok(whole) = parse::int(text) {
        return checked(i128::from(whole) * 1000, now);
    }
    let seconds = float::parse(text).ok_or_else(|| fault("not a float or out of range"))?;
    let millis = (seconds * LongDouble::from_u128(1000).value).value;
    checked(millis.to_i128_r(128, Round::TowardPositive, &mut false).value, now)
}

/// A whole number of milliseconds.
pub fn millis(text: &[u8], now: Millis) -> Outcome<Option<Duration>> {
    checked(parse::int(text).map_err(|_| fault("not an integer or out of range"))?.into(), now)
}

fn checked(millis: i128, now: Millis) -> Outcome<Option<Duration>> {
    match millis {
        ..0 => Err(fault("negative")),
        0 => Ok(None),
        _ if millis > i128::from(i64::MAX) - i128::from(now) => Err(fault("out of range")),
        _ => Ok(Some(Duration::from_millis(millis as u64))),
    }
}
