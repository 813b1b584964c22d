//! Gets a set's files ready for a commit: merges small ones, rewrites those with many deletes, and writes the deletes.

use std::collections::BTreeMap;

use binspool_types::error::Error;
use roaring::RoaringTreemap;

use super::file::{RowFile, positions};
use super::set::RowSet;
use crate::iceberg::format::deletes;
use crate::iceberg::workspace::Workspace;

/// A file of this weight is merged with no other.
const LARGE: u64 = 24 << 20;
const HEAVIEST: u64 = 128 << 20;
/// Files below this weight count as equal.
const TINY: u64 = 256 << 10;
/// Small files are merged once there are this many, each at most this many times as heavy as all later ones.
const FAN_IN: usize = 4;
/// A file is rewritten once more than 1 / `DEAD_SHARE` of its rows are deleted.
const DEAD_SHARE: u64 = 16;
/// Keeps one commit from rewriting a whole large table. The next ones go on.
const MOST_WEIGHT_PER_COMMIT: u64 = 256 << 20;

/// The bytes of its live rows, or more for rows that compress so well that their number counts.
fn weight(file: &RowFile) -> u64 {
    let bytes = u128::from(file.data.size as u64) * u128::from(file.live_count())
        / u128::from(file.data.rows.max(1) as u64);
    (bytes as u64).max(file.live_count() * 32)
}

fn is_wasteful(file: &RowFile) -> bool {
    file.dead_count * DEAD_SHARE > file.data.rows as u64
}

/// The runs of one partition's files that are due to become one file each. Only neighbours keep their rows in order.
fn due<'a>(mut files: &'a [&'a RowFile]) -> Vec<&'a [&'a RowFile]> {
    let mut runs = Vec::new();
    while let Some(last) = files.last() {
        let (mut start, mut total) = (files.len() - 1, weight(last));
        while let Some(earlier) = start.checked_sub(1).map(|at| weight(files[at]))
            && earlier.max(weight(last)) < LARGE
            && earlier <= (total * FAN_IN as u64).max(TINY)
            && earlier + total <= HEAVIEST
        {
            (start, total) = (start - 1, total + earlier);
        }
        let run = &files[start..];
        runs.extend((run.len() >= FAN_IN || run.iter().any(|it| is_wasteful(it))).then_some(run));
        files = &files[..start];
    }
    runs
}

impl RowSet {
    pub fn prepare_commit(&mut self, work: &Workspace) -> Result<(), Error> {
        self.flush(work)?;
        self.compact(work)?;
        for at in 0..self.files.len() {
            let file = &self.files[at];
            if file.dead_count > 0 && file.deletes.is_none() {
                let (all, dead) = (
                    file.all_ids(&work.index, self.number)?,
                    file.dead_ids(&work.index, self.number)?,
                );
                let mut deleted = RoaringTreemap::from_iter(positions(&all, &dead).map(|it| it.0));
                deleted.optimize();
                let written = deletes::write(
                    work.transport(),
                    self.destination.format_version,
                    &self.new_stem(work)?,
                    &file.data,
                    &deleted,
                )?;
                self.files[at].deletes = Some(written);
            }
        }
        Ok(())
    }

    fn compact(&mut self, work: &Workspace) -> Result<(), Error> {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        // A copy's end removes the files from before it as they are.
        for file in self.files.iter().filter(|it| {
            !self.is_before_copy(it.ids[0]) && it.data.partition.spec == self.shape.spec
        }) {
            partitions
                .entry(&file.data.partition)
                .or_default()
                .push(file);
        }
        let mut spent = 0;
        let is_affordable = |run: &&[&RowFile]| {
            let before = spent;
            spent += run.iter().map(|it| weight(it)).sum::<u64>();
            before < MOST_WEIGHT_PER_COMMIT
        };
        let runs = partitions
            .values()
            .flat_map(|it| due(it))
            .take_while(is_affordable);
        let runs: Vec<Vec<_>> = runs
            .map(|run| run.iter().copied().cloned().collect())
            .collect();
        for run in runs {
            let (partition, firsts) = (
                run[0].data.partition.clone(),
                Vec::from_iter(run.iter().map(|it| it.ids[0])),
            );
            let reader = self.file_reader(run, |_| true);
            let merged = self.write_file(work, partition, |each| reader.scan(work, each))?;
            self.remove_files(work, |it| firsts.binary_search(&it.ids[0]).is_ok())?;
            if let Some((data, ids)) = merged {
                self.files
                    .push(RowFile::new(&work.index, self.number, data, ids)?);
            }
        }
        self.files.sort_by_key(|it| it.ids[0]);
        Ok(())
    }
}
