//! A stored checkpoint, alone and in the file sink's directory.

use std::time::Duration;

use binspool_delivery::{Checkpoint, Sink};
use binspool_formats::EncoderOptions;
use binspool_log::disk::{Disk, MemoryDisk};
use binspool_sinks::file::{FileSink, FileTransport, Rotation};
use binspool_types::error::Error;

struct Directory(MemoryDisk);

pub fn plain(input: &[u8]) -> bool {
    let Ok(checkpoint) = Checkpoint::decode(input) else {
        return false;
    };
    let json = checkpoint.encode();
    let again = Checkpoint::decode(json.as_bytes()).expect("what was written can be read");
    assert_eq!(again.encode(), json);
    checkpoint.filter().is_ok()
}

pub fn of_file_sink(input: &[u8]) -> bool {
    let mut disk = MemoryDisk::default();
    disk.files.insert(".checkpoint".into(), input.to_vec());
    disk.files
        .insert("000000000001.jsonl".into(), b"{}\n{}\n{".to_vec());
    let mut sink = FileSink {
        transport: Box::new(Directory(disk)),
        rotation: Rotation {
            bytes: u64::MAX,
            time: Duration::MAX,
        },
        format: EncoderOptions::default(),
    };
    sink.take_over().is_ok()
}

impl FileTransport for Directory {
    fn open(&self) -> Option<Box<dyn Disk>> {
        self.lock().ok()
    }

    fn lock(&self) -> Result<Box<dyn Disk>, Error> {
        Ok(Box::new(self.0.clone()))
    }

    fn boot_id(&self) -> Option<String> {
        Some("boot".to_owned())
    }
}
