//! The settings of a running server: `CONFIG GET` and `CONFIG SET`.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::declared::{SETTINGS, Setting, Values};
use super::events::Class;
use super::format::Invalid;
use super::inert::INERT;

/// Why `CONFIG SET` changed nothing. It displays in Valkey's words, without the leading `ERR `.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    /// No setting has this name.
    #[error("Unknown option or number of arguments for CONFIG SET - '{0}'")]
    Unknown(String),
    /// The setting is fixed at the start.
    #[error("CONFIG SET failed (possibly related to argument '{0}') - can't set immutable config")]
    Immutable(String),
    /// The setting was named twice.
    #[error("CONFIG SET failed (possibly related to argument '{0}') - duplicate parameter")]
    Duplicate(String),
    /// The setting does not take the value.
    #[error("CONFIG SET failed (possibly related to argument '{0}') - {1}")]
    Invalid(&'static str, Invalid),
}

/// The values in force, shared by all cores.
///
/// A core keeps its own copy of the [`Values`]. It reads [`version`](Self::version) first and
/// [`current`](Self::current) second, and again whenever the version differs.
#[derive(Debug)]
pub struct Settings {
    values: Mutex<Values>,
    version: AtomicU64,
    notifications: AtomicU32,
    /// The values of Redis's settings that mean nothing here, in the order of their list.
    inert: Mutex<Vec<String>>,
}

/// With no channel to send them on, no events are wanted.
fn notifications(values: &Values) -> u32 {
    let classes = values.notify_keyspace_events;
    if Class::Keyspace.is_in(classes) || Class::Keyevent.is_in(classes) { classes } else { 0 }
}

impl Settings {
    /// Starts from `values`.
    pub fn new(values: Values) -> Self {
        Self {
            notifications: notifications(&values).into(),
            values: Mutex::new(values),
            version: AtomicU64::new(0),
            inert: Mutex::new(INERT.iter().map(|it| it.2.to_owned()).collect()),
        }
    }

    /// The [`Class`] bits of the keyspace events to publish. One atomic load.
    #[inline]
    pub fn notifications(&self) -> u32 {
        self.notifications.load(Ordering::Acquire)
    }

    /// A copy of the values in force.
    pub fn current(&self) -> Values {
        self.lock().clone()
    }

    /// Changes with each successful [`set`](Self::set). One atomic load.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Every name with its value, as `CONFIG GET` gives them.
    pub fn list(&self) -> Vec<(&'static str, String)> {
        let values = self.current();
        let inert = INERT.iter().map(|it| it.0).zip(self.inert().clone());
        SETTINGS
            .iter()
            .map(|setting| (setting.name, (setting.show)(&values)))
            .chain(inert)
            .collect()
    }

    /// Applies all of the (name, value) pairs, or none. Names match in any case.
    pub fn set(&self, pairs: &[(&[u8], &[u8])]) -> Result<(), SettingError> {
        let place =
            |name: &[u8]| INERT.iter().position(|it| name.eq_ignore_ascii_case(it.0.as_bytes()));
        let (inert, pairs): (Vec<_>, Vec<_>) =
            pairs.iter().copied().partition(|it| place(it.0).is_some());

        // Valkey reports a bad name before any bad value.
        let mut named: Vec<&Setting> = Vec::new();
        for (name, _) in &pairs {
            let typed = || String::from_utf8_lossy(name).into_owned();
            let setting = SETTINGS
                .iter()
                .find(|setting| setting.name.as_bytes().eq_ignore_ascii_case(name))
                .ok_or_else(|| SettingError::Unknown(typed()))?;
            if !setting.live {
                return Err(SettingError::Immutable(typed()));
            }
            if named.iter().any(|earlier| earlier.name == setting.name) {
                return Err(SettingError::Duplicate(typed()));
            }
            named.push(setting);
        }

        let mut values = self.lock();
        let mut changed = values.clone();
        for (setting, (_, text)) in named.iter().zip(pairs) {
            (setting.assign)(&mut changed, text)
                .map_err(|why| SettingError::Invalid(setting.name, why))?;
        }
        let mut kept = self.inert().clone();
        for (place, text) in inert.into_iter().filter_map(|it| Some((place(it.0)?, it.1))) {
            let (name, kind, _) = INERT[place];
            kept[place] = kind.normalise(text).map_err(|why| SettingError::Invalid(name, why))?;
        }
        *self.inert() = kept;
        self.notifications.store(notifications(&changed), Ordering::Release);
        *values = changed;
        self.version.fetch_add(1, Ordering::Release);
        Ok(())
    }

    fn inert(&self) -> MutexGuard<'_, Vec<String>> {
        self.inert.lock().expect("no thread panics while it holds the settings")
    }

    fn lock(&self) -> MutexGuard<'_, Values> {
        self.values.lock().expect("no thread panics while it holds the settings")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(settings: &Settings, line: &str) -> Result<(), String> {
        let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        let pairs: Vec<_> = words.chunks(2).map(|pair| (pair[0], pair[1])).collect();
        settings.set(&pairs).map_err(|error| error.to_string())
    }

    #[test]
    fn a_set_shows_everywhere() {
        let settings = Settings::new(Values::default());
        let before = settings.version();
        set(&settings, "MaxMemory 2GB merge-window-us 0").unwrap();
        assert_ne!(settings.version(), before);
        let expected = Values { maxmemory: 2 << 30, merge_window_us: 0, ..Values::default() };
        assert_eq!(settings.current(), expected);
        assert!(settings.list().contains(&("maxmemory", "2147483648".to_owned())));
    }

    #[test]
    fn a_refused_set_changes_nothing_and_reads_as_in_valkey() {
        let settings = Settings::new(Values::default());
        let before = (settings.version(), settings.current());
        assert_eq!(
            set(&settings, "maxclients x foo 1").unwrap_err(),
            "Unknown option or number of arguments for CONFIG SET - 'foo'"
        );
        for (line, name, why) in [
            ("maxclients x Cores 1", "Cores", "can't set immutable config"),
            ("maxclients 5 MAXCLIENTS 6", "MAXCLIENTS", "duplicate parameter"),
            ("maxclients 5 MaxMemory x", "maxmemory", "argument must be a memory value"),
            ("maxclients +1", "maxclients", "argument couldn't be parsed into an integer"),
            ("maxclients -1", "maxclients", "argument must be between 1 and 4294967295 inclusive"),
        ] {
            assert_eq!(
                set(&settings, line).unwrap_err(),
                format!("CONFIG SET failed (possibly related to argument '{name}') - {why}")
            );
        }
        assert_eq!((settings.version(), settings.current()), before);
    }
}
