//! The one table of commands.

use std::cell::Cell;
use std::sync::LazyLock;

use super::{Command, Run};
use crate::protocol::Args;

/// Every family's commands.
const FAMILIES: &[&[Command]] = &[
    super::acl::COMMANDS,
    super::backup::COMMANDS,
    super::bitmaps::COMMANDS,
    super::bitmaps::fields::COMMANDS,
    super::catalog::COMMANDS,
    super::client::COMMANDS,
    super::cluster::COMMANDS,
    super::config::COMMANDS,
    super::connection::COMMANDS,
    super::databases::COMMANDS,
    super::dump::COMMANDS,
    super::expiry::COMMANDS,
    super::hashes::COMMANDS,
    super::hashes::expiry::COMMANDS,
    super::hyperloglog::COMMANDS,
    super::info::COMMANDS,
    super::keys::COMMANDS,
    super::hot::COMMANDS,
    super::lease::COMMANDS,
    super::lists::COMMANDS,
    super::lists::pop::COMMANDS,
    super::pubsub::COMMANDS,
    super::scripts::COMMANDS,
    super::server::COMMANDS,
    super::sets::COMMANDS,
    super::sets::algebra::COMMANDS,
    super::sort::COMMANDS,
    super::sorted_sets::COMMANDS,
    super::sorted_sets::algebra::COMMANDS,
    super::sorted_sets::pop::COMMANDS,
    super::sorted_sets::range::COMMANDS,
    super::streams::COMMANDS,
    super::streams::claim::COMMANDS,
    super::streams::groups::COMMANDS,
    super::streams::info::COMMANDS,
    super::streams::read::COMMANDS,
    super::strings::COMMANDS,
    super::strings::counters::COMMANDS,
    super::strings::lcs::COMMANDS,
    super::strings::ranges::COMMANDS,
    super::strings::set::COMMANDS,
    super::tools::COMMANDS,
    super::transaction::COMMANDS,
];

/// Those of Heatsink's own nodes and clients, which neither `COMMAND` nor the manual lists.
const INTERNAL: &[&[Command]] = &[
    super::peer::COMMANDS,
    super::replication::COMMANDS,
    super::scripts::functions::INTERNAL,
    super::zone::COMMANDS,
];

const SLOTS: usize = 2048;

/// Open addressing, kept sparse so that a lookup nearly always ends at its first slot.
static INDEX: LazyLock<[Option<(u64, &'static Command)>; SLOTS]> = LazyLock::new(|| {
    let mut index = [None; SLOTS];
    for command in with_internal() {
        let digest = digest(command.name.as_bytes());
        let mut slot = first_slot(digest);
        while index[slot].is_some() {
            slot = (slot + 1) % SLOTS;
        }
        index[slot] = Some((digest, command));
    }
    index
});

/// The ends of a name: all of it, if it has from two to eight bytes.
#[inline(always)]
fn ends(name: &[u8]) -> u64 {
    u64::from_le_bytes(match (name.first_chunk::<4>(), name.last_chunk::<4>(), name) {
        (Some(&[a, b, c, d]), Some(&[e, f, g, h]), _) => [a, b, c, d, e, f, g, h],
        (.., [first, .., last]) => [*first, name[1], *last, 0, 0, 0, 0, 0],
        _ => [0; 8],
    })
}

/// The same in lower case.
#[inline(always)]
fn digest(name: &[u8]) -> u64 {
    let each = |byte| u64::from_ne_bytes([byte; 8]);
    let (word, seven_bits) = (ends(name), ends(name) & each(0x7f));
    let capitals = (seven_bits + each(0x80 - b'A')) & !(seven_bits + each(0x7f - b'Z')) & !word;
    word | (capitals & each(0x80)) >> 2
}

#[inline(always)]
fn first_slot(digest: u64) -> usize {
    (digest.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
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

/// The same, and then the internal ones.
pub fn with_internal() -> impl Iterator<Item = &'static Command> {
    all().chain(INTERNAL.iter().copied().flatten())
}

/// The command called `name`, in any case.
#[inline(always)]
pub fn named(name: &[u8]) -> Option<&'static Command> {
    let wanted = digest(name);
    let mut slot = first_slot(wanted);
    loop {
        let (digest, command) = INDEX[slot]?;
        if digest == wanted
            && command.name.len() == name.len()
            && (name.len() <= 8 || is_named(command.name, name))
        {
            return Some(command);
        }
        slot = (slot + 1) % SLOTS;
    }
}

/// The command or subcommand that a request names.
#[inline(always)]
pub fn find(args: Args<'_>) -> Option<&'static Command> {
    let command = named(args.at(0))?;
    match command.run {
        Run::Subcommands(subcommands) => find_subcommand(command, subcommands, args),
        _ => Some(command),
    }
}

/// The command that was found last. A pipeline mostly repeats it, and the processor can predict
/// that, while it has to wait for a lookup.
#[derive(Default)]
pub struct Recent(Cell<Option<(u64, usize, &'static Command)>>);

impl Recent {
    /// Does what [`find`] does.
    #[inline(always)]
    pub fn find(&self, args: Args<'_>) -> Option<&'static Command> {
        let name = args.at(0);
        match self.0.get() {
            Some((word, len, command)) if word == ends(name) && len == name.len() => Some(command),
            _ => self.look_up(args),
        }
    }

    #[inline(never)]
    fn look_up(&self, args: Args<'_>) -> Option<&'static Command> {
        let name = args.at(0);
        let command = named(name)?;
        if let Run::Subcommands(subcommands) = command.run {
            return find_subcommand(command, subcommands, args);
        } else if name.len() <= 8 {
            self.0.set(Some((ends(name), name.len(), command)));
        }
        Some(command)
    }
}

fn find_subcommand(
    command: &'static Command,
    subcommands: &'static [Command],
    args: Args<'_>,
) -> Option<&'static Command> {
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
