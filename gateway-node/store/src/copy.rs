//! Copies a zone's media from one backend to another, even while a gateway writes them.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use bsfg_base::random;
use bsfg_core::backup::{self, Part};
use bsfg_core::journal::{Identity, Recovered, Witness, recover};
use bsfg_core::storage::{Storage, StorageError};

use crate::scratch::RECORDS;
use crate::{ARTIFACTS, Backend, CATALOG, LOGS, MIRRORS, Medium, STATE};

/// How often to start again on a journal whose segments are all erased while it is being read.
pub const ATTEMPTS_MAX: usize = 10;

/// Copies every medium that `to` lacks, and reports bytes as they go.
pub fn copy_all(from: &dyn Backend, to: &dyn Backend, progress: &dyn Fn(u64)) -> Result<()> {
    // A mirror says how far its table has got, so it goes first.
    let prefixes = backup::ORDER.into_iter().flat_map(|part| match part {
        Part::Table => vec![format!("{MIRRORS}{STATE}"), STATE.into()],
        Part::Logs => vec![LOGS.into()],
        Part::Catalog => vec![format!("{MIRRORS}{CATALOG}"), CATALOG.into()],
        Part::Artifacts => vec![ARTIFACTS.into()],
    });
    let copied: HashSet<_> = to.names()?.into_iter().collect();
    for prefix in prefixes {
        for name in from.names()? {
            if name.starts_with(&prefix) && !copied.contains(&name) {
                copy_medium(from, to, &name, progress)?;
            }
        }
    }
    Ok(())
}

/// Where a journal ends just now, found without writing to it.
pub fn examine(medium: &Arc<dyn Medium>) -> Result<Recovered> {
    examine_with(medium, Witness::NONE)
}

/// As [`examine`], with whatever `witness` has seen and is gone as a gap.
pub fn examine_with(medium: &Arc<dyn Medium>, witness: Witness) -> Result<Recovered> {
    let (mut reader, fresh) = (medium.clone().reader(), Identity::from(random()));
    recover(
        &mut *reader,
        medium.segments()?,
        fresh,
        witness,
        &mut RECORDS.take(),
    )
    .map_err(explain(medium))
}

/// Puts a medium's own account of a failure in place of the core's.
pub fn explain(medium: &Arc<dyn Medium>) -> impl Fn(StorageError) -> anyhow::Error {
    move |error| match error {
        StorageError::Failed => anyhow!("{error}: {}", medium.last_error()),
        _ => error.into(),
    }
}

pub fn copy_medium(
    from: &dyn Backend,
    to: &dyn Backend,
    name: &str,
    progress: &dyn Fn(u64),
) -> Result<()> {
    copy_segments(from, to, name, progress).with_context(|| format!("cannot copy {name}"))
}

fn copy_segments(
    from: &dyn Backend,
    to: &dyn Backend,
    name: &str,
    progress: &dyn Fn(u64),
) -> Result<()> {
    let source = from.medium(name);
    for _ in 0..ATTEMPTS_MAX {
        // Bytes past a journal's end may be written while they are read, and so seem damaged.
        let (segments, end) = if name.starts_with(ARTIFACTS) {
            (source.segments()?, u32::MAX)
        } else {
            let view = examine(&source)?.view;
            (view.segments(), view.active_bytes())
        };
        let target = to.medium(name);
        let (mut reader, mut writer) = (source.clone().reader(), target.clone().writer());
        let mut buffer = RECORDS.take();
        writer.mount().map_err(explain(&target))?;
        for segment in segments.clone() {
            let extent = reader.extent(segment).map_err(explain(&source))?;
            let extent = if segment + 1 == segments.end {
                extent.min(end)
            } else {
                extent
            };
            writer.create(segment).map_err(explain(&target))?;
            for at in (0..extent).step_by(buffer.len()) {
                let bytes = buffer.len().min((extent - at) as usize);
                reader
                    .read(segment, at, &mut buffer[..bytes])
                    .map_err(explain(&source))?;
                writer
                    .write(segment, at, &buffer[..bytes])
                    .map_err(explain(&target))?;
                progress(bytes as u64);
            }
            writer.sync().map_err(explain(&target))?;
        }
        // A segment that was trimmed meanwhile may have been copied only in part.
        let left = source.segments()?;
        if left.start < segments.end && !left.is_empty() {
            return (segments.start..left.start)
                .try_for_each(|gone| writer.erase(gone))
                .map_err(explain(&target));
        }
        to.remove(name)?;
        if left.is_empty() || segments.is_empty() {
            return Ok(());
        }
    }
    bail!("it is trimmed faster than it can be read")
}
