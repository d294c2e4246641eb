//! What people are told about each command, in `HELP`, `COMMAND DOCS` and `docs/commands.md`.
//!
//! `entries.txt` has a `# group` line before each group. A command takes two lines: its usage,
//! which [`syntax`] reads, and an indented summary. A test holds the entries to the table.

#[cfg(test)]
mod page;
pub mod syntax;

use std::sync::LazyLock;

use super::{Arity, Call, Command, Context, Outcome, Run, table};
use crate::protocol::Reply;

pub struct Entry {
    /// As the table has it.
    pub name: String,
    pub group: &'static str,
    pub usage: &'static str,
    pub summary: &'static str,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let mut lines = include_str!("entries.txt").lines().filter(|line| !line.is_empty());
    let (mut entries, mut group) = (Vec::new(), "");
    while let Some(usage) = lines.next() {
        if let Some(name) = usage.strip_prefix("# ") {
            group = name;
            continue;
        }
        let words: Vec<_> = usage.split(' ').collect();
        let command = table::named(words[0].as_bytes());
        let is_parent = command.is_some_and(|it| matches!(it.run, Run::Subcommands(_)));
        let name = words[..words.len().min(1 + usize::from(is_parent))].join("|").to_lowercase();
        let summary = lines.next().expect("a summary follows each usage").trim();
        entries.push(Entry { name, group, usage, summary });
    }
    entries
});

pub fn entry(command: &Command) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| entry.name == command.name)
}

impl Entry {
    /// The usage without the command's name.
    pub fn arguments(&self) -> &'static str {
        self.usage[self.name.len()..].trim_start()
    }
}

/// The subcommand `parent|help`.
pub const fn help(name: &'static str) -> Command {
    Command::keyless(name, Arity::Exactly(2), reply_help)
}

fn reply_help(_: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let prefix = call.name().trim_end_matches("help");
    let entries: Vec<_> = ENTRIES.iter().filter(|entry| entry.name.starts_with(prefix)).collect();
    let parent = prefix.trim_end_matches('|').to_uppercase();
    reply.array(1 + entries.len() * 2);
    reply.status(&format!("{parent} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
    for entry in entries {
        reply.status(&entry.usage[prefix.len()..]);
        reply.status(&format!("    {}", entry.summary));
    }
    Ok(())
}
