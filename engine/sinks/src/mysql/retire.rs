//! Removes what a table's earlier rule has left on the target. The copy that the new rule calls for is in the checkpoint by then.

use binspool_delivery::Checkpoint;
use binspool_delivery::rules::Origin;
use binspool_mysql::sql::quote_table;
use binspool_types::error::Error;

use super::applier::Applier;
use super::owners::{ALL_SHARDS, Holding, Place};
use super::sql::is_from;

impl Applier {
    /// An unmerged table that keeps its name on the target is left alone, so that it stays readable until its copy.
    pub fn retire(&mut self, claim: &Checkpoint) -> Result<(), Error> {
        let filter = claim.filter()?;
        for old in self.catalog.owners.held(&mut self.catalog.session)? {
            let new = self.catalog.holding(&old.source);
            if old.rule == new.rule || !filter.captures(&old.source) {
                continue;
            }
            if !old.place.origin.is_empty() {
                self.retire_shard(&old, old.place != new.place)?;
            } else if old.place != new.place {
                self.drop_retired(&old.place)?;
            }
        }
        Ok(())
    }

    fn drop_retired(&mut self, place: &Place) -> Result<(), Error> {
        self.session.execute(&format!(
            "DROP TABLE IF EXISTS {}",
            quote_table(&place.table)
        ))?;
        self.session.connection.report(&format!(
            "dropped {} on the target, since its rule has changed",
            place.table
        ));
        self.catalog
            .owners
            .release(&mut self.catalog.session, place)
    }

    fn retire_shard(
        &mut self,
        Holding { place, .. }: &Holding,
        has_moved: bool,
    ) -> Result<(), Error> {
        let definition = self.catalog.settle_definition(place)?;
        if let Some(column) = definition.and_then(|it| it.unpack().columns.pop())
            && self.catalog.has_table(&place.table)?
        {
            let origin = Origin {
                column: column.name.into(),
                value: place.origin.clone(),
            };
            self.session.execute(&format!(
                "DELETE FROM {} WHERE {}; COMMIT",
                quote_table(&place.table),
                is_from(&origin)
            ))?;
        }
        let (owners, session) = (&self.catalog.owners, &mut self.catalog.session);
        owners.note_loss(session, place)?;
        if !has_moved {
            return Ok(());
        }
        let shards = self.catalog.shards(&place.table)?;
        if shards.iter().all(|it| it.0 == ALL_SHARDS) {
            self.drop_retired(&Place::all_shards(&place.table))?;
        }
        self.catalog
            .owners
            .release(&mut self.catalog.session, place)
    }
}
