//! What a sink's rules need to know of a table, beyond how its rows are stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::definition::{Column, Generated, Lineage, same_name};
use crate::serde_util::is_default;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// One for each column, or none in a log that did not record them.
    #[serde(skip)]
    pub orders: Vec<Option<TextOrder>>,
    #[serde(skip_serializing_if = "is_default")]
    pub lineage: Option<Arc<Lineage>>,
    /// For a column's index, the case-folded names of those that its expression or its default reads.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Vec<(usize, Vec<String>)>,
    /// The index of system versioning's row end, if it is not named `row_end`. Older logs lack it.
    #[serde(skip_serializing_if = "is_default")]
    pub row_end: Option<usize>,
}

/// How a collation compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TextOrder {
    pub tells_case: bool,
    /// Spaces at the end do not count.
    pub pads: bool,
}

impl Details {
    pub fn of(columns: &[Column], lineage: Option<Arc<Lineage>>) -> Self {
        let order = |column: &Column| {
            let name = column.collation?.name();
            Some(TextOrder {
                tells_case: !name.ends_with("_ci"),
                pads: !["_0900_", "_nopad_"].iter().any(|it| name.contains(it)),
            })
        };
        let inputs = columns
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((index, it.inputs.clone()?)));
        Self {
            orders: columns.iter().map(order).collect(),
            lineage,
            inputs: inputs.collect(),
            row_end: columns.iter().position(|it| {
                it.generated == Some(Generated::RowEnd) && !same_name(&it.name, "row_end")
            }),
        }
    }

    pub fn lineage(&self) -> &Lineage {
        self.lineage.as_deref().unwrap_or(Lineage::NONE)
    }

    pub fn order(&self, column: usize) -> Option<TextOrder> {
        *self.orders.get(column)?
    }
}
