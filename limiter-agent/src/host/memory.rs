//! Keeping the process small, and finding how much memory it may use.
//!
//! aya parses the kernel's type information at every load, some 20 MB that we never use, and a long
//! list takes far more while it is sorted. Left alone, the allocator would keep all of that.
#![expect(unsafe_code, reason = "calls into the C allocator")]

use std::{fs, path::Path};

#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The bytes of memory that the host has, or the limit of the agent's cgroup if that is less.
pub fn limit() -> u64 {
    let host = rustix::system::sysinfo();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let of_groups =
        groups.lines().filter_map(|line| limit_of_group(Path::new("/sys/fs/cgroup"), line));
    of_groups.fold(host.totalram * u64::from(host.mem_unit), u64::min)
}

/// The lowest limit of a cgroup and its parents. `line` is from `/proc/self/cgroup`: `0::/path` under cgroup v2,
/// and `4:memory:/path` under v1.
fn limit_of_group(root: &Path, line: &str) -> Option<u64> {
    let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
    let (root, file) = match controllers {
        "" => (root.to_owned(), "memory.max"),
        "memory" => (root.join("memory"), "memory.limit_in_bytes"),
        _ => return None,
    };
    let limit = |group| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
    Path::new(path).ancestors().filter_map(limit).min()
}

/// Has large blocks come straight from the kernel, and so go straight back.
pub fn map_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a threshold.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 * 1024);
    }
}

pub fn release_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
    #[cfg(target_env = "musl")]
    // SAFETY: as above.
    unsafe {
        libmimalloc_sys::mi_collect(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_has_the_lowest_limit_on_its_path() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("a/memory.max", "700\n"),
            ("a/b/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "900\n"),
        ];
        for (file, text) in files {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        let lines = ["0::/a/b", "0::/", "4:memory:/container", "5:cpu:/a"];
        assert_eq!(
            lines.map(|line| limit_of_group(root.path(), line)),
            [Some(700), None, Some(900), None]
        );
    }
}
