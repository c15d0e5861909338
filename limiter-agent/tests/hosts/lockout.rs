//! Lists and rules that would cut off the operator, or what the host needs.

use crate::*;

fn denying(list: &str) -> String {
    format!("iface = 'server0'\ndeny = '{list}'\n{RULE}")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_does_not_cut_off_its_own_session_unless_forced() -> Result<()> {
    let host = Host::new()?;
    let (_private, agent) = (host.plug(1)?, host.start_configured(&denying(""))?);
    let reload = |config: &str, client, flags| {
        host.sandbox.write(CONFIG, config)?;
        host.run_from(client, &format!("reload {flags}"))?.wait()
    };
    let refused = reload(&denying("10.0.1.0/24"), "10.0.1.1", "")?;
    assert_eq!(refused.status.code(), Some(1));
    assert_mentions(&refused.stderr, &["10.0.1.0/24", "SSH session", "--force"]);
    assert_eq!((agent.metric("limiter_reload_ok")?, passing(&host.pair, 0)?), (0, 10));

    reload(&format!("allow = '10.0.1.1'\n{}", denying("10.0.1.0/24")), "10.0.1.1", "")?
        .success()?;
    // That session comes by an interface that is not protected, until it is.
    reload(&denying("10.1.1.0/24"), "10.1.1.1", "")?.success()?;
    let both = denying("10.1.1.0/24").replace("server0", "server*");
    assert_eq!(reload(&both, "10.1.1.1", "")?.status.code(), Some(1));

    assert_mentions(&reload(&denying("10.0.1.0/24"), "10.0.1.1", "--force")?.success()?, &["SSH"]);
    assert_eq!(passing(&host.pair, 1)?, 0);
    host.sandbox.run("allow 10.0.1.1")?.success()?;
    reload(&denying("10.0.1.0/24"), "10.0.1.1", "")?.success()?;
    assert_mentions(
        &host.run_from("10.0.1.1", "unallow 10.0.1.1")?.wait()?.stderr,
        &["SSH", "--force"],
    );
    assert_eq!(passing(&host.pair, 0)?, 25);
    host.run_from("10.0.1.1", "unallow 10.0.1.1 --force")?.wait()?.success().map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_interface_that_comes_late_gets_its_warnings() -> Result<()> {
    let host = Host::new()?;
    let agent = host.start_configured(&denying("10.1.0.0/16").replace("server0", "server*"))?;
    host.plug(1)?;
    agent.wait_for_log("this host's own subnet on server1")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn start_check_and_reload_warn_of_the_gateway_the_subnets_and_link_local_addresses() -> Result<()> {
    let host = Host::new()?;
    // They lead only to the client's namespace, which forwards nothing.
    host.pair
        .server
        .ip("route add default via 10.0.2.1\nroute add default via fe80::1 dev server0")?;
    let config = denying("10.0.0.0/8, 169.254.0.0/16, 8000::/1");
    let said = [host.check(&config)?, {
        let agent = host.start_configured(&config)?;
        assert_eq!(warnings(&host.reload(&config)?.success()?), host.check(&config)?);
        agent.log()?
    }];
    for said in said {
        assert_mentions(
            &said,
            &[
                "10.0.0.0/8 in deny cuts off 10.0.2.1, the gateway of server0",
                "8000::/1 in deny cuts off fe80::1, the gateway",
                "10.0.0.0/16, this host's own subnet",
                "fd00::/48, this host's own subnet",
                "DHCPv6",
                "169.254.169.254",
            ],
        );
    }
    let allowed = format!("allow = '10.0.0.0/16, 169.254.169.254, fd00::/48, fe80::/64'\n{config}");
    for harmless in [allowed, denying("198.51.100.0/24, 10.0.1.1, 10.1.0.0/16")] {
        assert_eq!(host.check(&harmless)?, "");
    }
    let _agent = host.start_configured(&denying(""))?;
    assert_mentions(&host.sandbox.run("ban 10.0.2.1")?.success()?, &["warning", "gateway"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rule_over_the_session_gets_a_warning() -> Result<()> {
    let host = Host::new()?;
    let flags = "--iface server0 --port 22 --rate 10";
    let check =
        |more| host.run_from("10.0.1.1", &format!("check {flags} {more}"))?.wait()?.success();
    assert_mentions(&check("")?, &["this SSH session", "stall", "10.0.1.1 in its except"]);
    assert_mentions(&check("--unit connections")?, &["your next login"]);
    for harmless in
        ["--except 10.0.1.0/24", "--allow 10.0.1.1", "--proto udp", "--dry-run", "--to ::1"]
    {
        assert_eq!(warnings(&check(harmless)?), "", "{harmless}");
    }
    let agent = host.run_from("10.0.1.1", flags)?;
    wait_until("the warning", || Ok(agent.stderr()?.contains("this SSH session")))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_says_what_became_of_each_list() -> Result<()> {
    let host = Host::new()?;
    let whole = "198.51.100.0/25\n203.0.113.1\n203.0.113.2\n203.0.113.3\n192.0.2.128/25\n";
    host.sandbox.write("/run/feed.txt", whole)?;
    let agent = host.start_configured(&denying("@feed.txt"))?;
    let reload = |feed: &str| {
        host.sandbox.write("/run/feed.txt", feed)?;
        host.sandbox.run("reload")?.success()
    };
    assert_eq!(reload(whole)?, "reloaded 1 rule\n/run/feed.txt: 5 prefixes, as before\n");
    let cut = reload(&whole[..whole.len() - 2])?;
    assert_mentions(&cut, &["warning: /run/feed.txt:5", "all of 192.0.0.0/2", "cut short"]);
    let halved = reload("203.0.113.1\n")?;
    assert_mentions(
        &halved,
        &["deny: 1 prefix, was 5", "feed.txt: 1 prefix, was 5", "more than half"],
    );
    assert_mentions(
        &reload("")?,
        &["0 prefixes, was 1", "warning: /run/feed.txt holds no prefixes"],
    );
    let lists = serde_json::json!([{"name": "/run/feed.txt", "before": 0, "after": 0}]);
    assert_eq!(agent.report("reload")?["lists"], lists);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_manuals_script_takes_only_a_sound_download() -> Result<()> {
    let manual = include_str!("../../../docs/configuration.md");
    let script = manual.split("```sh\n").find(|block| block.starts_with("set -eu")).unwrap();
    let script = script.split("```").next().unwrap().replace("/etc/limiter", "/run");
    let script =
        script.replace("https://lists.example", "file:///run").replace("/drop.txt", "/feed");
    let host = Host::new()?;
    host.sandbox.write("/run/drop.txt", "")?;
    let _agent = host.start_configured(&denying("@drop.txt"))?;
    let good = "198.51.100.1\n198.51.100.2\n198.51.100.3\n10.0.1.1\n";
    for feed in [
        good,
        "",
        "<html>\n",
        "198.51.100.1\n",
        &format!("{good}192.0.2.128/2"),
        &format!("{good}10.0.0.0/8\n"),
    ] {
        host.sandbox.write("/run/feed", feed)?;
        let mut shell = host.sandbox.command_for("sh", "-c");
        shell.arg(script.replace("limiter-agent", BINARY));
        let outcome = Process::spawn(shell)?.wait()?;
        assert_eq!(outcome.status.success(), feed == good, "{feed:?}: {outcome:?}");
        assert_eq!(fs::read_to_string(host.sandbox.host_path("/run/drop.txt"))?, good);
    }
    assert_eq!(passing(&host.pair, 0)?, 0);
    Ok(())
}
