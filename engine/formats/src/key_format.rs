//! The options that decide the bytes of a record's key. The Kafka sink stores them.

use binspool_types::row::{ColumnLayout, Encoding, TableLayout};
use serde::{Deserialize, Serialize};

use crate::options::{BigintMode, DecimalMode, EncoderOptions, Format};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyFormat {
    format: Format,
    decimal: DecimalMode,
    bigint_unsigned: BigintMode,
}

impl KeyFormat {
    pub fn of(options: &EncoderOptions) -> Self {
        match options.is_debezium() {
            true => Self {
                format: options.format,
                decimal: options.decimal,
                bigint_unsigned: options.bigint_unsigned,
            },
            false => Self {
                format: options.format,
                ..Self::default()
            },
        }
    }

    /// Whether both are sure to give each row of the table the same key.
    pub fn writes_alike(self, other: Self, layout: &TableLayout) -> bool {
        let is_alike = |column: &ColumnLayout| match column.encoding {
            Encoding::Decimal { .. } => self.decimal == other.decimal,
            Encoding::Int { bytes: 8 } if column.unsigned => {
                self.bigint_unsigned == other.bigint_unsigned
            }
            _ => true,
        };
        let mut key = layout.key.iter().filter_map(|&at| layout.columns.get(at));
        self.format == other.format && key.all(is_alike)
    }
}
