//! Limiting nginx's requests, as real clients see it.

use std::{
    io::Write,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use limiter_testbed::{
    Family::{self, V4},
    PacketSender, frames, wait_until,
    xdp::Mode,
};

use crate::common::assert_mentions;
use crate::web::{Site, TWO_LOGINS, curl, get, send};

in_every_mode!(
    curl_gets_a_readable_429_that_nginx_never_sees,
    the_third_request_on_a_connection_is_refused,
    a_large_upload_is_refused_readably,
    a_leaky_bucket_spaces_requests_out,
    a_request_of_many_merged_segments_costs_one,
);

fn curl_gets_a_readable_429_that_nginx_never_sees(mode: Mode) -> Result<()> {
    let site = Site::new(
        mode,
        &format!("{TWO_LOGINS} --method POST --http-body {{\"error\":\"später\"}}"),
    )?;
    for family in Family::BOTH {
        let post = |path| {
            curl(&site.pair.client, &format!("-i -d a=b http://{}{path}", site.address(family)))
        };
        for path in ["/login", "/login-help", "/login?next=1"] {
            assert_mentions(&post(path)?, &["200 OK"]);
        }
        let refusal = post("/%6cogin")?;
        assert_mentions(
            &refusal,
            &["HTTP/1.1 429 Too Many Requests\r\n", "application/json", "Retry-After: 1"],
        );
        assert!(refusal.ends_with("\r\n\r\n{\"error\":\"später\"}"), "{refusal}");
        assert_eq!(site.statuses(family, 1)?, [200]);
    }
    assert!(site.nginx.requests(8)?.iter().all(|request| !request.contains("%6c")));
    assert_eq!(
        (site.agent.packets("default", "passed")?, site.agent.packets("default", "rejected")?),
        (4, 2)
    );
    wait_until("every socket to close", || Ok(site.server_sockets()? == 0))
}

fn python(site: &Site, family: Family, script: &str) -> Result<String> {
    let address = site.address(family);
    let prelude = format!(
        "import http.client\n\
         connection = http.client.HTTPConnection('{}', {}, timeout=20)\n\
         def post(body):\n    \
             connection.request('POST', '/login', body)\n    \
             port = connection.sock.getsockname()[1]\n    \
             response = connection.getresponse()\n    \
             return port, f'{{response.status}} {{response.read().decode()}}'\n",
        address.ip(),
        address.port()
    );
    site.pair.client.exec_with_input("python3", "-", &(prelude + script))
}

fn the_third_request_on_a_connection_is_refused(mode: Mode) -> Result<()> {
    let site = Site::new(mode, TWO_LOGINS)?;
    for family in Family::BOTH {
        let script = "ports, answers = zip(*[post(b'a') for _ in range(3)])\nprint(len(set(ports)), answers)";
        assert_eq!(
            python(&site, family, script)?,
            "1 ('200 ok', '200 ok', '429 Too Many Requests')\n"
        );
    }
    Ok(())
}

fn a_large_upload_is_refused_readably(mode: Mode) -> Result<()> {
    let site = Site::new(mode, TWO_LOGINS)?;
    let upload = tempfile::NamedTempFile::new()?;
    std::fs::write(&upload, "GET x ".repeat(900_000))?;
    for family in Family::BOTH {
        // nginx answers before it has the body, so a next request would be pipelined behind it.
        let script = "for _ in range(3): print(post(bytes(5_000_000))[1]); connection.close()";
        assert_eq!(python(&site, family, script)?, "200 ok\n200 ok\n429 Too Many Requests\n");
        for expect in ["Expect:", "Expect:100-continue"] {
            let (file, address) = (upload.path().display(), site.address(family));
            let args = format!("-H {expect} --data-binary @{file} http://{address}/login");
            assert_eq!(curl(&site.pair.client, &args)?, "Too Many Requests");
        }
    }
    assert_eq!(site.agent.packets("default", "rejected")?, 6);
    Ok(())
}

fn a_request_of_many_merged_segments_costs_one(mode: Mode) -> Result<()> {
    let site = Site::new(mode, TWO_LOGINS)?;
    let request =
        format!("POST /login HTTP/1.1\r\nHost: a\r\nContent-Length: 8000\r\n\r\n{:8000}", 0);
    for status in [200, 200, 429] {
        assert_eq!(send(&mut site.connect(V4)?, &request)?, status);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_forged_request_does_not_silence_the_connection_that_it_names() -> Result<()> {
    let site = Site::new(Mode::Native, TWO_LOGINS)?;
    assert_eq!(site.statuses(V4, 2)?, [200, 200]);
    let mut victim = site.connect(V4)?;
    let forged =
        frames::tcp(victim.local_addr()?, site.address(V4), b"GET /login HTTP/1.1\r\n\r\n");
    PacketSender::open(&site.pair.client, "client0")?.send(&[forged])?;
    wait_until("the refusal", || Ok(site.agent.packets("default", "rejected")? == 1))?;
    victim.set_read_timeout(Some(Duration::from_secs(10)))?;
    assert_eq!(get(&mut victim, "/")?, 200);
    Ok(())
}

/// The waits are longer than TCP's, so each client sends its request again meanwhile.
fn a_leaky_bucket_spaces_requests_out(mode: Mode) -> Result<()> {
    let rule =
        "--port 8080 --unit requests --rate 2 --burst 4 --algorithm leaky-bucket --action respond";
    let site = Site::new(mode, rule)?;
    let streams: Vec<_> = (0..6).map(|_| site.connect(V4)).collect::<Result<_>>()?;
    let started = Instant::now();
    let ask = |mut stream| {
        thread::spawn(move || get(&mut stream, "/").map(|status| (status, started.elapsed())))
    };
    let asking: Vec<_> = streams.into_iter().map(ask).collect();
    let mut answers: Vec<_> =
        asking.into_iter().map(|asking| asking.join().unwrap()).collect::<Result<_>>()?;
    answers.sort();
    assert_eq!(
        answers.iter().map(|answer| answer.0).collect::<Vec<_>>(),
        [200, 200, 200, 200, 429, 429]
    );
    for (place, (_, took)) in (0..4).zip(&answers) {
        assert!(*took >= Duration::from_millis(500) * place, "{answers:?}");
    }
    assert_eq!((site.agent.packets("default", "delayed")?, site.nginx.requests(4)?.len()), (3, 4));
    Ok(())
}

/// Makes the client lose the TCP segments that `matching` describes, until the table is deleted.
fn lose(site: &Site, matching: &str) -> Result<String> {
    let table = format!(
        "table inet loss {{ chain input {{ type filter hook input priority 0; {matching} counter drop; }}; }}"
    );
    site.pair.client.nft(&table)
}

fn stop_losing(site: &Site) -> Result<()> {
    wait_until("a loss", || {
        Ok(!site.pair.client.exec("nft", "list table inet loss")?.contains("packets 0 "))
    })?;
    site.pair.client.exec("nft", "delete table inet loss").map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_lost_429_is_sent_again() -> Result<()> {
    let site = Site::new(Mode::Native, TWO_LOGINS)?;
    for family in Family::BOTH {
        assert_eq!(site.statuses(family, 2)?, [200, 200]);
        let mut stream = site.connect(family)?;
        lose(&site, "tcp sport 8080")?;
        let asking = thread::spawn(move || get(&mut stream, "/login"));
        stop_losing(&site)?;
        assert_eq!(asking.join().unwrap()?, 429);
    }
    assert_eq!((site.agent.packets("default", "rejected")?, site.nginx.requests(4)?.len()), (2, 4));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_admitted_request_that_is_sent_again_is_charged_once() -> Result<()> {
    let site = Site::new(Mode::Native, TWO_LOGINS)?;
    let mut stream = site.connect(V4)?;
    lose(&site, "tcp sport 8080")?;
    let asking = thread::spawn(move || get(&mut stream, "/login"));
    wait_until("the request to be sent again", || {
        Ok(site.pair.client.counter("TcpRetransSegs")? >= 2)
    })?;
    stop_losing(&site)?;
    assert_eq!(asking.join().unwrap()?, 200);
    assert_eq!(site.statuses(V4, 2)?, [200, 429]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_servers_socket_closes_though_the_client_goes_silent() -> Result<()> {
    for action in ["respond", "reject"] {
        let site = Site::new(
            Mode::Native,
            &format!("--port 8080 --unit requests --rate 1/hour --action {action}"),
        )?;
        let mut stream = site.connect(V4)?;
        assert_eq!((get(&mut stream, "/")?, site.server_sockets()?), (200, 1));
        lose(&site, "tcp sport 8080")?;
        stream.write_all(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")?;
        site.pair.client.ip("link set client0 down")?;
        wait_until("the server's socket to close", || Ok(site.server_sockets()? == 0))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn wrk_gets_exactly_the_burst_and_then_refusals() -> Result<()> {
    let site = Site::new(
        Mode::Native,
        "--port 8080 --unit requests --rate 50/hour --action respond --reply-rate 1000000",
    )?;
    for family in Family::BOTH {
        let report = site
            .pair
            .client
            .exec("wrk", &format!("-t1 -c8 -d1s http://{}/", site.address(family)))?;
        let number = |line: &str, place| -> Option<u64> {
            report
                .lines()
                .find(|text| text.contains(line))?
                .split_whitespace()
                .nth(place)?
                .parse()
                .ok()
        };
        let (answered, refused) =
            (number("requests in", 0).unwrap(), number("Non-2xx", 4).unwrap());
        assert!(
            answered - refused == 50 && refused > 50 && !report.contains("Socket errors"),
            "{report}"
        );
    }
    assert_eq!(site.nginx.requests(100)?.len(), 100);
    Ok(())
}
