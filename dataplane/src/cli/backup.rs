//! `heatsink backup`

use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::thread;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use heatsink_engine::Piece;
use heatsink_engine::storage::Meter;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::NamedTempFile;

use super::link::{Link, Value};
use super::progress::Progress;
use super::{Endpoint, Failure, STANDARD_STREAM, say};
use crate::backup::format::{self, Counts, ReadError};

/// Save all of a running server's data, as it is at one moment
#[derive(Args, Debug)]
struct Options {
    /// The file to write, or - for standard output
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    server: Endpoint,
}

pub(super) fn command() -> Command {
    Options::augment_args(Command::new("backup"))
}

pub(super) fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let Options { file, force, server } =
        Options::from_arg_matches(flags).expect("the flags are those of `command`");
    crate::logging::start_plain();
    let (counts, bytes) = if file != Path::new(STANDARD_STREAM) {
        let mut draft = Draft::create(&file, force)?;
        let saved = download(&server, draft.file.as_file_mut())?;
        draft.publish()?;
        saved
    } else if io::stdout().is_terminal() {
        return Err("a backup is binary; name a file, or pipe it to a program".into());
    } else {
        download(&server, &mut io::stdout().lock())?
    };
    say(format_args!("backed up {} keys in {bytes} bytes", counts.keys));
    Ok(())
}

/// Copies a backup to `out`, verifying it on the way. Also returns its size.
fn download(server: &Endpoint, out: &mut dyn Write) -> Result<(Counts, u64), Failure> {
    let mut link = server.connect()?;
    let keys = link.info("keyspace")?.databases().map(|(_, keys)| keys).sum();
    link.text(&["BACKUP.START"])?;
    link.send(&[b"BACKUP.READ"])?;
    let progress = Progress::new();
    progress.begin("backing up", keys);
    let mut download = Download { link, out, block: Cursor::default(), bytes: 0 };
    let counts = format::read(&mut download, |piece| {
        if let Piece::Key(_) = piece {
            progress.advance(1);
        }
        Ok(())
    });
    match counts {
        Ok(counts) => Ok((counts, download.bytes)),
        Err(ReadError::Io(error)) => Err(error.into()),
        Err(refusal) => Err(refusal.into()),
    }
}

/// The bytes of a backup, which are written to `out` as they are fetched.
struct Download<'a> {
    link: Link,
    out: &'a mut dyn Write,
    block: Cursor<Vec<u8>>,
    bytes: u64,
}

impl Download<'_> {
    fn fetch(&mut self) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        let block = match self.link.receive()? {
            Value::Text(block) => self.link.send(&[b"BACKUP.READ"]).map(|()| block)?,
            Value::Nil => Vec::new(),
            other => return Err(self.link.unexpected("the backup", &other).into()),
        };
        let written = self.out.write_all(&block).and_then(|()| self.out.flush());
        written.map_err(|cause| format!("cannot write the backup: {cause}"))?;
        self.bytes += block.len() as u64;
        Ok(block)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // An empty block that has been fetched is the end.
        let (read, len) = (self.block.position(), self.block.get_ref().len() as u64);
        if read == len && (len > 0 || self.bytes == 0) {
            self.block = Cursor::new(self.fetch().map_err(io::Error::other)?);
        }
        self.block.read(buffer)
    }
}

/// A private file beside the one that it will become. Dropping it removes it, as a signal does.
struct Draft<'a> {
    file: NamedTempFile,
    path: &'a Path,
    replace: bool,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn explain(path: &Path, cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::AlreadyExists => {
            format!("{} exists; choose another name, or replace it with --force", path.display())
        }
        _ => format!("cannot write {}: {cause}", path.display()),
    }
}

impl<'a> Draft<'a> {
    fn create(path: &'a Path, replace: bool) -> Result<Self, String> {
        match fs::symlink_metadata(path) {
            Ok(found) if !found.is_file() => Err(format!(
                "{} is not a plain file; name one, or use - and redirect the output",
                path.display()
            )),
            Ok(_) if !replace => Err(explain(path, &ErrorKind::AlreadyExists.into())),
            _ => match create_in(folder_of(path)) {
                Ok(file) => Ok(Self { file, path, replace }),
                Err(cause) => Err(explain(path, &cause)),
            },
        }
    }

    fn publish(self) -> Result<(), String> {
        let Self { file, path, replace } = self;
        let published = file.as_file().sync_all().and_then(|()| {
            if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
            File::open(folder_of(path))?.sync_all()
        });
        published.map_err(|cause| explain(path, &cause))
    }
}

fn create_in(folder: &Path) -> io::Result<NamedTempFile> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let file = tempfile::Builder::new().prefix(".heatsink-partial-").tempfile_in(folder)?;
    let path = file.path().to_owned();
    thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever() {
            _ = fs::remove_file(&path);
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(file)
}
