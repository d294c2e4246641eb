//! Keeps the table in `docs/settings.md` equal to the declaration.

use std::fmt::Write;
use std::fs;

use super::declared::SETTINGS;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
const MARKER: &str = "<!-- The rest of this page is written by `make settings-doc`. -->\n";

fn table() -> String {
    let mut table =
        "| Setting | Default | Takes | Live | Meaning |\n|---|---|---|---|---|\n".to_owned();
    for setting in SETTINGS {
        let (default, accepts) = ((setting.default_in_words)(), (setting.accepts)());
        let live = if setting.live { "yes" } else { "no" };
        let (name, meaning) = (setting.name, setting.meaning());
        writeln!(table, "| `{name}` | {default} | {accepts} | {live} | {meaning} |").unwrap();
    }
    table
}

#[test]
fn the_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).expect("the page has its marker");
    let current = format!("{prose}{MARKER}\n{}", table());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert_eq!(page, current, "docs/settings.md is out of date; run `make settings-doc`");
    }
}
