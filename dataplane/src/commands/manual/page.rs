//! Keeps the manual equal to the table, and `docs/commands.md` equal to the manual.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;

use super::{ENTRIES, syntax};
use crate::commands::{Arity, Run, table};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
const MARKER: &str = "<!-- The rest of this page is written by `make commands-doc`. -->\n";

fn title(group: &str) -> String {
    match group {
        "generic" => "Key commands".to_owned(),
        "transactions" => "Transaction commands".to_owned(),
        "pubsub" => "Pub/sub commands".to_owned(),
        "hyperloglog" => "HyperLogLog commands".to_owned(),
        "hot" => "Hot-key commands".to_owned(),
        _ => format!("{}{} commands", group[..1].to_uppercase(), group[1..].replace('-', " ")),
    }
}

fn tables() -> String {
    let mut page = String::new();
    for group in ENTRIES.chunk_by(|a, b| a.group == b.group) {
        write!(page, "\n## {}\n\n| Command | What it does |\n|---|---|\n", title(group[0].group))
            .unwrap();
        for entry in group {
            let command = table::by_full_name(entry.name.as_bytes()).expect(entry.usage);
            if !matches!(command.run, Run::Subcommands(_)) || command.arity == Arity::AtLeast(1) {
                let usage = entry.usage.replace('|', "\\|");
                writeln!(page, "| `{usage}` | {} |", entry.summary).unwrap();
            }
        }
    }
    page
}

#[test]
fn every_command_has_one_well_formed_entry() {
    let commands: BTreeSet<_> = table::with_subcommands().map(|command| command.name).collect();
    let entries: BTreeSet<_> = ENTRIES.iter().map(|entry| entry.name.as_str()).collect();
    let unmatched: Vec<_> = commands.symmetric_difference(&entries).collect();
    assert!(unmatched.is_empty(), "only in the table or only in entries.txt: {unmatched:?}");
    assert_eq!(entries.len(), ENTRIES.len(), "a command has two entries");
    for entry in ENTRIES.iter() {
        assert_eq!(syntax::parse(entry.arguments()).is_empty(), entry.arguments().is_empty());
    }
}

#[test]
fn the_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).expect("the page has its marker");
    let current = format!("{prose}{MARKER}{}", tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/commands.md is out of date; run `make commands-doc`");
    }
}
