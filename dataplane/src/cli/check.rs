//! `heatsink check`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use heatsink_engine::storage::Inspection;

use super::Failure;
use super::progress::Progress;

pub(super) fn command() -> Command {
    let dir = Arg::new("dir")
        .long("dir")
        .env("HEATSINK_DIR")
        .value_name("FOLDER")
        .value_parser(value_parser!(PathBuf))
        .default_value("heatsink-data")
        .help("The data folder, which no server may have open");
    let salvage = Arg::new("salvage").long("salvage").action(ArgAction::SetTrue).help(
        "If there is damage, rebuild the folder from what is sound. The original files are kept",
    );
    Command::new("check")
        .about("Verify a data folder without changing it; the exit code is 1 if it is damaged")
        .args([dir, salvage])
}

pub(super) fn run(flags: &ArgMatches) -> Result<(), Failure> {
    crate::logging::start_plain();
    let dir = flags.get_one::<PathBuf>("dir").expect("it has a default");
    let found = Inspection::run(dir, heatsink_wire::core_of, &Progress::new())?;
    let (shards, keys, records) = (found.shards(), found.keys(), found.records());
    let counts = format!("shards: {shards}, keys in tables: {keys}, log records: {records}");
    let (mut out, dir) = (io::stdout(), dir.display());
    if found.damage().is_empty() {
        return Ok(writeln!(out, "{dir} is sound ({counts})")?);
    }
    found.damage().iter().try_for_each(|damage| writeln!(out, "{}", damage.finding()))?;
    let (salvages, losses) = (flags.get_flag("salvage"), found.losses());
    let verb = if salvages { "loses" } else { "would lose" };
    writeln!(out, "A salvage {verb}{}", if losses.is_empty() { " nothing" } else { ":" })?;
    losses.iter().try_for_each(|loss| writeln!(out, "  {loss}"))?;
    if !salvages {
        let files = found.damage().len();
        return Err(format!(
            "{dir} has damaged or missing files ({files}); restore a backup, or add --salvage"
        )
        .into());
    }
    let aside = found.salvage(&Progress::new())?;
    writeln!(out, "{dir} is salvaged ({counts})")?;
    Ok(writeln!(
        out,
        "The original files, and a list of what was lost, are in {}",
        aside.display()
    )?)
}
