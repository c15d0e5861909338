//! docs/https.md: its example on loopback, behind each proxy as that page sets it up.

use std::{any::Any, fs, thread};

use anyhow::Result;
use limiter_testbed::{Agent, Caddy, Certificate, Family::V4, Nginx};

use crate::common::Host;

const PAGE: &str = include_str!("../../../docs/https.md");
const BURST: usize = 100;
const ABUSER: u8 = 0;

/// The page's block of code in this language.
fn block(language: &str) -> &'static str {
    PAGE.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

struct Site {
    host: Host,
    agent: Agent,
    _servers: Vec<Box<dyn Any + Send + Sync>>,
}

impl Site {
    fn behind(proxy: &str) -> Result<Self> {
        let host = Host::new()?;
        let application =
            Nginx::start(&host.pair.server, "large_client_header_buffers 4 64k;", "")?;
        let mut servers: Vec<Box<dyn Any + Send + Sync>> = vec![Box::new(application)];
        if proxy == "caddy" {
            let site = block(proxy).lines().find(|line| line.contains("reverse_proxy")).unwrap();
            servers.push(Box::new(Caddy::start(&host.pair.server, site)?));
        } else {
            let certificate = Certificate::new()?;
            let config = block(proxy)
                .replace("/etc/ssl/example.com.pem", &certificate.path().to_string_lossy())
                .replace("/etc/ssl/example.com.key", &certificate.key().to_string_lossy());
            servers.push(Box::new(Nginx::with_only(
                &host.pair.server,
                &format!("large_client_header_buffers 4 64k;{config}"),
            )?));
            servers.push(Box::new(certificate));
        }
        // So slow that the counts are exact.
        let example =
            include_str!("../../../examples/https-requests.toml").replace("300/min", "3/day");
        Ok(Self { agent: host.start_configured(&example)?, host, _servers: servers })
    }

    /// How many of `count` requests get 200, and how many 429. They go eight at a time.
    fn ask(&self, client: u8, count: usize, flags: &[&str]) -> Result<[usize; 2]> {
        let (link, mut curl) = (&self.host.pair.link, self.host.pair.client.command("curl"));
        curl.args(
            "-q --noproxy * -sk --max-time 20 -Z --parallel-max 8 -o /dev/null -w %{http_code}\\n"
                .split(' '),
        );
        curl.args(["--interface", &link.client_ip(V4, client).to_string()]).args(flags);
        curl.arg(format!("https://{}/[1-{count}]", link.server_ip(V4)));
        let output = limiter_testbed::Process::spawn(curl)?.wait()?.stdout;
        Ok(["200", "429"].map(|status| output.lines().filter(|&line| line == status).count()))
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_abuser_gets_429_and_no_other_request_fails() -> Result<()> {
    for proxy in ["caddy", "nginx"] {
        let site = &Site::behind(proxy)?;
        let cookie = format!("Cookie: a={}", "b".repeat(9000));
        let (abused, others) = thread::scope(|scope| {
            let others =
                [(1, vec![]), (2, vec!["-d", "a=b"]), (3, vec!["--http1.1", "-H", &cookie])].map(
                    |(client, flags)| scope.spawn(move || site.ask(client, BURST, &flags).unwrap()),
                );
            (site.ask(ABUSER, 6 * BURST, &[]), others.map(|other| other.join().unwrap()))
        });
        assert_eq!((abused?, others), ([BURST, 5 * BURST], [[BURST, 0]; 3]), "{proxy}");
        assert!(!site.agent.log()?.contains("WARN"), "{}", site.agent.log()?);
        let opened = site.host.pair.server.counter("TcpActiveOpens")? as usize;
        assert!(opened < 7 * BURST, "{proxy} reused no connection: it opened {opened}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_forged_address_frees_no_abuser_and_costs_no_victim() -> Result<()> {
    for proxy in ["caddy", "nginx"] {
        let site = Site::behind(proxy)?;
        let victim = site.host.pair.link.client_ip(V4, 1);
        let (header, padding) =
            (format!("X-Forwarded-For: {victim}"), format!("A: {}", "b".repeat(20_000)));
        let folder = tempfile::tempdir()?;
        let upload = |name: &str, copies: usize| {
            // Whatever blanks come before it, a segment that starts near its start reads as a request.
            let request = format!("{}GET / HTTP/1.1\r\n{header}\r\n\r\n", "\r\n".repeat(1000));
            fs::write(folder.path().join(name), request.repeat(copies)).unwrap();
            format!("@{}", folder.path().join(name).display())
        };
        let (small, large) = (upload("small", 1), upload("large", 300));
        let forgeries: [&[&str]; 7] = [
            &["-H", &header],
            &["-H", &header, "-H", "x-forwarded-for: 192.0.2.1,"],
            &["--http1.1", "-H", &header, "-H", &padding],
            &["--http1.1", "-H", &header, "-H", "Connection: X-Forwarded-For"],
            &["--data-binary", &small],
            // In HTTP/2, curl 7.88 may lose a response that comes in the middle of its upload.
            &["--http1.1", "--data-binary", &large],
            &["--http1.1", "-H", "Transfer-Encoding: chunked", "--data-binary", &large],
        ];
        for flags in forgeries {
            assert_eq!(site.ask(ABUSER, 10, flags)?, [10, 0], "{proxy} {flags:.80?}");
        }
        assert_eq!(site.ask(ABUSER, BURST, &[])?, [BURST - 70, 70], "{proxy}");
        for flags in &forgeries {
            assert_eq!(site.ask(ABUSER, 10, flags)?, [0, 10], "{proxy} {flags:.80?}");
        }
        assert_eq!(site.ask(1, BURST, &[])?, [BURST, 0], "{proxy}");
    }
    Ok(())
}
