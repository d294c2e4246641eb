//! Reads the settings at the start: the file, then the environment, then the flags.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches, value_parser};

use super::declared::{SETTINGS, Setting, Values};
use super::format::{Format, MB};
use super::secret::{Password, REDACTED};

const CONFIG_FLAG: &str = "config";
const CONFIG_VARIABLE: &str = "HEATSINK_CONFIG";
const MAX_FILE_BYTES: u64 = MB;

/// Where a setting was given.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Origin {
    /// As a key of this TOML file.
    #[error("in {0:?}")]
    File(PathBuf),
    /// As a `HEATSINK_*` variable.
    #[error("in the environment")]
    Environment,
    /// As a flag.
    #[error("on the command line")]
    CommandLine,
}

/// Why the settings could not be read. It displays as one line, with the user's text escaped.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The file is missing, unreadable, too large or not UTF-8.
    #[error("cannot read the settings file {path:?}: {cause}; give --config a TOML file")]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The file is not TOML.
    #[error(
        "{path:?} is not TOML at line {line}: {cause}; write lines such as maxmemory = \"2gb\""
    )]
    Syntax {
        /// The file.
        path: PathBuf,
        /// Counted from 1.
        line: usize,
        /// What the parser expected.
        cause: String,
    },
    /// The file has a `[section]`.
    #[error("{path:?} has the section {name:?}, but settings have none; remove its line")]
    Section {
        /// The file.
        path: PathBuf,
        /// What stands between the brackets.
        name: String,
    },
    /// No setting has this name.
    #[error("unknown setting {name:?} {origin}; remove it, or did you mean {nearest}?")]
    Unknown {
        /// As the user wrote it.
        name: String,
        /// Where.
        origin: Origin,
        /// The most similar name that exists.
        nearest: String,
    },
    /// The setting does not take this value.
    #[error("invalid value {value:?} for {name} {origin}; it takes {accepts}")]
    Invalid {
        /// As the user wrote it.
        name: String,
        /// Where.
        origin: Origin,
        /// As the user wrote it.
        value: String,
        /// What would have been valid.
        accepts: String,
    },
}

/// The flags that [`load`] reads: `--config`, and one for each setting.
pub fn flags() -> Vec<Arg> {
    let config = Arg::new(CONFIG_FLAG)
        .long(CONFIG_FLAG)
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help("A TOML file of settings. HEATSINK_* variables override it, and flags override both");
    let settings = SETTINGS.iter().map(|setting| {
        let help = format!("{} [default: {}]", setting.meaning(), (setting.default_in_words)());
        Arg::new(setting.name)
            .long(setting.name)
            .value_name(setting.placeholder)
            .value_parser(value_parser!(OsString))
            .allow_negative_numbers(true)
            .overrides_with(setting.name)
            .help(help.replace('`', ""))
    });
    [config].into_iter().chain(settings).collect()
}

/// Lays the file, the `HEATSINK_*` variables of `environment` and the parsed [`flags`] over the
/// defaults, in that order. An overridden value must be valid too.
pub fn load(
    flags: &ArgMatches,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Values, LoadError> {
    let (config, variables): (Vec<_>, Vec<_>) = environment
        .into_iter()
        .filter(|(name, _)| name.as_bytes().starts_with(b"HEATSINK_"))
        .partition(|(name, _)| name == CONFIG_VARIABLE);
    let flagged_file = flags.get_one::<PathBuf>(CONFIG_FLAG).map(PathBuf::as_path);

    let mut values = Values::default();
    if let Some(path) = flagged_file.or(config.first().map(|(_, path)| Path::new(path))) {
        let origin = Origin::File(path.to_owned());
        for (key, value) in read_file(path)? {
            let setting = origin.find(&key).map_err(|error| match value.is_table() {
                true => LoadError::Section { path: path.to_owned(), name: key.clone() },
                false => error,
            })?;
            match value {
                toml::Value::String(text) => origin.assign(&mut values, setting, text.as_bytes()),
                toml::Value::Integer(number) => {
                    origin.assign(&mut values, setting, number.to_string().as_bytes())
                }
                other => Err(origin.invalid(setting, other.to_string().as_bytes())),
            }?;
        }
    }
    for (name, text) in variables {
        let setting = Origin::Environment.find(&name.to_string_lossy())?;
        Origin::Environment.assign(&mut values, setting, text.as_bytes())?;
    }
    for setting in SETTINGS {
        if let Some(text) = flags.get_one::<OsString>(setting.name) {
            Origin::CommandLine.assign(&mut values, setting, text.as_bytes())?;
        }
    }
    Ok(values)
}

impl Origin {
    fn name_of(&self, setting: &Setting) -> String {
        match self {
            Self::File(_) => setting.name.to_owned(),
            Self::Environment => setting.variable(),
            Self::CommandLine => format!("--{}", setting.name),
        }
    }

    fn find(&self, name: &str) -> Result<&'static Setting, LoadError> {
        SETTINGS.iter().find(|setting| self.name_of(setting) == name).ok_or_else(|| {
            let likeness = |known: &String| {
                strsim::normalized_damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase())
            };
            let nearest = SETTINGS
                .iter()
                .map(|setting| self.name_of(setting))
                .chain(matches!(self, Self::Environment).then(|| CONFIG_VARIABLE.to_owned()))
                .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
                .expect("there are settings");
            LoadError::Unknown { name: name.to_owned(), origin: self.clone(), nearest }
        })
    }

    fn assign(&self, values: &mut Values, setting: &Setting, text: &[u8]) -> Result<(), LoadError> {
        (setting.assign)(values, text).map_err(|_| self.invalid(setting, text))
    }

    fn invalid(&self, setting: &Setting, text: &[u8]) -> LoadError {
        LoadError::Invalid {
            name: self.name_of(setting),
            origin: self.clone(),
            value: match setting.placeholder {
                Password::PLACEHOLDER => REDACTED.to_owned(),
                // A URL may hold a password.
                _ if text.contains(&b'@') && text.windows(3).any(|it| it == b"://") => {
                    REDACTED.to_owned()
                }
                _ => String::from_utf8_lossy(text).into_owned(),
            },
            accepts: (setting.accepts)(),
        }
    }
}

fn read_file(path: &Path) -> Result<toml::Table, LoadError> {
    let text = File::open(path)
        .and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES + 1)))
        .and_then(|text| {
            let fits = text.len() as u64 <= MAX_FILE_BYTES;
            fits.then_some(text).ok_or_else(|| io::Error::other("it is larger than 1 MB"))
        })
        .map_err(|cause| LoadError::Unreadable { path: path.to_owned(), cause })?;
    text.parse().map_err(|error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        LoadError::Syntax {
            path: path.to_owned(),
            line: 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count(),
            cause: error.message().replace(char::is_control, " "),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Engine;

    /// Errors come back as text, with the file's path replaced by `FILE`.
    fn load_from(file: &str, variables: &[(&str, &str)], args: &[&str]) -> Result<Values, String> {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, file).unwrap();
        let path = config.path().to_str().unwrap();
        let command = clap::Command::new("serve").no_binary_name(true).args(flags());
        let environment = [(CONFIG_VARIABLE, path), ("HOME", "/")];
        let environment = environment.iter().chain(variables).map(|(k, v)| (k.into(), v.into()));
        load(&command.try_get_matches_from(args).unwrap(), environment)
            .map_err(|error| error.to_string().replace(&format!("{path:?}"), "FILE"))
    }

    #[test]
    fn flags_beat_variables_which_beat_the_file() {
        let values = load_from(
            "port = 1\ncores = 1\nmaxmemory = \"2GB\"\nengine = \"memory\"\n",
            &[("HEATSINK_PORT", "2"), ("HEATSINK_CORES", "2"), ("HEATSINK_MERGE_WINDOW_US", "7")],
            &["--port", "9", "--port", "3"],
        );
        let expected = Values {
            port: 3,
            cores: 2,
            maxmemory: 2 << 30,
            engine: Engine::Memory,
            merge_window_us: 7,
            ..Values::default()
        };
        assert_eq!(values, Ok(expected));
    }

    #[test]
    fn a_file_from_windows_reads_the_same() {
        let file = "port = 7000\n# A comment.\ndir = \"données\"\n";
        let expected = Ok(Values { port: 7000, dir: "données".into(), ..Values::default() });
        assert_eq!(load_from(file, &[], &[]), expected);
        let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
        assert_eq!(load_from(&windows, &[], &[]), expected);
    }

    #[test]
    fn an_unknown_setting_is_named_with_the_nearest() {
        assert_eq!(
            load_from("merge_window = 5", &[], &[]).unwrap_err(),
            "unknown setting \"merge_window\" in FILE; remove it, or did you mean merge-window-us?"
        );
        assert_eq!(
            load_from("", &[("HEATSINK_PROT", "1")], &[]).unwrap_err(),
            "unknown setting \"HEATSINK_PROT\" in the environment; \
             remove it, or did you mean HEATSINK_PORT?"
        );
    }

    #[test]
    fn an_invalid_value_is_named_with_what_would_do() {
        assert_eq!(
            load_from("", &[], &["--cores", "-1"]).unwrap_err(),
            "invalid value \"-1\" for --cores on the command line; it takes an integer from 1 to 256"
        );
        assert_eq!(
            load_from("", &[("HEATSINK_ENGINE", "a\n\x1b")], &["--engine=memory"]).unwrap_err(),
            "invalid value \"a\\n\\u{1b}\" for HEATSINK_ENGINE in the environment; \
             it takes durable or memory"
        );
        assert_eq!(
            load_from("dir = true", &[], &[]).unwrap_err(),
            "invalid value \"true\" for dir in FILE; it takes a path"
        );
        assert_eq!(
            load_from("checkpoint-bytes = 5", &[], &[]).unwrap_err(),
            "invalid value \"5\" for checkpoint-bytes in FILE; it takes a size from 256kb to 16gb"
        );
    }

    #[test]
    fn a_refused_url_does_not_show_its_password() {
        let message = load_from("", &[], &["--etcd", "http://me:s3cret@host:1"]).unwrap_err();
        assert!(message.contains("--etcd") && !message.contains("s3cret"), "{message}");
    }

    #[test]
    fn a_bad_file_is_named() {
        let message = load_from("[server]\nport = 1\n", &[], &[]).unwrap_err();
        assert!(message.starts_with("FILE has the section \"server\""), "{message}");
        let message = load_from("port = 1\nmaxmemory = 2gb\n", &[], &[]).unwrap_err();
        assert!(message.starts_with("FILE is not TOML at line 2: "), "{message}");
        let message = load_from("", &[], &["--config", "/dev/zero"]).unwrap_err();
        assert!(message.contains("\"/dev/zero\": it is larger than 1 MB"), "{message}");
        let message = load_from("", &[], &["--config", "absent.toml"]).unwrap_err();
        assert!(message.contains("\"absent.toml\": No such file"), "{message}");
    }
}
