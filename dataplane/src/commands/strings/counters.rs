//! Strings as numbers: the INCR family and INCREX.

use heatsink_engine::{Expiry, Key, Value};
use rustc_apfloat::Float;

use super::string_in;
use crate::commands::Arity::{self, AtLeast, Exactly};
use crate::commands::deadline::Lifetime;
use crate::commands::float::{self, LongDouble};
use crate::commands::parse::{self, Options};
use crate::commands::{
    Call, Class, Command, CommandError, Effect, Handler, Keys, Outcome, Run, View,
};
use crate::protocol::Reply;

const fn counter(name: &'static str, arity: Arity, handler: Handler) -> Command {
    Command::new(name, arity, Keys::At(1), Effect::Grow, Run::Data(handler))
}

pub const COMMANDS: &[Command] = &[
    counter("incr", Exactly(2), |view, call, reply| add(1, view, call.key(), reply)),
    counter("decr", Exactly(2), |view, call, reply| add(-1, view, call.key(), reply)),
    counter("incrby", Exactly(3), incrby),
    counter("decrby", Exactly(3), decrby),
    counter("incrbyfloat", Exactly(3), incrbyfloat),
    counter("increx", AtLeast(2), increx),
];

#[inline]
fn add(amount: i64, view: &mut View<'_>, key: Key<'_>, reply: &mut Reply) -> Outcome {
    let (db, digits) = (view.db, &mut itoa::Buffer::new());
    view.shard(key).rewrite(db, key, move |row| -> Outcome<_> {
        let sum = stored::<i64>(string_in(row)?)?.checked_add(amount);
        let sum =
            sum.ok_or_else(|| CommandError::other("increment or decrement would overflow"))?;
        let text = digits.format(sum).as_bytes();
        reply.formatted_int(sum, text);
        Ok(text.into())
    })?;
    view.notify(Class::String, "incrby", key);
    Ok(())
}

fn incrby(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    add(parse::int(&call.args[2])?, view, call.key(), reply)
}

fn decrby(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let amount = parse::int(&call.args[2])?.checked_neg();
    add(amount.ok_or(CommandError::other("decrement would overflow"))?, view, call.key(), reply)
}

fn incrbyfloat(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let old: LongDouble = stored(view.string(call.key())?)?;
    let sum = old.plus(LongDouble::read(&call.args[2], "value")?);
    let text = sum.ok_or(CommandError::other("increment would produce NaN or Infinity"))?.text();
    view.store(call.key(), text.as_bytes().into(), Expiry::Keep, "incrbyfloat");
    reply.bulk(text);
    Ok(())
}

/// What a counter can count in.
trait Number: Copy + PartialOrd {
    /// What text that does not parse "is not".
    const KIND: &str;
    const EVENT: &str;
    fn zero() -> Self;
    fn limits() -> (Self, Self);
    fn parse(text: &[u8]) -> Option<Self>;
    /// The sum, unless it is past the limits.
    fn plus(self, other: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Outcome<Self>;
    fn text(self) -> String;
    fn reply(self, reply: &mut Reply);

    #[inline]
    fn read(text: &[u8], name: &str) -> Outcome<Self> {
        Self::parse(text)
            .ok_or_else(|| CommandError::other(format!("{name} is not {}", Self::KIND)))
    }
}

/// The number in a key, where an absent key counts as zero.
#[inline]
fn stored<N: Number>(value: Option<Value<'_>>) -> Outcome<N> {
    value.map_or(Ok(N::zero()), |text| N::read(&text, "value"))
}

impl Number for i64 {
    const KIND: &str = "an integer or out of range";
    const EVENT: &str = "incrby";

    fn zero() -> Self {
        0
    }

    fn limits() -> (Self, Self) {
        (Self::MIN, Self::MAX)
    }

    #[inline]
    fn parse(text: &[u8]) -> Option<Self> {
        parse::int(text).ok()
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }

    fn minus(self, other: Self) -> Outcome<Self> {
        self.checked_sub(other).ok_or(CommandError::other("applied increment would overflow"))
    }

    fn text(self) -> String {
        self.to_string()
    }

    fn reply(self, reply: &mut Reply) {
        reply.int(self);
    }
}

impl Number for LongDouble {
    const KIND: &str = "a valid float";
    const EVENT: &str = "incrbyfloat";

    fn zero() -> Self {
        Self::ZERO
    }

    fn limits() -> (Self, Self) {
        (-Self::largest(), Self::largest())
    }

    fn parse(text: &[u8]) -> Option<Self> {
        float::parse(text)
    }

    fn plus(self, other: Self) -> Option<Self> {
        Some((self + other).value).filter(|sum| sum.is_finite())
    }

    fn minus(self, other: Self) -> Outcome<Self> {
        self.plus(-other).ok_or(CommandError::other("applied increment would be Infinity"))
    }

    fn text(self) -> String {
        float::format(self)
    }

    fn reply(self, reply: &mut Reply) {
        reply.double(&self.text());
    }
}

#[derive(Clone, Copy)]
enum Step {
    Int(i64),
    Float(LongDouble),
}

/// INCREX's options.
#[derive(Default)]
struct Bounded<'a> {
    step: Option<Step>,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturate: bool,
    lifetime: Lifetime<'a>,
    /// ENX: a deadline that the key has already stays.
    keep_deadline: bool,
}

impl<'a> Bounded<'a> {
    /// Unlike SET, it takes no option twice.
    fn parse(call: &Call<'a>) -> Outcome<Self> {
        let (mut it, mut options) = (Self::default(), Options::new(call.args, 2));
        while let Some(keyword) = options.keyword() {
            let unsaid = it.lifetime == Lifetime::Unsaid;
            match keyword.as_str() {
                "byint" if it.step.is_none() => {
                    it.step = Some(Step::Int(Number::read(options.value()?, "Increment")?));
                }
                "byfloat" if it.step.is_none() => {
                    let step = LongDouble::read(options.value()?, "Increment")?;
                    if step.is_infinite() {
                        return Err(CommandError::other("BYFLOAT increment cannot be Infinity"));
                    }
                    it.step = Some(Step::Float(step));
                }
                "lbound" if it.lower.is_none() => it.lower = Some(options.value()?),
                "ubound" if it.upper.is_none() => it.upper = Some(options.value()?),
                "saturate" if !it.saturate => it.saturate = true,
                "enx" if !it.keep_deadline && it.lifetime != Lifetime::Persist => {
                    it.keep_deadline = true;
                }
                "persist" if unsaid && !it.keep_deadline => it.lifetime = Lifetime::Persist,
                word if unsaid => it.lifetime.read(word, &mut options)?,
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(it)
    }

    fn bounds<N: Number>(&self) -> Outcome<(N, N)> {
        let (least, most) = N::limits();
        let lower = self.lower.map_or(Ok(least), |text| N::read(text, "LBOUND"))?;
        let upper = self.upper.map_or(Ok(most), |text| N::read(text, "UBOUND"))?;
        if lower > upper {
            return Err(CommandError::other("LBOUND can't be greater than UBOUND"));
        }
        Ok((lower, upper))
    }

    fn add<N: Number>(
        &self,
        step: N,
        view: &mut View<'_>,
        call: &Call<'_>,
        reply: &mut Reply,
    ) -> Outcome {
        let (lower, upper) = self.bounds::<N>()?;
        if self.keep_deadline && self.lifetime == Lifetime::Unsaid {
            return Err(CommandError::other("ENX flag requires an expiration"));
        }
        let mut expiry = self.lifetime.expiry(Expiry::Keep, view.now, call)?;
        let row = view.get(call.key());
        if self.keep_deadline && row.is_some_and(|row| row.deadline().is_some()) {
            expiry = Expiry::Keep;
        }
        let old: N = stored(string_in(row)?)?;
        if old.plus(N::zero()).is_none() {
            return Err(CommandError::other("value cannot be Infinity"));
        }
        let (new, in_bounds) = match old.plus(step) {
            Some(sum) if sum > upper => (upper, false),
            Some(sum) if sum < lower => (lower, false),
            Some(sum) => (sum, true),
            None => (if step > N::zero() { upper } else { lower }, false),
        };
        let accepted = in_bounds || self.saturate;
        let new = if accepted { new } else { old };
        let applied = new.minus(old)?;
        if accepted {
            view.store(call.key(), new.text().as_bytes().into(), expiry, N::EVENT);
        }
        reply.array(2);
        new.reply(reply);
        applied.reply(reply);
        Ok(())
    }
}

fn increx(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let bounded = Bounded::parse(call)?;
    match bounded.step.unwrap_or(Step::Int(1)) {
        Step::Int(step) => bounded.add(step, view, call, reply),
        Step::Float(step) => bounded.add(step, view, call, reply),
    }
}
