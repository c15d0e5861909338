//! The calls that have no safe wrapper: hooks between fork and exec, scheduling, packet sockets,
//! TAP devices, `bpf` and seccomp.
#![expect(unsafe_code, reason = "raw system calls, kept together behind safe functions")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Pid, Uid, getpid, getppid, setgid, setgroups, setuid};

/// Makes the child join `namespace`, of whichever kind it is.
pub fn join_before_exec(command: &mut Command, namespace: Arc<OwnedFd>) {
    // SAFETY: the hook makes one system call and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(setns(&*namespace, CloneFlags::empty())?)) };
}

/// `Command::uid` would act before the hooks that join namespaces, which need root.
pub fn become_nobody_before_exec(command: &mut Command) {
    const NOBODY: u32 = 65534;
    let hook = || {
        setgroups(&[])?;
        setgid(Gid::from_raw(NOBODY))?;
        Ok(setuid(Uid::from_raw(NOBODY))?)
    };
    // SAFETY: the hook only makes system calls, in a child that has a single thread.
    unsafe { command.pre_exec(hook) };
}

/// Has the kernel kill the child when the thread that spawns it ends.
pub fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let hook = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: the hook only makes system calls and neither allocates nor locks.
    unsafe { command.pre_exec(hook) };
}

pub fn set_scheduler(thread: Pid, policy: i32, priority: i32) -> nix::Result<()> {
    // SAFETY: the kernel's `sched_param` is the priority alone, and it outlives the call.
    let result = unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, thread.as_raw(), policy, &raw const priority)
    };
    Errno::result(result).map(drop)
}

/// The socket keeps its protocol. With protocol 0 it is handed no traffic.
pub fn bind_packet_socket(socket: BorrowedFd, ifindex: u32) -> nix::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: 0,
        sll_ifindex: ifindex as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the pointer and the length describe `address`, which outlives the call.
    let result = unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) };
    Errno::result(result).map(drop)
}

/// Makes `tun`, an open `/dev/net/tun`, the wire's side of `iface`. `kind` is `IFF_TAP` or `IFF_TUN`.
pub fn join_tap(tun: BorrowedFd, iface: &str, kind: i32) -> nix::Result<()> {
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: (kind | libc::IFF_NO_PI) as libc::c_short,
        },
    };
    for (place, byte) in request.ifr_name.iter_mut().zip(iface.bytes()) {
        *place = byte as libc::c_char;
    }
    // SAFETY: this command reads and writes one `ifreq`, which outlives the call.
    let result = unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request) };
    Errno::result(result).map(drop)
}

/// Sends frames with one `sendmmsg`, and returns how many of the first ones were taken.
pub fn send_many(socket: BorrowedFd, frames: &[Vec<u8>], flags: i32) -> nix::Result<usize> {
    let mut buffers: Vec<_> = frames
        .iter()
        .map(|frame| libc::iovec {
            iov_base: frame.as_ptr().cast_mut().cast(),
            iov_len: frame.len(),
        })
        .collect();
    // SAFETY: all zeros is a valid `mmsghdr`: null pointers with lengths of zero.
    let mut messages = vec![unsafe { std::mem::zeroed::<libc::mmsghdr>() }; frames.len()];
    for (message, buffer) in messages.iter_mut().zip(&mut buffers) {
        message.msg_hdr.msg_iov = buffer;
        message.msg_hdr.msg_iovlen = 1;
    }
    let count = messages.len() as u32;
    // SAFETY: each message points to one buffer, and each buffer to a frame that is only read.
    // All of them outlive the call.
    let sent =
        unsafe { libc::sendmmsg(socket.as_raw_fd(), messages.as_mut_ptr(), count, flags as _) };
    Errno::result(sent).map(|sent| sent as usize)
}

const BPF_PROG_LOAD: i32 = 5;
const BPF_LINK_CREATE: i32 = 28;

/// Where a program runs, as a `bpf_prog_type` and a `bpf_attach_type`.
#[derive(Clone, Copy)]
pub struct Hook {
    program_type: u32,
    attach_type: u32,
}

impl Hook {
    pub const XDP: Self = Self { program_type: 6, attach_type: 37 };
    pub const TCX_INGRESS: Self = Self { program_type: 3, attach_type: 46 };
    pub const TCX_EGRESS: Self = Self { program_type: 3, attach_type: 47 };
}

/// # Safety
/// `attr` must be laid out as the start of `union bpf_attr` for `command`, with live pointers.
unsafe fn bpf<T>(command: i32, attr: &mut T) -> io::Result<i32> {
    // SAFETY: the kernel touches at most `size_of::<T>()` bytes; the caller vouches for them.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attr, size_of::<T>()) };
    Ok(Errno::result(result)? as i32)
}

/// # Safety
/// As for [`bpf`], and `command` must be one that returns a new descriptor.
unsafe fn bpf_open<T>(command: i32, mut attr: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for `attr`, and nothing else owns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, &mut attr)?)) }
}

/// The kernel's `struct bpf_insn`.
#[repr(C)]
pub struct Instruction {
    pub opcode: u8,
    pub registers: u8,
    pub offset: i16,
    pub immediate: i32,
}

pub fn load_program(hook: Hook, instructions: &[Instruction]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Load {
        program_type: u32,
        instruction_count: u32,
        instructions: u64,
        license: u64,
    }
    let attr = Load {
        program_type: hook.program_type,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: c"Dual MIT/GPL".as_ptr() as u64,
    };
    // SAFETY: the layout is the kernel's, and both pointers outlive the call.
    unsafe { bpf_open(BPF_PROG_LOAD, attr) }
}

/// Attaches `program` for as long as the returned link is open.
pub fn link_program(
    hook: Hook,
    program: BorrowedFd,
    ifindex: u32,
    flags: u32,
) -> io::Result<OwnedFd> {
    let attr = [program.as_raw_fd() as u32, ifindex, hook.attach_type, flags];
    // SAFETY: this command's attributes start with these four words, and hold no pointer.
    unsafe { bpf_open(BPF_LINK_CREATE, attr) }
}

pub fn detach_link(link: BorrowedFd) -> io::Result<()> {
    const BPF_LINK_DETACH: libc::c_int = 34;
    // SAFETY: this command's attributes are the descriptor alone.
    unsafe { bpf(BPF_LINK_DETACH, &mut link.as_raw_fd()) }.map(drop)
}

pub enum Intercepted {
    /// With its command.
    Bpf(u64),
    /// A renaming or a removal.
    File,
}

/// From now on, this thread's [`Intercepted`] calls wait for [`answer_call`] on the result.
pub fn intercept_calls() -> io::Result<OwnedFd> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let calls = [libc::SYS_bpf, libc::SYS_renameat2, libc::SYS_unlinkat];
    #[cfg(target_arch = "x86_64")]
    let calls = [calls, [libc::SYS_rename, libc::SYS_renameat, libc::SYS_unlink]].concat();
    let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in calls {
        filter.push(step(BPF_JMP | BPF_JEQ, call as u32, 1));
        filter.push(step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0));
    }
    filter.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the filter outlives the call, which returns a new descriptor.
    unsafe {
        let listener = Errno::result(libc::syscall(libc::SYS_seccomp, mode, flags, &program))?;
        Ok(OwnedFd::from_raw_fd(listener as i32))
    }
}

/// Waits briefly for a call, and lets it go on unless it `fails`.
pub fn answer_call(
    listener: BorrowedFd,
    fails: impl FnOnce(Intercepted) -> bool,
) -> io::Result<()> {
    let descriptor = listener.as_raw_fd();
    let mut ready = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    // SAFETY: each structure is all integers, is the one that its call takes, and outlives it.
    unsafe {
        if libc::poll(&mut ready, 1, 1) <= 0 || ready.revents & libc::POLLIN == 0 {
            return Ok(());
        }
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        Errno::result(libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call))?;
        let is_bpf = i64::from(call.data.nr) == libc::SYS_bpf;
        let kind = if is_bpf { Intercepted::Bpf(call.data.args[0]) } else { Intercepted::File };
        let go_on = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let (error, flags) = if fails(kind) { (-libc::ENOMEM, 0) } else { (0, go_on) };
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        Errno::result(libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer))?;
    }
    Ok(())
}
