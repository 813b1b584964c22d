//! Tables on a local filesystem.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use binspool_io::directory::create_durably;
use binspool_types::error::Error;

use crate::iceberg::transport::{Bytes, ReadAt, Upload, damaged, missing};

/// No metadata file, and no page of a data file, is read beyond this size.
pub const LARGEST_READ: u64 = 320 << 20;

struct LocalFile {
    file: File,
    path: PathBuf,
}

pub fn failed(path: &Path, why: &io::Error) -> Error {
    let cause = format!("cannot use {}: {why}", path.display());
    match why.kind() {
        ErrorKind::NotFound => missing(&path.to_string_lossy()),
        ErrorKind::UnexpectedEof => damaged(
            &path.to_string_lossy(),
            "it is shorter than its manifest says",
        ),
        ErrorKind::PermissionDenied
        | ErrorKind::NotADirectory
        | ErrorKind::ReadOnlyFilesystem
        | ErrorKind::InvalidFilename => {
            Error::usage(cause, "Give the sink a directory that this user may use")
        }
        _ => Error::transient(cause, "Check that disk and its free space"),
    }
}

fn unless_gone<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(why) if why.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|why| failed(path, &why)),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent()
        .map_or(Ok(()), |it| File::open(it)?.sync_all())
}

pub fn read(path: &Path) -> Result<Option<Bytes>, Error> {
    let mut bytes = Vec::new();
    let length = unless_gone(
        path,
        File::open(path).and_then(|it| it.take(LARGEST_READ).read_to_end(&mut bytes)),
    )?;
    Ok(length.map(|_| bytes.into()))
}

pub fn open(path: PathBuf) -> Result<Arc<dyn ReadAt>, Error> {
    Ok(Arc::new(LocalFile {
        file: File::open(&path).map_err(|why| failed(&path, &why))?,
        path,
    }))
}

pub fn create(path: PathBuf) -> Result<Box<dyn Upload>, Error> {
    let file = path
        .parent()
        .map_or(Ok(()), |it| create_durably(it, 0o777))
        .and_then(|()| File::create(&path));
    Ok(Box::new(LocalFile {
        file: file.map_err(|why| failed(&path, &why))?,
        path,
    }))
}

pub fn link(from: &Path, to: &Path) -> Result<bool, Error> {
    match fs::hard_link(from, to) {
        Err(why) if matches!(why.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => {
            Ok(false)
        }
        linked => linked
            .and_then(|()| sync_parent(to))
            .map(|()| true)
            .map_err(|why| failed(to, &why)),
    }
}

pub fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    unless_gone(to, fs::rename(from, to).and_then(|()| sync_parent(to))).map(drop)
}

pub fn delete(path: &Path) -> Result<(), Error> {
    unless_gone(path, fs::remove_file(path)).map(drop)
}

/// Renames the folder first, so that no crash leaves half a table. The next call removes what a crash has left.
pub fn delete_folder(path: &Path) -> Result<(), Error> {
    let aside = path.with_file_name(".dropped");
    unless_gone(&aside, fs::remove_dir_all(&aside))?;
    rename(path, &aside)?;
    unless_gone(&aside, fs::remove_dir_all(&aside)).map(drop)
}

pub fn list(folder: &Path) -> Result<Vec<String>, Error> {
    let names = fs::read_dir(folder).and_then(|entries| {
        entries
            .map(|it| Ok(it?.file_name().to_string_lossy().into_owned()))
            .collect()
    });
    unless_gone(folder, names).map(Option::unwrap_or_default)
}

pub fn require_readable(location: &str, range: &Range<u64>) -> Result<usize, Error> {
    let length = range
        .end
        .checked_sub(range.start)
        .filter(|it| *it <= LARGEST_READ);
    length.map(|it| it as usize).ok_or_else(|| {
        damaged(
            location,
            format!("a part of it is larger than {} MiB", LARGEST_READ >> 20),
        )
    })
}

impl ReadAt for LocalFile {
    fn read_at(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let mut bytes = vec![0; require_readable(&self.path.to_string_lossy(), &range)?];
        self.file
            .read_exact_at(&mut bytes, range.start)
            .map_err(|why| failed(&self.path, &why))?;
        Ok(bytes.into())
    }
}

impl Upload for LocalFile {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file
            .write_all(bytes)
            .map_err(|why| failed(&self.path, &why))
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        self.file
            .sync_data()
            .and_then(|()| sync_parent(&self.path))
            .map_err(|why| failed(&self.path, &why))
    }
}
