//! BITFIELD: integers of any width, at any bit of a string.

use std::ops::Range;

use heatsink_engine::{Value, parse_integer};

use crate::commands::Arity::AtLeast;
use crate::commands::Effect::{Grow, Read};
use crate::commands::parse::{self, Keyword, Options};
use crate::commands::{Call, Class, Command, CommandError, Keys, Outcome, Run, View};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[
    Command::new("bitfield", AtLeast(2), Keys::At(1), Grow, Run::Data(bitfield)),
    Command::new("bitfield_ro", AtLeast(2), Keys::At(1), Read, Run::Data(bitfield)),
];

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Change {
    Set(i64),
    Add(i64),
}

#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    width: usize,
    signed: bool,
}

struct Step {
    field: Field,
    change: Option<Change>,
    overflow: Overflow,
}

impl Field {
    fn parse(kind: &[u8], offset: &[u8], is_written: bool) -> Outcome<Self> {
        let (signed, width) = match (kind.first(), kind.get(1..).and_then(parse_integer)) {
            (Some(b'i'), Some(width @ 1..=64)) => (true, width),
            (Some(b'u'), Some(width @ 1..=63)) => (false, width),
            _ => {
                return Err(CommandError::other(
                    "Invalid bitfield type. Use something like i16 u8. \
                     Note that u64 is not supported but i64 is.",
                ));
            }
        };
        let offset = match offset {
            [b'#', index @ ..] => parse_integer(index).and_then(|index| index.checked_mul(width)),
            _ => parse_integer(offset),
        };
        let width = width as usize;
        Ok(Self {
            offset: super::offset(offset, if is_written { width } else { 1 })?,
            width,
            signed,
        })
    }

    fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    /// The field's bytes at the top of a number, with zeros for those that `string` lacks.
    fn window(self, string: &[u8]) -> u128 {
        let mut window = [0; 16];
        for (byte, at) in window.iter_mut().zip(self.bytes()) {
            *byte = string.get(at).copied().unwrap_or(0);
        }
        u128::from_be_bytes(window)
    }

    /// How far the field is from the low end of its window.
    fn shift(self) -> usize {
        128 - self.offset % 8 - self.width
    }

    fn ones(self) -> u128 {
        (1 << self.width) - 1
    }

    fn least(self) -> i128 {
        if self.signed { -1 << (self.width - 1) } else { 0 }
    }

    /// The number in the field's range that has the same low bits.
    fn wrap(self, number: i128) -> i128 {
        (number.wrapping_sub(self.least()) & self.ones() as i128) + self.least()
    }

    fn read(self, window: u128) -> i128 {
        self.wrap((window >> self.shift()) as i128)
    }

    fn write(self, window: u128, number: i128) -> u128 {
        window & !(self.ones() << self.shift()) | (number as u128 & self.ones()) << self.shift()
    }

    fn fit(self, number: i128, overflow: Overflow) -> Option<i128> {
        let nearest = number.clamp(self.least(), self.least() + self.ones() as i128);
        match overflow {
            Overflow::Wrap => Some(self.wrap(number)),
            Overflow::Saturate => Some(nearest),
            Overflow::Fail => (nearest == number).then_some(number),
        }
    }
}

fn steps(mut options: Options<'_>) -> Outcome<Vec<Step>> {
    let (mut steps, mut overflow) = (Vec::new(), Overflow::Wrap);
    while let Some(keyword) = options.keyword() {
        let change: Option<fn(i64) -> Change> = match (keyword.as_str(), options.remaining()) {
            ("get", 2..) => None,
            ("set", 3..) => Some(Change::Set),
            ("incrby", 3..) => Some(Change::Add),
            ("overflow", _) => {
                overflow = match Keyword::new(options.value()?).as_str() {
                    "wrap" => Overflow::Wrap,
                    "sat" => Overflow::Saturate,
                    "fail" => Overflow::Fail,
                    _ => return Err(CommandError::other("Invalid OVERFLOW type specified")),
                };
                continue;
            }
            _ => return Err(CommandError::Syntax),
        };
        let field = Field::parse(options.value()?, options.value()?, change.is_some())?;
        let change = change.map(|change| parse::int(options.value()?).map(change)).transpose()?;
        steps.push(Step { field, change, overflow });
    }
    Ok(steps)
}

fn bitfield(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (db, key, steps) = (view.db, call.key(), steps(Options::new(call.args, 2))?);
    let written = steps.iter().filter(|step| step.change.is_some());
    let needed = written.map(|step| step.field.bytes().end).max().unwrap_or(0);
    if needed > 0 && !call.resolved.command.writes() {
        return Err(CommandError::other("BITFIELD_RO only supports the GET subcommand"));
    }
    // As in Valkey, the string grows even for a change that then overflows and fails.
    let grows = view.string(key)?.map_or(0, |string| string.len()) < needed;
    if grows {
        view.check_room(db, needed)?;
        view.shard(key).splice(db, key, needed, &[]);
    }
    reply.array(steps.len());
    let mut changed = false;
    for Step { field, change, overflow } in steps {
        let window = field.window(&view.string(key)?.unwrap_or(Value::Plain(&[])));
        let old = field.read(window);
        let new = match change {
            None => Some(old),
            // To an unsigned field, a negative number is a very large one.
            Some(Change::Set(number)) if !field.signed => {
                field.fit((number as u64).into(), overflow)
            }
            Some(Change::Set(number)) => field.fit(number.into(), overflow),
            Some(Change::Add(amount)) => field.fit(old + i128::from(amount), overflow),
        };
        let Some(new) = new else {
            reply.nil();
            continue;
        };
        if new != old {
            let bytes = field.write(window, new).to_be_bytes();
            view.shard(key).splice(db, key, field.bytes().start, &bytes[..field.bytes().len()]);
        }
        changed |= new != old || (grows && change.is_some());
        reply.int(if let Some(Change::Set(_)) = change { old } else { new } as i64);
    }
    if changed {
        view.notify(Class::String, "setbit", key);
    }
    Ok(())
}
