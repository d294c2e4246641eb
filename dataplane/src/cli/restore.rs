//! `heatsink restore`

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clap::{ArgMatches, Args, Command, FromArgMatches, value_parser};
use heatsink_engine::storage::{self, Meter, Restoration};

use super::progress::Progress;
use super::{Failure, STANDARD_STREAM, say};
use crate::backup::format;
use crate::settings::{MAX_CORES, Values};

/// Bounds the memory of a restore, at about half of it.
const CHECKPOINT_BYTES: u64 = 256 << 20;

/// Make a new data folder from a backup
#[derive(Args, Debug)]
struct Options {
    /// The backup, or - for standard input
    file: PathBuf,
    /// The folder to make. If it exists, it must be empty
    #[arg(long)]
    dir: PathBuf,
    /// The cores that the server will run on, which spares its first start a rewrite
    /// [default: all allowed CPUs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_CORES as u64))]
    cores: Option<u64>,
}

pub(super) fn command() -> Command {
    Options::augment_args(Command::new("restore"))
}

pub(super) fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let Options { file, dir, cores } =
        Options::from_arg_matches(flags).expect("the flags are those of `command`");
    crate::logging::start_plain();
    let input = Input::open(&file, "restoring", Rc::new(Progress::new()))
        .map_err(|cause| format!("cannot read {}: {cause}", file.display()))?;
    let options = storage::Options {
        dir: dir.clone(),
        shards: cores.map_or_else(|| Values::default().cores, |cores| cores as usize),
        shard_of: heatsink_wire::core_of,
        checkpoint_bytes: CHECKPOINT_BYTES,
    };
    let mut restoration = Restoration::begin(options, heatsink_wire::bucket)?;
    let counts = format::read(input, |piece| restoration.add(piece).map_err(Failure::from))?;
    restoration.finish()?;
    say(format_args!("restored {} keys to {}", counts.keys, dir.display()));
    Ok(())
}

/// A backup that is being read, with a bar that follows it.
pub(super) struct Input {
    bytes: Box<dyn Read>,
    progress: Rc<Progress>,
    /// Whether it can be read a second time.
    pub is_file: bool,
}

impl Input {
    pub fn open(path: &Path, doing: &str, progress: Rc<Progress>) -> io::Result<Self> {
        let (bytes, len): (Box<dyn Read>, _) = if path != Path::new(STANDARD_STREAM) {
            let file = File::open(path)?;
            let len = Some(file.metadata()?).filter(|it| it.is_file()).map(|it| it.len());
            (Box::new(file), len)
        } else if io::stdin().is_terminal() {
            return Err(io::Error::other("standard input is a terminal; pipe a backup into it"));
        } else {
            (Box::new(io::stdin().lock()), None)
        };
        len.map_or_else(|| progress.begin_stream(doing), |len| progress.begin(doing, len));
        Ok(Self { bytes, progress, is_file: len.is_some() })
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer).inspect(|&len| self.progress.advance(len as u64))
    }
}
