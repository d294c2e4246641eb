//! A simulated disk under one folder: it fills up, fails a call, or loses power.
//!
//! The functions at the end replace the C library's in this test program. That way the faults
//! reach every file, those of the LSM library included, and the code under test needs no hook.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use fastrand::Rng;
use libc::{AT_FDCWD, c_char, c_int, c_long, c_void, off_t};

use crate::support::bytes_below;

/// What the disk gives as its size. Other users take what the folder may not.
const SIZE: u64 = 16 << 20;

static DISKS: RwLock<Vec<(PathBuf, Arc<Mutex<State>>)>> = RwLock::new(Vec::new());

/// What happens to a call that changes the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It fails with `EIO`.
    Error,
    /// It fails with `ENOSPC`, whatever room there is.
    NoSpace,
    /// It and all later ones fail, until the reboot.
    PowerCut,
}

#[derive(Default)]
struct State {
    /// How much the folder may hold.
    capacity: Option<u64>,
    /// A quota does not show in the free space.
    is_quota: bool,
    /// The fault, and how many calls pass before it.
    planned: Option<(Fault, u64)>,
    /// Only calls on paths that hold this count.
    among: &'static str,
    struck: Option<(Fault, PathBuf)>,
    is_off: bool,
    /// Only appends have followed a refusal for room. They flush the buffers of files that are
    /// being given up, so nobody would report their fault.
    is_giving_up: bool,
    /// Files that were appended to, with the length that is durable.
    unsynced: BTreeMap<PathBuf, u64>,
    /// Renames that are not durable: from, to, and what was replaced.
    renames: Vec<(PathBuf, PathBuf, Option<Vec<u8>>)>,
}

pub struct Disk {
    root: PathBuf,
    state: Arc<Mutex<State>>,
}

impl Disk {
    pub fn under(root: &Path) -> Self {
        let disk = Self { root: root.into(), state: Arc::default() };
        DISKS.write().expect("no holder panics").push((root.into(), disk.state.clone()));
        disk
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// Lets the folder grow by `bytes`.
    pub fn leave(&self, bytes: u64, is_quota: bool) {
        let mut state = self.state();
        (state.capacity, state.is_quota) = (Some(bytes_below(&self.root) + bytes), is_quota);
    }

    /// Another program takes all that is free, now and until there is room again.
    pub fn take_all(&self) {
        self.state().capacity = Some(0);
    }

    pub fn make_room(&self) {
        self.state().capacity = None;
    }

    pub fn plan(&self, fault: Fault, after_calls: u64) {
        self.plan_among("", fault, after_calls);
    }

    /// Counts only the calls on paths that hold `among`.
    pub fn plan_among(&self, among: &'static str, fault: Fault, after_calls: u64) {
        let mut state = self.state();
        (state.planned, state.among, state.struck) = (Some((fault, after_calls)), among, None);
    }

    /// The planned fault and its file, if it has struck.
    pub fn struck(&self) -> Option<(Fault, PathBuf)> {
        self.state().struck.clone()
    }

    /// Cuts the power if it is still on, and restores it. What was not synced may be gone.
    pub fn reboot(&self, random: &mut Rng) {
        let mut state = self.state();
        (state.planned, state.struck, state.is_off) = (None, None, false);
        let (unsynced, renames) =
            (std::mem::take(&mut state.unsynced), std::mem::take(&mut state.renames));
        let capacity = state.capacity.take();
        drop(state);
        for (path, durable) in unsynced {
            if let Ok(file) = File::options().write(true).open(&path) {
                let len = file.metadata().expect("an open file").len();
                file.set_len(random.u64(durable.min(len)..=len)).expect("a writable file");
            }
        }
        let undone = random.usize(..=renames.len());
        for (from, to, replaced) in renames.into_iter().rev().take(undone) {
            if fs::rename(&to, from).is_ok() {
                replaced.inspect(|bytes| fs::write(&to, bytes).expect("a writable folder"));
            }
        }
        self.settle();
        self.state().capacity = capacity;
    }

    /// Makes everything durable, as after changes by hand.
    pub fn settle(&self) {
        let mut state = self.state();
        state.unsynced.clear();
        state.renames.clear();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        DISKS.write().expect("no holder panics").retain(|(root, _)| *root != self.root);
    }
}

enum Call {
    /// Makes the file this long, at least.
    Reach(u64),
    Append(u64),
    Sync,
    RenameTo(PathBuf),
    Other,
}

impl State {
    /// The error number with which `call` fails, if it does.
    fn admit(&mut self, root: &Path, path: &Path, call: Call) -> Result<(), c_int> {
        self.is_giving_up &= matches!(call, Call::Append(_));
        let counts = !self.is_giving_up && path.to_string_lossy().contains(self.among);
        if let Some((fault, _)) = self.planned.take_if(|(_, left)| counts && *left == 0) {
            self.struck = Some((fault, path.into()));
            self.is_off = fault == Fault::PowerCut;
            return Err(if fault == Fault::NoSpace { libc::ENOSPC } else { libc::EIO });
        } else if self.is_off {
            return Err(libc::EIO);
        }
        self.planned.iter_mut().for_each(|(_, left)| *left -= u64::from(counts));
        let len = path.metadata().map_or(0, |it| it.len());
        let growth = match call {
            Call::Reach(end) => end.saturating_sub(len),
            Call::Append(bytes) => bytes,
            _ => 0,
        };
        if growth > 0 && self.capacity.is_some_and(|most| bytes_below(root) + growth > most) {
            self.is_giving_up = true;
            return Err(if self.is_quota { libc::EDQUOT } else { libc::ENOSPC });
        }
        match call {
            Call::Append(_) => _ = self.unsynced.entry(path.into()).or_insert(len),
            Call::Sync => {
                self.unsynced.remove(path);
                self.renames.retain(|(_, to, _)| to.parent() != Some(path));
            }
            Call::RenameTo(to) => {
                let durable = self.unsynced.remove(path);
                self.unsynced.remove(&to);
                self.unsynced.extend(durable.map(|len| (to.clone(), len)));
                self.renames.push((path.into(), to.clone(), fs::read(to).ok()));
            }
            Call::Reach(_) | Call::Other => {}
        }
        Ok(())
    }
}

fn disk_of(path: &Path) -> Option<(PathBuf, Arc<Mutex<State>>)> {
    DISKS.read().ok()?.iter().find(|(root, _)| path.starts_with(root)).cloned()
}

fn path_of(descriptor: c_int) -> PathBuf {
    fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap_or_default()
}

/// # Safety
/// `name` is a C string.
unsafe fn named(name: *const c_char) -> PathBuf {
    // SAFETY: the caller promises it.
    OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into()
}

/// Makes the system call `number`, unless the disk that holds `path` fails it.
///
/// # Safety
/// The arguments are valid for that call.
unsafe fn pass(path: &Path, call: Call, number: c_long, [a, b, c, d]: [c_long; 4]) -> c_long {
    let disk = disk_of(path);
    // Held during the call, so that two threads cannot both take the last of the room.
    let mut held = disk.as_ref().and_then(|(root, state)| Some((root, state.lock().ok()?)));
    if let Some(Err(error)) = held.as_mut().map(|(root, state)| state.admit(root, path, call)) {
        // SAFETY: the C library gives each thread a valid place for its error number.
        unsafe { *libc::__errno_location() = error };
        return -1;
    }
    // SAFETY: the caller promises it.
    unsafe { libc::syscall(number, a, b, c, d, 0 as c_long) }
}

/// Defines C functions that go through [`pass`].
macro_rules! replace {
    ($($name:ident($($arg:ident: $type:ty),*) -> $out:ty =
        $path:expr, $call:expr, $number:ident($($word:expr),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $out {
            // SAFETY: the C function and its system call ask the same of their arguments.
            unsafe { pass(&$path, $call, libc::$number, [$($word as c_long),*]) as $out }
        }
    )*};
}

replace! {
    write(file: c_int, bytes: *const c_void, len: usize) -> isize =
        path_of(file), Call::Append(len as u64), SYS_write(file, bytes, len, 0);
    pwrite64(file: c_int, bytes: *const c_void, len: usize, at: off_t) -> isize =
        path_of(file), Call::Reach(at as u64 + len as u64), SYS_pwrite64(file, bytes, len, at);
    fallocate(file: c_int, mode: c_int, at: off_t, len: off_t) -> c_int =
        path_of(file), Call::Reach((at + len) as u64), SYS_fallocate(file, mode, at, len);
    fsync(file: c_int) -> c_int = path_of(file), Call::Sync, SYS_fsync(file, 0, 0, 0);
    fdatasync(file: c_int) -> c_int = path_of(file), Call::Sync, SYS_fdatasync(file, 0, 0, 0);
    rename(from: *const c_char, to: *const c_char) -> c_int =
        named(from), Call::RenameTo(named(to)), SYS_renameat2(AT_FDCWD, from, AT_FDCWD, to);
    mkdir(name: *const c_char, mode: libc::mode_t) -> c_int =
        named(name), Call::Other, SYS_mkdirat(AT_FDCWD, name, mode, 0);
    unlink(name: *const c_char) -> c_int =
        named(name), Call::Other, SYS_unlinkat(AT_FDCWD, name, 0, 0);
    unlinkat(folder: c_int, name: *const c_char, flags: c_int) -> c_int =
        path_of(folder).join(named(name)), Call::Other, SYS_unlinkat(folder, name, flags, 0);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fstatvfs(file: c_int, out: *mut libc::statvfs64) -> c_int {
    // SAFETY: on a 64-bit system this is the same function under another name.
    let result = unsafe { libc::fstatvfs64(file, out) };
    if let (0, Some((root, state))) = (result, disk_of(&path_of(file))) {
        let shown = state.lock().ok().and_then(|state| state.capacity.filter(|_| !state.is_quota));
        let free = shown.map_or(SIZE, |most| most.saturating_sub(bytes_below(&root)));
        // SAFETY: the call has just filled it.
        let out = unsafe { &mut *out };
        (out.f_frsize, out.f_blocks, out.f_bavail) = (1, SIZE, free);
    }
    result
}
