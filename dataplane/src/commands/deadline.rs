//! The ways in which a command names the time at which something expires.

use heatsink_engine::{Expiry, Key, Millis, Value};

use super::parse::{self, Options};
use super::{Call, Class, CommandError, Outcome, View};

/// What a number of time means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Scale {
    fn named(keyword: &str) -> Option<Self> {
        match keyword {
            "ex" => Some(Self::Seconds),
            "px" => Some(Self::Millis),
            "exat" => Some(Self::UnixSeconds),
            "pxat" => Some(Self::UnixMillis),
            _ => None,
        }
    }

    /// The milliseconds in one unit, and the time from which it counts.
    fn unit_and_origin(self, now: Millis) -> (u64, Millis) {
        match self {
            Self::Seconds => (1000, now),
            Self::Millis => (1, now),
            Self::UnixSeconds => (1000, 0),
            Self::UnixMillis => (1, 0),
        }
    }

    /// The time that `number` stands for. One before 1970 is as past as 1970 itself.
    pub fn deadline(self, number: i64, now: Millis, call: &Call<'_>) -> Outcome<Millis> {
        let (unit, origin) = self.unit_and_origin(now);
        let millis = number.checked_mul(unit as i64).and_then(|it| it.checked_add(origin as i64));
        millis.map(|millis| millis.max(0) as Millis).ok_or_else(|| invalid(call))
    }

    /// The time that an argument stands for, where it has to be positive.
    pub fn positive(self, text: &[u8], now: Millis, call: &Call<'_>) -> Outcome<Millis> {
        match parse::int(text)? {
            ..=0 => Err(invalid(call)),
            number => self.deadline(number, now, call),
        }
    }

    /// The time that an argument stands for, where it may also be zero.
    pub fn not_negative(self, text: &[u8], now: Millis, call: &Call<'_>) -> Outcome<Millis> {
        if text == b"0" { self.deadline(0, now, call) } else { self.positive(text, now, call) }
    }

    /// A deadline on this scale, to the nearest unit.
    pub fn show(self, deadline: Millis, now: Millis) -> i64 {
        let (unit, origin) = self.unit_and_origin(now);
        ((deadline.saturating_sub(origin) + unit / 2) / unit) as i64
    }
}

fn invalid(call: &Call<'_>) -> CommandError {
    CommandError::other(format!("invalid expire time in '{}' command", call.name()))
}

/// What a command's options say about the deadline. Redis checks the number only after all options.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Lifetime<'a> {
    #[default]
    Unsaid,
    Keep,
    Persist,
    Until(Scale, &'a [u8]),
}

impl<'a> Lifetime<'a> {
    /// Takes EX, PX, EXAT or PXAT with its number. Any other keyword is a syntax error.
    pub fn read(&mut self, keyword: &str, options: &mut Options<'a>) -> Outcome {
        let scale = Scale::named(keyword).ok_or(CommandError::Syntax)?;
        self.choose(Self::Until(scale, options.value()?))
    }

    /// An option may be repeated, but not mixed with another.
    pub fn choose(&mut self, choice: Self) -> Outcome {
        match (*self, choice) {
            (Self::Until(before, _), Self::Until(scale, _)) if before == scale => {}
            (before, _) if before == Self::Unsaid || before == choice => {}
            _ => return Err(CommandError::Syntax),
        }
        *self = choice;
        Ok(())
    }

    pub fn expiry(self, unsaid: Expiry, now: Millis, call: &Call<'_>) -> Outcome<Expiry> {
        Ok(match self {
            Self::Unsaid => unsaid,
            Self::Keep => Expiry::Keep,
            Self::Persist => Expiry::Never,
            Self::Until(scale, text) => Expiry::At(scale.positive(text, now, call)?),
        })
    }
}

impl View<'_> {
    /// Sets a key and announces `event`, or deletes it if its deadline has come already.
    #[inline]
    pub fn store(&mut self, key: Key<'_>, value: Value<'_>, expiry: Expiry, event: &str) {
        match expiry {
            Expiry::At(deadline) if deadline <= self.now => self.expire(key, deadline),
            _ => {
                self.put(key, value, expiry);
                self.notify(Class::String, event, key);
                if let Expiry::At(_) = expiry {
                    self.notify(Class::Generic, "expire", key);
                }
            }
        }
    }

    /// Gives a key a deadline, or deletes it if that has come already.
    pub fn expire(&mut self, key: Key<'_>, deadline: Millis) {
        let db = self.db;
        if deadline <= self.now {
            if self.delete(key) {
                self.notify(Class::Expired, "expired", key);
            }
        } else if self.shard(key).set_deadline(db, key, Some(deadline)) {
            self.notify(Class::Generic, "expire", key);
        }
    }

    /// Takes a key's deadline away, and returns whether it had one.
    pub fn persist(&mut self, key: Key<'_>) -> bool {
        let db = self.db;
        let had = self.get(key).is_some_and(|row| row.deadline().is_some());
        if had {
            self.shard(key).set_deadline(db, key, None);
            self.notify(Class::Generic, "persist", key);
        }
        had
    }

    /// Deletes a key as DEL does, with its event, and returns whether it existed.
    pub fn del(&mut self, key: Key<'_>) -> bool {
        let existed = self.delete(key);
        if existed {
            self.notify(Class::Generic, "del", key);
        }
        existed
    }
}
