//! Follows a log as the consumer `save-blobs`. It prints each new or updated row, and streams each
//! binary cell into a file, however large that is.
//!
//! `cargo run --example save_blobs -- DATA_DIR OUTPUT_DIR`

use std::error::Error;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use binspool::{Change, Follower, Operation, Row, Value};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [dir, output] = &arguments[..] else {
        return Err("give the data directory, and a directory for the files".into());
    };
    let mut follower = Follower::consumer(dir, "save-blobs")?;
    // With a longer timeout it would wait for changes that are still to come.
    while let Some(transaction) = follower.next_transaction(Duration::ZERO)? {
        let mut count = 0;
        follower.for_each_change(|change| match change {
            Change::Row(row) if row.operation() != Operation::Delete => {
                count += 1;
                save(row, output, &format!("{}-{count}", transaction.txn()))
            }
            _ => Ok(()),
        })?;
        // After a crash before this line, the same files are written again.
        follower.ack(&transaction)?;
    }
    Ok(())
}

fn save(mut row: Row<'_>, output: &Path, stem: &str) -> Result<(), Box<dyn Error>> {
    let mut line = format!("{}.{}", row.db(), row.table());
    for (column, name) in row.columns().enumerate() {
        let shown = match row.after(column)? {
            Value::Bytes(stream) => {
                let file_name = format!("{stem}-{column}.bin");
                let file = File::create(output.join(&file_name))?;
                stream.write_to(&file)?;
                file.sync_all()?;
                file_name
            }
            Value::Text(stream) | Value::Json(stream) => String::from_utf8(stream.into_vec()?)?,
            value => format!("{value:?}"),
        };
        line += &format!(" {name}={shown}");
    }
    println!("{line}");
    Ok(())
}
