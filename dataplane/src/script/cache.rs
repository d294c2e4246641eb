//! The sources that EVALSHA finds by their digest.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Flags, Scripts, Sha, Traits};
use crate::commands::{CommandError, Outcome};

/// Of the scripts that only EVAL has brought, this many are kept.
const MAX_EVICTABLE: usize = 500;
const MAX_BYTES: usize = 64 << 20;
/// What a script counts beside its text.
const OVERHEAD_BYTES: usize = 512;

pub struct Script {
    pub body: Box<[u8]>,
    pub traits: Arc<Traits>,
}

#[derive(Default)]
pub struct Cache {
    scripts: HashMap<Sha, Arc<Script>>,
    /// Those that no SCRIPT LOAD has named, the next to go first.
    evictable: VecDeque<Sha>,
    bytes: usize,
}

impl Cache {
    pub fn get(&self, sha: &Sha) -> Option<&Arc<Script>> {
        self.scripts.get(sha)
    }

    /// Takes out the oldest evictable script that has not run since it was last passed over.
    fn evict(&mut self) -> Option<Arc<Script>> {
        for _ in 0..self.evictable.len() {
            if self.scripts[&self.evictable[0]].traits.used.swap(false, Relaxed) {
                self.evictable.rotate_left(1);
            }
        }
        let script = self.scripts.remove(&self.evictable.pop_front()?)?;
        self.bytes -= script.body.len() + OVERHEAD_BYTES;
        Some(script)
    }
}

impl Scripts {
    /// Adds a script that compiles. One that is `loaded` stays until a flush. Any other is
    /// returned even if there is no room for it.
    pub fn keep(&self, sha: Sha, body: &[u8], flags: Flags, loaded: bool) -> Outcome<Arc<Script>> {
        let mut cache = self.cache();
        if let Some(script) = cache.get(&sha).cloned() {
            cache.evictable.retain(|other| !loaded || *other != sha);
            return Ok(script);
        }
        let size = body.len() + OVERHEAD_BYTES;
        let is_full = |cache: &Cache| cache.bytes + size > MAX_BYTES;
        while (is_full(&cache) || (!loaded && cache.evictable.len() == MAX_EVICTABLE))
            && let Some(evicted) = cache.evict()
        {
            self.drop_traits(&evicted.traits);
        }
        let traits = Arc::new(Traits { flags, ..Traits::default() });
        let script = Arc::new(Script { body: body.into(), traits });
        if !is_full(&cache) {
            cache.bytes += size;
            cache.evictable.extend((!loaded).then_some(sha));
            cache.scripts.insert(sha, script.clone());
        } else if loaded {
            let text = "the loaded scripts are at the limit of 64 MB; SCRIPT FLUSH makes room";
            return Err(CommandError::other(text));
        } else {
            self.drop_traits(&script.traits);
        }
        Ok(script)
    }

    pub fn flush(&self) {
        let mut cache = self.cache();
        std::mem::take(&mut *cache).scripts.values().for_each(|it| self.drop_traits(&it.traits));
    }
}
