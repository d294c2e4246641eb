//! The one table of commands.

use std::sync::LazyLock;

use super::{Command, Run};
use crate::protocol::Args;

/// Every family's commands.
const FAMILIES: &[&[Command]] = &[
    super::catalog::COMMANDS,
    super::client::COMMANDS,
    super::config::COMMANDS,
    super::connection::COMMANDS,
    super::databases::COMMANDS,
    super::expiry::COMMANDS,
    super::info::COMMANDS,
    super::keys::COMMANDS,
    super::hot::COMMANDS,
    super::lease::COMMANDS,
    super::pubsub::COMMANDS,
    super::server::COMMANDS,
    super::strings::COMMANDS,
    super::strings::counters::COMMANDS,
    super::strings::lcs::COMMANDS,
    super::strings::ranges::COMMANDS,
    super::strings::set::COMMANDS,
    super::transaction::COMMANDS,
];

const SLOTS: usize = 2048;
const LONGEST_NAME: usize = 32;

/// Open addressing, kept sparse so that a lookup nearly always ends at its first slot.
static INDEX: LazyLock<[Option<&'static Command>; SLOTS]> = LazyLock::new(|| {
    let mut index = [None; SLOTS];
    for command in all() {
        let mut slot = first_slot(command.name.as_bytes());
        while index[slot].is_some() {
            slot = (slot + 1) % SLOTS;
        }
        index[slot] = Some(command);
    }
    index
});

#[inline]
fn first_slot(name: &[u8]) -> usize {
    let folded = name.iter().fold(0u64, |hash, byte| hash.rotate_left(7) ^ u64::from(byte | 0x20));
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

#[inline]
fn is_named(lower_case: &str, typed: &[u8]) -> bool {
    lower_case.len() == typed.len()
        && lower_case.bytes().zip(typed).all(|(wanted, got)| wanted == got.to_ascii_lowercase())
}

/// Every command, without subcommands.
pub fn all() -> impl Iterator<Item = &'static Command> {
    FAMILIES.iter().copied().flatten()
}

/// The command called `name`, in any case.
#[inline]
pub fn named(name: &[u8]) -> Option<&'static Command> {
    let mut slot = first_slot(&name[..name.len().min(LONGEST_NAME)]);
    loop {
        let command = INDEX[slot]?;
        if is_named(command.name, name) {
            return Some(command);
        }
        slot = (slot + 1) % SLOTS;
    }
}

/// The command or subcommand that a request names.
#[inline]
pub fn find(args: Args<'_>) -> Option<&'static Command> {
    let command = named(args.at(0))?;
    let Run::Subcommands(subcommands) = command.run else {
        return Some(command);
    };
    let Some(word) = args.get(1) else {
        return subcommands.iter().find(|it| it.name == command.name).or(Some(command));
    };
    subcommands.iter().find(|it| it.name.split_once('|').is_some_and(|it| is_named(it.1, word)))
}

/// Every command and every subcommand.
pub fn with_subcommands() -> impl Iterator<Item = &'static Command> {
    all().flat_map(|command| std::iter::once(command).chain(command.subcommands()))
}

/// The command called `name`, or the subcommand called `parent|name`.
pub fn by_full_name(name: &[u8]) -> Option<&'static Command> {
    with_subcommands().find(|command| is_named(command.name, name))
}
