//! The interface requests that have no safe wrapper.
#![expect(unsafe_code, reason = "ioctl takes a raw pointer")]

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::UnixDatagram,
    },
};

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
