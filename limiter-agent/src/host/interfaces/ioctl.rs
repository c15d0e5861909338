//! The interface requests that have no safe wrapper.
#![expect(unsafe_code, reason = "ioctl takes a raw pointer")]

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::UnixDatagram,
    },
};

use bytemuck::Pod;

/// # Safety
///
/// `command` must take an `ifreq`, and any pointer that `fill` stores must be valid for it.
unsafe fn request(
    on: impl AsFd,
    command: libc::Ioctl,
    name: &str,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<libc::ifreq> {
    // SAFETY: the request is all integers and raw pointers.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    fill(&mut request);
    // SAFETY: the caller vouches for the command.
    let result = unsafe { libc::ioctl(on.as_fd().as_raw_fd(), command, &raw mut request) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(request) }
}

/// One of the `ARPHRD_` numbers.
pub fn hardware_type(name: &str) -> io::Result<u16> {
    // SAFETY: this command fills in the hardware address.
    unsafe {
        let answer = request(UnixDatagram::unbound()?, libc::SIOCGIFHWADDR as _, name, |_| ())?;
        Ok(answer.ifr_ifru.ifru_hwaddr.sa_family)
    }
}

/// # Safety
///
/// `T` must be at least as large as the kernel's structure for `command`.
unsafe fn ethtool<T: Pod>(name: &str, command: u32) -> io::Result<T> {
    let mut answer = T::zeroed();
    bytemuck::bytes_of_mut(&mut answer)[..4].copy_from_slice(&command.to_ne_bytes());
    let fill = |request: &mut libc::ifreq| request.ifr_ifru.ifru_data = (&raw mut answer).cast();
    // SAFETY: `answer` outlives the call, and the caller vouches for its size.
    unsafe { request(UnixDatagram::unbound()?, libc::SIOCETHTOOL as _, name, fill) }?;
    Ok(answer)
}

/// As `ethtool -i` gives it.
pub fn driver(name: &str) -> io::Result<String> {
    const ETHTOOL_GDRVINFO: u32 = 0x03;
    // SAFETY: `ethtool_drvinfo` has 196 bytes.
    let answer: [u8; 256] = unsafe { ethtool(name, ETHTOOL_GDRVINFO) }?;
    Ok(String::from_utf8_lossy(&answer[4..36]).split('\0').take(1).collect())
}

fn has_flag(name: &str, flag: u32) -> io::Result<bool> {
    const ETHTOOL_GFLAGS: u32 = 0x25;
    // SAFETY: `ethtool_value` has two words.
    let [_, flags]: [u32; 2] = unsafe { ethtool(name, ETHTOOL_GFLAGS) }?;
    Ok(flags & flag != 0)
}

/// `rxvlan` in `ethtool -k`.
pub fn strips_tags(name: &str) -> io::Result<bool> {
    has_flag(name, 1 << 8)
}

pub fn has_lro(name: &str) -> io::Result<bool> {
    has_flag(name, 1 << 15)
}

/// The queues in use, and the most that the device has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Channels {
    pub receive: u32,
    pub transmit: u32,
    pub most_transmit: u32,
}

/// As `ethtool -l` gives them, with a combined channel counted in both directions.
pub fn channels(name: &str) -> io::Result<Channels> {
    const ETHTOOL_GCHANNELS: u32 = 0x3c;
    // SAFETY: `ethtool_channels` has nine words.
    let [_, _, most_transmit, _, most_combined, receive, transmit, _, combined]: [u32; 9] =
        unsafe { ethtool(name, ETHTOOL_GCHANNELS) }?;
    Ok(Channels {
        receive: receive + combined,
        transmit: transmit + combined,
        most_transmit: most_transmit.max(most_combined),
    })
}

/// Makes `tun`, an open `/dev/net/tun`, a TAP device whose frames have a virtio-net header. The kernel
/// puts a number in place of `%d` in `pattern`, and this returns the name.
pub fn make_tap(tun: impl AsFd, pattern: &str) -> io::Result<String> {
    let flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as libc::c_short;
    // SAFETY: this command reads the flags.
    let answer =
        unsafe { request(tun, libc::TUNSETIFF, pattern, |tap| tap.ifr_ifru.ifru_flags = flags) }?;
    Ok(answer
        .ifr_name
        .iter()
        .take_while(|&&byte| byte != 0)
        .map(|&byte| char::from(byte as u8))
        .collect())
}

pub fn bring_up(name: &str, mtu: i32) -> io::Result<()> {
    let (socket, flags) =
        (UnixDatagram::unbound()?, (libc::IFF_UP | libc::IFF_NOARP) as libc::c_short);
    // SAFETY: these commands read a number each.
    unsafe {
        request(&socket, libc::SIOCSIFMTU as _, name, |link| link.ifr_ifru.ifru_mtu = mtu)?;
        request(&socket, libc::SIOCSIFFLAGS as _, name, |link| link.ifr_ifru.ifru_flags = flags)?;
    }
    Ok(())
}
