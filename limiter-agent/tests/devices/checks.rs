//! What every device must pass.

use std::io::{self, Read, Write};
use std::{
    fs,
    io::ErrorKind::ConnectionRefused,
    net::{Ipv6Addr, TcpListener, UdpSocket},
};

use anyhow::{Context, Result};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Family, PATIENCE, Pair, UdpSink, wait_until};

use crate::common::{BINARY, PORT};

pub const RULE: &str = "--port 8080 --rate 10/hour --max-keys 1024";

/// Asserts that auto mode takes `mode` on the pair's link, and limits datagrams of `size` bytes.
pub fn assert_limits(pair: &Pair, mode: Mode, size: usize) -> Result<()> {
    let Pair { client, server, link } = pair;
    let iface = &link.server_iface;
    let mut limited = UdpSink::bind(server, PORT)?;
    let mut other_port = UdpSink::bind(server, PORT + 1)?;
    let agent = Agent::start(BINARY, server, &format!("--iface {iface} {RULE}"))?;
    assert_eq!(agent.metric(&format!(r#"limiter_attached{{iface="{iface}",mode="{mode}"}}"#))?, 1);

    for family in Family::BOTH {
        for port in [PORT, PORT + 1] {
            client.send_udp(link.client_ip(family, 0), link.server(family, port), 15, size)?;
        }
    }
    assert_eq!(other_port.wait_for(30)?, 30);
    let verdicts =
        || anyhow::Ok((agent.packets("default", "passed")?, agent.packets("default", "dropped")?));
    wait_until("30 verdicts", || Ok(limited.count()? + verdicts()?.1 >= 30))?;
    assert_eq!((verdicts()?, limited.count()?), ((20, 10), 20));
    Ok(())
}

/// Asserts that an agent on `iface` delays what crosses the pair's link, and rejects the excess.
pub fn assert_delays_and_rejects(pair: &Pair, iface: &str, mode: Mode) -> Result<()> {
    let Pair { client, server, link } = pair;
    let mut sink = UdpSink::bind(server, PORT)?;
    let _listener = server.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
    let flags =
        format!("--iface {iface} --mode {mode} {RULE} --algorithm leaky-bucket --action reject");
    let agent = Agent::start(BINARY, server, &flags)?;
    for family in Family::BOTH {
        let (from, to) = (link.client_ip(family, 0), link.server(family, PORT));
        let socket = client.run(|| Ok(UdpSocket::bind((from, 0))?))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.connect(to)?;
        (0..11).try_for_each(|_| socket.send(b"hello").map(drop))?;
        assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ConnectionRefused, "{mode}");
        let connected = client.tcp_socket(from)?.connect_timeout(&to.into(), PATIENCE);
        assert_eq!(connected.unwrap_err().kind(), ConnectionRefused, "{mode}");
    }
    // An emulated machine can be slow enough to miss its lease, and then holds nothing.
    let (passed, delayed) =
        (agent.packets("default", "passed")?, agent.packets("default", "delayed")?);
    assert!(passed + delayed == 20 && delayed > 0, "{mode}: {passed} passed and {delayed} delayed");
    assert_eq!(sink.count()?, passed);
    agent.stop(limiter_testbed::Signal::SIGTERM)?.success()?;
    assert_eq!(sink.wait_for(20)?, 20, "{mode}");
    Ok(())
}

/// Those of `modes` that the running kernel has.
pub fn available(modes: &[Mode]) -> Result<Vec<Mode>> {
    let has_tcx = kernel()? >= (6, 6);
    Ok(modes.iter().copied().filter(|&mode| has_tcx || mode != Mode::Tc).collect())
}

/// What auto mode takes on a device with no XDP of its own.
pub fn in_the_stack() -> Result<Mode> {
    Ok(available(&[Mode::Tc, Mode::Generic])?.into_iter().next().expect("generic always is"))
}

/// The running kernel's major and minor version.
pub fn kernel() -> Result<(u32, u32)> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split('.').map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next()).with_context(|| format!("cannot read the release {release}"))
}

/// Asserts that an agent on `iface` answers a second request itself, and resets the server's socket.
/// Before Linux 6.6, that it says why it cannot.
pub fn assert_responds(Pair { client, server, link }: &Pair, iface: &str) -> Result<()> {
    const REQUEST: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
    let flags = format!("--iface {iface} {RULE} --unit requests --burst 1 --action respond");
    let started = Agent::start(BINARY, server, &flags);
    if kernel()? < (6, 6) {
        assert!(started.is_err_and(|error| format!("{error:#}").contains("needs Linux 6.6")));
        return Ok(());
    }
    let _agent = started?;
    let listener = server.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
    for family in Family::BOTH {
        let mut near = client.connect(link.client_ip(family, 0), link.server(family, PORT))?;
        let (mut far, _) = listener.accept()?;
        [&near, &far].iter().try_for_each(|end| end.set_read_timeout(Some(PATIENCE)))?;
        near.write_all(REQUEST)?;
        far.read_exact(&mut [0; REQUEST.len()])?;
        near.write_all(REQUEST)?;
        assert!(io::read_to_string(near)?.ends_with("\r\n\r\nToo Many Requests"));
        assert_eq!(far.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    }
    Ok(())
}
