//! Locks that end with the process, however it ends, and the private files that they guard.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

pub struct Lock(File);

impl Lock {
    /// On a folder, which is made if need be. `None` if another process holds it.
    pub fn on_folder(path: &Path) -> io::Result<Option<Self>> {
        make_private_folder(path)?;
        Self::take(File::open(path)?)
    }

    pub fn on_file(path: &Path) -> io::Result<Option<Self>> {
        Self::take(create(path)?)
    }

    pub fn wait_for_file(path: &Path) -> io::Result<Self> {
        let file = create(path)?;
        file.lock().map(|()| Self(file))
    }

    fn take(file: File) -> io::Result<Option<Self>> {
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child that is being started has a copy of the descriptor.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), make_private_folder)?;
    open_private(path, File::options().append(true))
}

/// It is made if need be, for its folder's owner: a command run by root must not lock out an agent that
/// runs as another user.
pub fn open_private(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.create(true).mode(0o600).custom_flags(caution(path)).open(path)?;
    give_to_owner_above(&file, path);
    Ok(file)
}

/// A folder, likewise.
pub fn make_private_subfolder(path: &Path) -> io::Result<()> {
    make_private_folder(path)?;
    File::options()
        .read(true)
        .custom_flags(caution(path))
        .open(path)
        .map(|folder| give_to_owner_above(&folder, path))
}

/// Only root can, and only root needs to.
fn give_to_owner_above(file: &File, path: &Path) {
    fchown(file, owner_above(path), None).ok();
}

fn owner_above(path: &Path) -> Option<u32> {
    Some(path.parent()?.metadata().ok()?.uid())
}

/// The flags for opening `path`. Another user could put a symbolic link into their own folder, and so have root
/// overwrite any file, or give it to them.
fn caution(path: &Path) -> i32 {
    let is_others =
        owner_above(path).is_some_and(|owner| owner != rustix::process::geteuid().as_raw());
    if is_others { libc::O_NOFOLLOW } else { 0 }
}

fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::{chown, symlink},
    };

    use super::*;

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn a_link_in_another_users_folder_is_not_followed() {
        let [theirs, ours] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (secret, file, folder) =
            (ours.path().join("secret"), theirs.path().join("file"), theirs.path().join("folder"));
        fs::write(&secret, "kept").unwrap();
        symlink(&secret, &file).unwrap();
        symlink(&ours, &folder).unwrap();
        chown(&theirs, Some(65534), None).unwrap();
        assert!(open_private(&file, File::options().write(true).truncate(true)).is_err());
        assert!(make_private_subfolder(&folder).is_err());
        assert_eq!(fs::read_to_string(&secret).unwrap(), "kept");
        assert_eq!([&*secret, ours.path()].map(|path| path.metadata().unwrap().uid()), [0, 0]);
    }
}
