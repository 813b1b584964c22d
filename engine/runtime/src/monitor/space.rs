//! Free space on the disk.

use std::path::Path;

/// What this user may still write on the filesystem of `path`.
pub fn free_bytes(path: &Path) -> Option<u64> {
    let filesystem = rustix::fs::statvfs(path).ok()?;
    Some(filesystem.f_bavail.saturating_mul(filesystem.f_frsize))
}
