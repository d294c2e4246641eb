//! Reads a backup, for a target that is running: the only way into the memory engine.

use std::path::Path;
use std::time::SystemTime;

use heatsink_engine::collection::Malformed;
use heatsink_engine::storage::RestoreError;
use heatsink_engine::{Assembly, Db, Millis, Piece, Row, SYSTEM_DB};

use super::target::{Lifetime, TOO_LARGE, Target};
use crate::backup::format::{self, ReadError};
use crate::cli::Failure;
use crate::cli::link::LinkError;
use crate::cli::restore::Input;
use crate::hot::{self, Mark};
use crate::protocol::MAX_VALUE_BYTES;
use crate::rdb;
use crate::script::Library;

pub fn copy(path: &Path, target: &mut Target) -> Result<(), Failure> {
    let progress = target.progress.clone();
    // The name is not shown: it may be a mistyped URL, with a password.
    let open = |doing| {
        Input::open(path, doing, progress.clone())
            .map_err(|cause| format!("--from is neither a redis:// URL nor a backup: {cause}"))
    };
    target.check_empty(|_| true)?;
    let mut input = open("verifying")?;
    if input.is_file {
        format::read(input, |_| Ok::<_, ReadError>(()))?;
        input = open("importing")?;
    }

    let malformed = |Malformed| RestoreError::Malformed;
    let mut last: Option<(Db, Assembly)> = None;
    format::read(input, |piece| {
        match piece {
            Piece::Key(head) => {
                let next = (head.db, Assembly::new(head).map_err(malformed)?);
                last.replace(next).map_or(Ok(()), |whole| send(whole, target))?;
            }
            Piece::Element(name, value) => {
                let (_, assembly) = last.as_mut().expect("an element follows its key");
                assembly.add(name, value).map_err(malformed)?;
            }
        }
        Ok::<_, Failure>(())
    })?;
    Ok(last.map_or(Ok(()), |whole| send(whole, target))?)
}

fn send((db, assembly): (Db, Assembly), target: &mut Target) -> Result<(), LinkError> {
    let row = assembly.finish();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis;
    if row.deadline().is_some_and(|deadline| deadline <= now) {
        return Ok(());
    } else if db == SYSTEM_DB {
        return send_system_row(&row, now, target);
    }
    target.select(db)?;
    let Ok(payload) = rdb::dump(&row, MAX_VALUE_BYTES) else {
        target.leave_out_key(row.key(), TOO_LARGE);
        return Ok(());
    };
    target.put(row.key(), row.deadline().map_or(Lifetime::Endless, Lifetime::Until), &payload)
}

fn send_system_row(row: &Row, now: Millis, target: &mut Target) -> Result<(), LinkError> {
    if Library::is_row(row) {
        return target.load_library(&row.value());
    }
    let Some(Mark { db, target: marked }) = Mark::from_row_key(row.key()) else {
        let what = format_args!("the system row {}", row.key().escape_ascii());
        target.leave_out(1, what, "only `heatsink restore` brings it back");
        return Ok(());
    };
    let mut arguments = vec![marked.kind().as_bytes()];
    arguments.extend((marked != hot::Target::Namespace).then(|| marked.name()));
    let seconds = row.deadline().map(|deadline| (deadline - now).div_ceil(1000).to_string());
    arguments.extend(seconds.iter().flat_map(|seconds| [b"EX", seconds.as_bytes()]));
    target.select(db)?;
    target.mark(&arguments)
}
