//! The archive that takes a guest from boot to the host's files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::kernel::Kernel;
use super::shell::quote;
use crate::host;

const BUSYBOX: &str = "/bin/busybox";
/// What it takes to mount the root. Any other module is loaded from there.
const BOOT_MODULES: &[&str] = &["virtio_pci", "9pnet_virtio", "9p", "overlay"];

pub fn write(kernel: &Kernel, archive: &Path) -> Result<()> {
    let is_dynamic = host::output(Command::new("ldd").arg(BUSYBOX)).is_ok();
    ensure!(!is_dynamic, "{BUSYBOX} needs shared libraries; install busybox-static instead");

    let tree = tempfile::tempdir()?;
    let tree = tree.path();
    fs::copy(kernel.system()?.join(&BUSYBOX[1..]), tree.join("busybox"))?;
    fs::write(tree.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(tree.join("init"), Permissions::from_mode(0o755))?;

    let mut settings = String::new();
    for (name, folder) in [
        ("SYSTEM", kernel.system()?),
        ("MODULES", kernel.modules_folder()),
        ("WORKSPACE", host::workspace().to_owned()),
        ("TARGET", host::target_folder()?),
    ] {
        settings += &format!("{name}={}\n", quote(folder.canonicalize()?)?);
    }
    fs::write(tree.join("settings"), settings)?;

    fs::create_dir(tree.join("modules"))?;
    for (position, module) in kernel.module_files(BOOT_MODULES)?.iter().enumerate() {
        let copy = tree.join(format!("modules/{position:02}.ko"));
        if module.extension().is_some_and(|extension| extension == "xz") {
            host::run(Command::new(BUSYBOX).arg("xzcat").arg(module).stdout(File::create(copy)?))?;
        } else {
            fs::copy(module, copy)?;
        }
    }

    let mut cpio = Command::new("sh");
    cpio.args(["-c", "find . | cpio --create --format=newc --owner=0:0 --quiet"]);
    host::run(cpio.current_dir(tree).stdout(File::create(archive)?))
}
