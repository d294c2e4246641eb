//! Lua scripts and functions.
//!
//! The node keeps the sources ([`Cache`], [`Libraries`]), and each core compiles them into a
//! [`machine`] of its own. An [`execution`] runs a script's commands in the view that the script
//! was given, and undoes them if it turns out to need more shards. One that takes long is
//! [`watch`]ed, and gives its core's reactor turns.

mod cache;
mod convert;
mod execution;
mod flags;
mod libraries;
mod library;
mod lua;
mod machine;
mod watch;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

pub use cache::Cache;
pub use execution::run;
pub use flags::Flags;
pub use libraries::{Libraries, Library};
pub use machine::{check_script, load_library, no_script};
pub use watch::{Runners, Stalls};

use crate::commands::{Call, Tally};

/// A SHA-1 digest in lower-case hexadecimal.
pub type Sha = [u8; 40];

pub fn sha1_hex(bytes: &[u8]) -> Sha {
    let digest = sha1_smol::Sha1::from(bytes).digest().bytes();
    std::array::from_fn(|at| {
        b"0123456789abcdef"[usize::from(digest[at / 2] >> (4 - at % 2 * 4) & 15)]
    })
}

/// A digest as a client gives it, in either case.
#[inline]
pub fn parse_sha(text: &[u8]) -> Option<Sha> {
    let mut sha = Sha::try_from(text).ok()?;
    sha.make_ascii_lowercase();
    Some(sha)
}

/// What a request asks to run.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Source(&'a [u8]),
    Digest(&'a [u8]),
    Function(&'a [u8]),
}

impl<'a> Target<'a> {
    /// That of EVAL, EVALSHA or FCALL, or of their read-only forms.
    #[inline]
    pub fn of(call: &Call<'a>) -> Self {
        match call.name().trim_end_matches("_ro") {
            "eval" => Self::Source(call.args.at(1)),
            "evalsha" => Self::Digest(call.args.at(1)),
            _ => Self::Function(call.args.at(1)),
        }
    }
}

/// What all cores know about one script or function.
#[derive(Default)]
pub struct Traits {
    pub flags: Flags,
    /// It has reached outside the shards of its keys, so it gets all shards.
    wide: AtomicBool,
    /// It has left the node, so what a core has compiled of it is void.
    dropped: AtomicBool,
    /// It has run since the cache last looked.
    used: AtomicBool,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub memory_bytes: usize,
    pub busy_after: Duration,
}

/// The reactor under a running script.
pub trait Host {
    fn limits(&self) -> Limits;

    /// Takes a turn without the script's shards.
    fn attend(&mut self, tally: &mut Tally);
}

scoped_tls_hkt::scoped_thread_local!(
    pub static mut HOST: for<'a> &'a mut (dyn Host + 'a)
);

/// A node's scripts and libraries.
#[derive(Default)]
pub struct Scripts {
    cache: Mutex<Cache>,
    /// It changes only while all shards are held, together with its rows.
    libraries: Mutex<Libraries>,
    pub runners: Runners,
    /// How often a script or function has been dropped.
    drops: AtomicU64,
    any_wide: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl Scripts {
    pub fn cache(&self) -> MutexGuard<'_, Cache> {
        lock(&self.cache)
    }

    pub fn libraries(&self) -> MutexGuard<'_, Libraries> {
        lock(&self.libraries)
    }

    /// Tells the cores that a script or function is gone.
    fn drop_traits(&self, traits: &Traits) {
        traits.dropped.store(true, Relaxed);
        self.drops.fetch_add(1, std::sync::atomic::Ordering::Release);
    }

    /// Whether the request's script is known to need all shards.
    pub fn is_wide(&self, call: &Call<'_>) -> bool {
        let is_wide = |traits: &Traits| traits.wide.load(Relaxed);
        let cached =
            |sha: Sha| self.cache().get(&sha).is_some_and(|script| is_wide(&script.traits));
        self.any_wide.load(Relaxed)
            && match Target::of(call) {
                Target::Source(body) => cached(sha1_hex(body)),
                Target::Digest(text) => parse_sha(text).is_some_and(cached),
                Target::Function(name) => {
                    self.libraries().function(name).is_some_and(|(_, it)| is_wide(&it.traits))
                }
            }
    }
}
