//! The settings of a running server: `CONFIG GET` and `CONFIG SET`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::declared::{SETTINGS, Setting, Values};
use super::format::Invalid;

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
}

impl Settings {
    /// Starts from `values`.
    pub fn new(values: Values) -> Self {
        Self { values: Mutex::new(values), version: AtomicU64::new(0) }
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
        SETTINGS.iter().map(|setting| (setting.name, (setting.show)(&values))).collect()
    }

    /// Applies all of the (name, value) pairs, or none. Names match in any case.
    pub fn set(&self, pairs: &[(&[u8], &[u8])]) -> Result<(), SettingError> {
        // Valkey reports a bad name before any bad value.
        let mut named: Vec<&Setting> = Vec::new();
        for (name, _) in pairs {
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
        *values = changed;
        self.version.fetch_add(1, Ordering::Release);
        Ok(())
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
