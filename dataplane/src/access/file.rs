//! The `aclfile`, and the thread that reads and writes it so that no core waits for the disk.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak, mpsc};
use std::thread;

use super::{DEFAULT_USER, Refused, RuleError, User};
use crate::node::Node;
use crate::partition::{Answer, Caller};
use crate::reactor::Mail;
use crate::settings::Values;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_WAITING_JOBS: usize = 64;

/// Why the users could not be read or written. It never quotes what could be a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot read the aclfile {0:?}: {1}; give a readable file of `user NAME RULE...` lines"
    )]
    Read(PathBuf, io::Error),
    #[error("cannot write the aclfile {0:?}: {1}; the server must be able to write to its folder")]
    Write(PathBuf, io::Error),
    #[error("line {1} of the aclfile {0:?} is invalid: {2}")]
    Line(PathBuf, usize, String),
    #[error(transparent)]
    Refused(#[from] Refused),
}

/// The users of the `aclfile`, if there is one, with `requirepass` laid over the default user.
pub(super) fn read(values: &Values) -> Result<Vec<User>, Error> {
    let mut users = BTreeMap::new();
    if let Some(path) = &values.aclfile {
        let bytes = read_bounded(path).map_err(|cause| Error::Read(path.clone(), cause))?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        for (number, line) in (1..).zip(text.split(|&byte| byte == b'\n')) {
            let invalid = |cause: String| Error::Line(path.clone(), number, cause);
            if let Some(user) = parse_line(line).map_err(invalid)?
                && let Some(twin) = users.insert(user.name.clone(), user)
            {
                return Err(invalid(format!("user '{}' has an earlier line too", twin.name)));
            }
        }
    }
    let default = users.entry(DEFAULT_USER.into()).or_insert_with(User::default_user);
    if !values.requirepass.is_empty() {
        default.set_only_password(values.requirepass.reveal());
    }
    Ok(users.into_values().collect())
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let len = File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64;
    if len > MAX_FILE_BYTES { Err(io::Error::other("it is larger than 64 MB")) } else { Ok(bytes) }
}

fn parse_line(line: &[u8]) -> Result<Option<User>, String> {
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let name = match (words.next(), words.next()) {
        (None | Some([b'#', ..]), _) => return Ok(None),
        (Some(b"user"), Some(name)) => name,
        _ => return Err("write it as `user NAME RULE...`, in UTF-8".into()),
    };
    let mut user = User::new(User::parse_name(name).map_err(|error| error.to_string())?);
    user.apply(words).map_err(|error| match error {
        // It may be the second half of a password with a space.
        RuleError::Rule { place, fault, .. } => format!("rule {}: {fault}", place + 1),
        _ => "a selector's parenthesis is not closed".into(),
    })?;
    Ok(Some(user))
}

/// Replaces the file in one step, so that a crash leaves the old users or the new.
fn write(path: &Path, users: &[Arc<User>]) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let draft = path.with_added_extension(format!("{:08x}.tmp", fastrand::u32(..)));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let text: Vec<u8> =
        users.iter().flat_map(|user| [user.line(), vec![b'\n']]).flatten().collect();
    file.write_all(&text)
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, &path))
        .inspect_err(|_| _ = fs::remove_file(&draft))?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

#[derive(Clone, Copy)]
pub enum Job {
    Load,
    Save,
}

/// The handle of the thread, which ends when this is dropped.
pub struct Clerk(mpsc::SyncSender<(Job, Caller)>);

impl Clerk {
    /// Starts the thread, if the node has an `aclfile`.
    pub fn start(node: &Arc<Node>) -> io::Result<()> {
        let Some(path) = node.settings.current().aclfile else { return Ok(()) };
        let ((sender, jobs), weak) = (mpsc::sync_channel(MAX_WAITING_JOBS), Arc::downgrade(node));
        let work =
            move || jobs.iter().for_each(|(job, caller)| carry_out(job, caller, &path, &weak));
        thread::Builder::new().name("aclfile".into()).spawn(work)?;
        node.access.clerk.get_or_init(|| Self(sender));
        Ok(())
    }

    /// Returns whether there was room for the job. If so, the caller gets an answer later.
    pub fn ask(&self, job: Job, caller: Caller) -> bool {
        self.0.try_send((job, caller)).is_ok()
    }
}

fn carry_out(job: Job, caller: Caller, path: &Path, node: &Weak<Node>) {
    let Some(node) = node.upgrade() else { return };
    let outcome = match job {
        Job::Load => {
            read(&node.settings.current()).and_then(|it| Ok(node.access.replace_all(it)?))
        }
        Job::Save => write(path, &node.access.users()).map_err(|it| Error::Write(path.into(), it)),
    };
    let answer = Answer::new(caller, |reply| match outcome {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(format_args!("ERR {error}")),
    });
    node.cores[usize::from(caller.address.core)].post(Mail::Answers(vec![answer]));
    node.cores.iter().for_each(|core| core.wake());
}
