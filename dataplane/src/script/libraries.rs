//! The libraries of functions that FCALL runs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use heatsink_engine::Row;

use super::{Scripts, Traits, flags, load_library};
use crate::commands::{CommandError, Outcome, excerpt};

/// Sets libraries apart from other rows of the system database.
const ROW_PREFIX: &str = "library:";
/// What a function counts beside its name and description.
const OVERHEAD_BYTES: usize = 512;
const MAX_NAME_BYTES: usize = 1024;

pub struct Function {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub traits: Arc<Traits>,
}

pub struct Library {
    pub name: String,
    pub code: Box<[u8]>,
    /// In the order in which the code registers them.
    pub functions: Vec<Function>,
}

/// Checks the name of a library or a function.
pub fn checked_name(what: &str, name: &[u8]) -> Outcome<String> {
    let fault = if name.len() > MAX_NAME_BYTES {
        "cannot be past the limit of 1 KB"
    } else if name.is_empty() || !name.iter().all(|&it| it.is_ascii_alphanumeric() || it == b'_') {
        "can only contain letters, numbers, or underscores(_) and must be at least one character long"
    } else {
        return Ok(String::from_utf8_lossy(name).into_owned());
    };
    Err(CommandError::other(format!("{what} names {fault}")))
}

impl Library {
    /// The name that the first line of a library's code gives it.
    pub fn name_in(code: &[u8]) -> Outcome<String> {
        let refuse = |text: String| Err(CommandError::other(text));
        if !code.starts_with(b"#!") {
            return refuse("Missing library metadata".into());
        }
        let (engine, options) =
            flags::shebang(code).ok_or(CommandError::other("Invalid library metadata"))?;
        let mut name = None;
        for option in options {
            match option.split_at_checked(5).filter(|it| it.0.eq_ignore_ascii_case(b"name=")) {
                None => {
                    return refuse(format!("Invalid metadata value given: {}", excerpt(option)));
                }
                Some(_) if name.is_some() => {
                    let text = "Invalid metadata value, name argument was given multiple times";
                    return refuse(text.into());
                }
                Some((_, value)) => name = Some(value),
            }
        }
        let name = name.ok_or(CommandError::other("Library name was not given"))?;
        let name = checked_name("Library", name)?;
        if !engine.eq_ignore_ascii_case(b"lua") {
            return refuse(format!("Engine '{}' not found", excerpt(engine)));
        }
        Ok(name)
    }

    /// The key of the row that holds its code.
    pub fn row_key(&self) -> String {
        format!("{ROW_PREFIX}{}", self.name)
    }

    /// Whether a system row holds a library's code.
    pub fn is_row(row: &Row) -> bool {
        row.key().starts_with(ROW_PREFIX.as_bytes())
    }

    fn size(&self) -> usize {
        let size = |it: &Function| it.name.len() + it.description.as_ref().map_or(0, Vec::len);
        self.code.len() + self.functions.iter().map(|it| size(it) + OVERHEAD_BYTES).sum::<usize>()
    }
}

#[derive(Clone, Default)]
pub struct Libraries {
    by_name: BTreeMap<String, Arc<Library>>,
    /// By the function's name in lower case, with its place in its library.
    by_function: HashMap<Vec<u8>, (Arc<Library>, usize)>,
    bytes: usize,
}

impl Function {
    /// What finds it: the name in lower case.
    pub fn key(&self) -> Vec<u8> {
        self.name.as_bytes().to_ascii_lowercase()
    }
}

impl Libraries {
    pub const MAX_BYTES: usize = 64 << 20;

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Library>> {
        self.by_name.values()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Library>> {
        self.by_name.get(name)
    }

    pub fn function_count(&self) -> usize {
        self.by_function.len()
    }

    pub fn function(&self, name: &[u8]) -> Option<(&Arc<Library>, &Function)> {
        let (library, index) = self.by_function.get(&name.to_ascii_lowercase())?;
        Some((library, &library.functions[*index]))
    }

    /// Adds a library whose name is free.
    pub fn add(&mut self, library: Arc<Library>) -> Outcome {
        if let Some(taken) =
            library.functions.iter().find(|it| self.by_function.contains_key(&it.key()))
        {
            return Err(CommandError::other(format!("Function {} already exists", taken.name)));
        }
        if self.bytes + library.size() > Self::MAX_BYTES {
            let text = "the libraries are at the limit of 64 MB; FUNCTION DELETE makes room";
            return Err(CommandError::other(text));
        }
        self.bytes += library.size();
        for (index, function) in library.functions.iter().enumerate() {
            self.by_function.insert(function.key(), (library.clone(), index));
        }
        self.by_name.insert(library.name.clone(), library);
        Ok(())
    }

    /// Returns whether there was such a library.
    pub fn remove(&mut self, name: &str) -> bool {
        let Some(library) = self.by_name.remove(name) else { return false };
        self.bytes -= library.size();
        library.functions.iter().for_each(|function| _ = self.by_function.remove(&function.key()));
        true
    }

    /// Its libraries that `other` lacks, or has in another version.
    pub fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Arc<Library>> {
        self.iter().filter(|it| other.get(&it.name).is_none_or(|theirs| !Arc::ptr_eq(it, theirs)))
    }
}

impl Scripts {
    /// Replaces all libraries. The caller holds every shard.
    pub fn set_libraries(&self, new: Libraries) {
        let mut libraries = self.libraries();
        let gone = libraries.without(&new).flat_map(|library| &library.functions);
        gone.for_each(|function| self.drop_traits(&function.traits));
        *libraries = new;
    }

    /// Takes in a row of the system database, if it holds a library.
    pub fn restore(&self, row: &Row) {
        if Library::is_row(row)
            && let Err(error) = load_library(&row.value(), usize::MAX, None)
                .and_then(|library| self.libraries().add(library))
        {
            tracing::warn!("a stored library was not restored: {error}");
        }
    }
}
