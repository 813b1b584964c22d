//! The SQL that applies the log to another MySQL or MariaDB server.

mod batch;
mod choice;
mod ddl;
mod events;
mod group;
mod renames;
mod settings;
mod table;

pub use batch::{Batch, Mode, Packet, Place, Sent};
pub use ddl::{Ddl, renamed_tables, replaces};
pub use events::event_setup;
pub use renames::Renames;
pub use settings::{required_settings, wished_settings};
pub use table::{Described, DescribedColumn, Table, create_table};

/// `text` as a string literal, for a session with backslash escapes.
pub fn quote_text(text: &str) -> String {
    let mut sql = vec![b'\''];
    binspool_formats::escape(text.as_bytes(), &mut sql);
    sql.push(b'\'');
    String::from_utf8(sql).expect("only ASCII was added")
}

fn put<const N: usize>(sql: &mut Vec<u8>, parts: [&str; N]) {
    for part in parts {
        sql.extend_from_slice(part.as_bytes());
    }
}
