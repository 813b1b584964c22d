//! Expires a table's oldest snapshots, and finds the files that only they need.

use std::collections::BTreeSet;

use binspool_types::error::Error;

use super::files::Files;
use super::manifest::Status;
use super::metadata::{Draft, MAIN, Metadata, Snapshot, Update};

/// Bounds the work of one commit.
const MOST_AT_ONCE: usize = 8;
/// Ends the name of a Puffin file that holds a single deletion vector.
pub const SINGLE_VECTOR: &str = "-vector.puffin";

/// Leaves the newest `kept` snapshots, and those of tags and branches. Returns the files to delete after the commit.
pub fn expire(files: &Files, draft: &mut Draft, kept: usize) -> Result<Vec<String>, Error> {
    let metadata = &draft.metadata;
    let ancestry = metadata.ancestry();
    let pinned = Vec::from_iter(
        metadata
            .refs
            .iter()
            .filter(|it| it.0 != MAIN)
            .filter_map(|it| it.1.get("snapshot-id")?.as_i64()),
    );
    let (mut snapshot_ids, mut unused) = (Vec::new(), Vec::new());
    let old = ancestry.get(kept.saturating_sub(1)..).unwrap_or_default();
    for pair in old
        .windows(2)
        .rev()
        .filter(|it| !pinned.contains(&it[1].snapshot_id))
        .take(MOST_AT_ONCE)
    {
        snapshot_ids.push(pair[1].snapshot_id);
        unused.push(pair[1].manifest_list.clone());
        // A tag or a branch may need any old file.
        if pinned.is_empty() {
            unused.extend(dropped_by(files, metadata, pair[0], pair[1])?);
        }
    }
    if let (Some(oldest), true) = (old.get(1), pinned.is_empty()) {
        let is_left_by_rollback = |it: &&Snapshot| {
            it.sequence_number < oldest.sequence_number
                && ancestry.iter().all(|own| own.snapshot_id != it.snapshot_id)
        };
        snapshot_ids.extend(
            metadata
                .snapshots
                .iter()
                .filter(is_left_by_rollback)
                .map(|it| it.snapshot_id),
        );
    }
    let (folder, may_delete) = (
        metadata.folder(""),
        metadata
            .properties
            .get("gc.enabled")
            .is_none_or(|it| it == "true"),
    );
    unused.retain(|it| may_delete && it.starts_with(&folder) && !it.contains("/../"));
    // Some catalogs take only one snapshot in each such update.
    snapshot_ids.into_iter().for_each(|id| {
        draft.push(Update::RemoveSnapshots {
            snapshot_ids: vec![id],
        })
    });
    Ok(unused)
}

/// The manifests and the files that `parent` has, and `child` no longer.
fn dropped_by(
    files: &Files,
    metadata: &Metadata,
    child: &Snapshot,
    parent: &Snapshot,
) -> Result<BTreeSet<String>, Error> {
    let mut dropped =
        BTreeSet::from_iter(files.manifests(Some(parent))?.into_iter().map(|it| it.path));
    let mut live = Vec::new();
    for manifest in files.manifests(Some(child))? {
        if manifest.snapshot_id == child.snapshot_id {
            for entry in files.entries(metadata, &manifest)? {
                match entry.status {
                    Status::Deleted
                        if entry.file.blob.is_none()
                            || entry.file.path.ends_with(SINGLE_VECTOR) =>
                    {
                        dropped.extend([entry.file.path])
                    }
                    _ => live.push(entry.file.path),
                }
            }
        }
        live.push(manifest.path);
    }
    live.iter().for_each(|path| {
        dropped.remove(path);
    });
    Ok(dropped)
}
