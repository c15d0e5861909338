//! What a challenge costs a client that is 50 ms away each way, on a link of 50 Mbit/s.

use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_testbed::path::{self, Shape};
use limiter_testbed::{Agent, Family::V4, Listener, Pair};
use socket2::SockRef;

use super::Figure;
use crate::bench::rows::PORT;

const DOWNLOAD: usize = 5_000_000;

pub fn challenged_download(binary: &Path) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for challenge in ["off", "always"] {
        let shape = Shape {
            delay: Duration::from_millis(50),
            bits_per_second: 50_000_000,
            ..Shape::default()
        };
        let path = path::Path::new(shape)?;
        let Pair { client, server, link } = &path.pair;
        let flags = format!(
            "--iface server0 --mode native --port {PORT} --unit connections --rate 100 --challenge {challenge}"
        );
        let (_agent, listener) =
            (Agent::start(binary, server, &flags)?, Listener::bind(server, PORT)?);
        let started = Instant::now();
        let mut request = client.connect(link.client_ip(V4, 0), link.server(V4, PORT))?;
        request.write_all(b"?")?;
        let mut connection = listener.accept(request)?;
        connection.server.read_exact(&mut [0])?;
        let arrived = started.elapsed().as_secs_f64() * 1e3;
        SockRef::from(&connection.server).set_tcp_congestion(b"bbr")?;
        connection.download(DOWNLOAD)?;
        let with = format!("with `challenge = \"{challenge}\"`");
        figures.push(Figure::new(
            format!("until the server has the request, {with}"),
            arrived,
            "ms",
        ));
        figures.push(Figure::new(
            format!("until the client has 5 MB by BBR, {with}"),
            started.elapsed().as_secs_f64() * 1e3,
            "ms",
        ));
    }
    Ok(figures)
}
