//! The client side of the MySQL protocol: packets, login, queries and the dump.

mod client;
mod connection;
mod dump;
mod login;
mod packet;
mod result;
mod server_key;
mod settings;

pub use client::{Client, Completion, Reply, ResultColumn, ResultRow, RowsStep};
pub use connection::SqlConnection;
pub use dump::{Dump, DumpRequest, DumpStart};
pub use login::{Credentials, Tls, no_tls_offered};
pub use packet::{Next, Packet, PacketReader};
pub use result::QueryResult;
pub use settings::{CHUNK_SET_UP, END_TRANSACTION, SESSION_SETTINGS};
