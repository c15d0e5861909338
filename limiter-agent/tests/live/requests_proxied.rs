//! Requests as proxies pass them on.

use std::io::Write;

use anyhow::Result;
use limiter_testbed::{Agent, Family::V4, Nginx, Pair, xdp::Mode};

use crate::common::BINARY;
use crate::web::{Site, TWO_LOGINS, get, send};

in_every_mode!(clients_with_long_heads_each_have_their_own_bucket);

fn clients_with_long_heads_each_have_their_own_bucket(mode: Mode) -> Result<()> {
    let site = Site::new(mode, &format!("{TWO_LOGINS} --key header:X-Key --from 10.0.1.1"))?;
    for (offload, cookie, key) in [("off", 1500, 1), ("off", 1, 1500), ("on", 7000, 2)] {
        site.pair.client.offload("client0", &format!("tso {offload} gso {offload}"))?;
        for expected in [200, 200, 429] {
            for client in 0..6 {
                let (cookie, key) = ("c".repeat(cookie), "k".repeat(key));
                let head = format!("Host: a\r\nCookie: {cookie}\r\nX-Key: {key}{client}");
                let status = send(
                    &mut site.connect(V4)?,
                    &format!("GET /login HTTP/1.1\r\n{head}\r\n\r\n"),
                )?;
                assert_eq!(status, expected, "client {client}, with {} bytes", head.len());
            }
        }
    }
    assert_eq!(site.nginx.requests(36)?.iter().filter(|it| it.ends_with("200")).count(), 36);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_request_counts_behind_a_proxy_protocol_header() -> Result<()> {
    let binary =
        [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"[..], &[192, 0, 2, 7, 10, 0, 0, 1, 4, 0, 0, 80]]
            .concat();
    for header in [&b"PROXY TCP4 192.0.2.7 10.0.0.1 1024 80\r\n"[..], b"PROXY UNKNOWN\r\n", &binary]
    {
        let pair = Pair::new()?;
        let _nginx = Nginx::start(
            &pair.server,
            "server { listen 8081 proxy_protocol; return 200 ok; }",
            "",
        )?;
        let flags = format!("--iface server0 {}", TWO_LOGINS.replace("8080", "8081"));
        let _agent = Agent::start(BINARY, &pair.server, &flags)?;
        for (shares_segment, expected) in [(true, 200), (false, 200), (true, 429), (false, 429)] {
            let mut stream =
                pair.client.connect(pair.link.client_ip(V4, 0), pair.link.server(V4, 8081))?;
            stream.set_nodelay(true)?;
            let line = if shares_segment { "GET /login HTTP/1.1\r\nHost: a\r\n\r\n" } else { "" };
            stream.write_all(&[header, line.as_bytes()].concat())?;
            let status =
                if shares_segment { send(&mut stream, "")? } else { get(&mut stream, "/login")? };
            assert_eq!(status, expected, "{}", header.escape_ascii());
        }
    }
    Ok(())
}
