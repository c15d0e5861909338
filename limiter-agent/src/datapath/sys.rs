//! The `bpf` calls that aya lacks, or makes in a way that we cannot use.
//!
//! aya has no batch calls, and when a link is refused it falls back to a netlink attachment, which
//! would outlive the process.
#![expect(unsafe_code, reason = "the bpf system call takes raw pointers")]

use std::{
    io,
    marker::PhantomData,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_map_info};
use bytemuck::Pod;

/// # Safety
///
/// Every pointer that `fill` stores must be valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> (io::Result<i32>, bpf_attr) {
    // SAFETY: the attributes are all integers.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    let size = size_of::<bpf_attr>();
    // SAFETY: the caller vouches for the pointers.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as i32, &raw mut attributes, size) };
    (if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }, attributes)
}

fn raw(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

/// Attaches `program` until the link, and any pin of it, is gone. Never replaces another program.
pub fn create_link(
    program: BorrowedFd,
    interface: u32,
    hook: bpf_attach_type,
    flags: u32,
) -> io::Result<OwnedFd> {
    // SAFETY: there are no pointers, and the call returns a new descriptor.
    unsafe {
        let (link, _) = bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            attributes.link_create.__bindgen_anon_1.prog_fd = raw(program);
            attributes.link_create.__bindgen_anon_2.target_ifindex = interface;
            attributes.link_create.attach_type = hook as u32;
            attributes.link_create.flags = flags;
        });
        Ok(OwnedFd::from_raw_fd(link?))
    }
}

/// Swaps a link's program. Each packet meets either the old one or the new.
pub fn update_link(link: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: there are no pointers.
    let (result, _) = unsafe {
        bpf(bpf_cmd::BPF_LINK_UPDATE, |attributes| {
            attributes.link_update.link_fd = raw(link);
            attributes.link_update.__bindgen_anon_1.new_prog_fd = raw(program);
        })
    };
    result.map(drop)
}

/// Runs `program` once on `data`, which it may rewrite. Returns its action.
pub fn test_run(program: BorrowedFd, data: &mut Vec<u8>) -> io::Result<u32> {
    /// For a reply that is longer than its request.
    const GROWTH: usize = 256;
    let length = data.len();
    data.resize(length + GROWTH, 0);
    // SAFETY: the kernel reads `length` bytes of `data`, then writes at most all of it.
    let (result, test) = unsafe {
        let (result, attributes) = bpf(bpf_cmd::BPF_PROG_TEST_RUN, |attributes| {
            attributes.test.prog_fd = raw(program);
            attributes.test.data_in = data.as_ptr() as u64;
            attributes.test.data_size_in = length as u32;
            attributes.test.data_out = data.as_mut_ptr() as u64;
            attributes.test.data_size_out = data.len() as u32;
        });
        (result, attributes.test)
    };
    data.truncate(test.data_size_out as usize);
    result.map(|_| test.retval)
}

/// Makes `placeholder`'s number refer to `map`, so that programs relocated against the first use the
/// second. aya can share a map between loads only through a pin, which needs a mounted bpffs.
pub fn substitute(placeholder: BorrowedFd, map: BorrowedFd) -> io::Result<()> {
    // SAFETY: the number stays open, and its owner still closes it exactly once.
    let result = unsafe { libc::dup3(map.as_raw_fd(), placeholder.as_raw_fd(), libc::O_CLOEXEC) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A map whose keys and values are known to have the sizes of `K` and `V`.
pub struct Table<K, V> {
    descriptor: OwnedFd,
    /// How many values a key has: one, or one for each CPU.
    values_per_key: usize,
    capacity: u32,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K, V> AsFd for Table<K, V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl<K: Pod, V: Pod> Table<K, V> {
    const BATCH: usize = 8192;

    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_PERCPU_ARRAY;
        // SAFETY: the information is all integers, and the kernel writes no more than its size.
        let info = unsafe {
            let mut info: bpf_map_info = std::mem::zeroed();
            let (result, _) = bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
                attributes.info.bpf_fd = raw(&descriptor);
                attributes.info.info = &raw mut info as u64;
                attributes.info.info_len = size_of::<bpf_map_info>() as u32;
            });
            result.map(|_| info)?
        };
        let per_cpu = info.type_ == BPF_MAP_TYPE_PERCPU_ARRAY as u32;
        let sizes = (info.key_size as usize, info.value_size as usize);
        if sizes != (size_of::<K>(), size_of::<V>()) || (per_cpu && !sizes.1.is_multiple_of(8)) {
            return Err(io::Error::other("its entries have another layout"));
        }
        let values_per_key =
            if per_cpu { aya::util::nr_cpus().map_err(|(_, error)| error)? } else { 1 };
        Ok(Self { descriptor, values_per_key, capacity: info.max_entries, types: PhantomData })
    }

    fn element(&self, command: bpf_cmd, key: &K, values: &mut [V]) -> io::Result<bool> {
        assert!(values.is_empty() || values.len() == self.values_per_key);
        // SAFETY: the key and values have the map's sizes, or the value is null.
        let (result, _) = unsafe {
            bpf(command, |attributes| {
                let element = &mut attributes.__bindgen_anon_2;
                element.map_fd = raw(self);
                element.key = std::ptr::from_ref(key) as u64;
                element.__bindgen_anon_1.value =
                    if values.is_empty() { 0 } else { values.as_mut_ptr() as u64 };
            })
        };
        found(result)
    }

    /// The key's value on each CPU, or its one value. Empty if the key is absent.
    pub fn values(&self, key: &K) -> io::Result<Vec<V>> {
        let mut values = vec![V::zeroed(); self.values_per_key];
        let present = self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, &mut values)?;
        Ok(if present { values } else { Vec::new() })
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        Ok(self.values(key)?.pop())
    }

    pub fn set(&self, key: &K, value: V) -> io::Result<()> {
        self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, &mut [value]).map(drop)
    }

    pub fn remove(&self, key: &K) -> io::Result<()> {
        self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, key, &mut []).map(drop)
    }

    pub fn set_all(&self, entries: impl IntoIterator<Item = (K, V)>) -> io::Result<()> {
        assert_eq!(self.values_per_key, 1);
        let mut entries = entries.into_iter().peekable();
        while entries.peek().is_some() {
            let (keys, values): (Vec<K>, Vec<V>) = entries.by_ref().take(Self::BATCH).unzip();
            // SAFETY: both arrays hold `count` entries of the map's sizes.
            let (result, _) = unsafe {
                bpf(bpf_cmd::BPF_MAP_UPDATE_BATCH, |attributes| {
                    attributes.batch.map_fd = raw(self);
                    attributes.batch.keys = keys.as_ptr() as u64;
                    attributes.batch.values = values.as_ptr() as u64;
                    attributes.batch.count = keys.len() as u32;
                })
            };
            result?;
        }
        Ok(())
    }

    /// Shows `visit` every key of a hash or array with its values, in constant memory.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &[V]) -> io::Result<()>) -> io::Result<()> {
        let batch = (Self::BATCH / self.values_per_key).min(self.capacity as usize).max(64);
        let mut keys = vec![K::zeroed(); batch];
        let mut values = vec![V::zeroed(); batch * self.values_per_key];
        // The kernel's place is a bucket number or a key.
        let mut place = vec![0u8; size_of::<K>().max(8)];
        let mut started = false;
        loop {
            // SAFETY: both arrays have room for `count` entries, and `place` for either form.
            let (result, count) = unsafe {
                let (result, attributes) = bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, |attributes| {
                    attributes.batch.map_fd = raw(self);
                    attributes.batch.in_batch = if started { place.as_ptr() as u64 } else { 0 };
                    attributes.batch.out_batch = place.as_mut_ptr() as u64;
                    attributes.batch.keys = keys.as_mut_ptr() as u64;
                    attributes.batch.values = values.as_mut_ptr() as u64;
                    attributes.batch.count = batch as u32;
                });
                (result, attributes.batch.count as usize)
            };
            let more = found(result)?;
            for (key, values) in keys.iter().zip(values.chunks(self.values_per_key)).take(count) {
                visit(key, values)?;
            }
            if !more {
                return Ok(());
            }
            started = true;
        }
    }
}

fn found(result: io::Result<i32>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        other => other.map(|_| true),
    }
}
