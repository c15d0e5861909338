//! Large transfers over a bad path.

use anyhow::Result;
use limiter_testbed::{Family, Listener, Namespace, xdp::Mode};

use crate::common::PORT;
use crate::scene::{self, ALWAYS, handshakes, pair};

in_every_mode!(fifty_megabytes_each_way_survive_loss_and_a_smaller_path_mtu);

fn fifty_megabytes_each_way_survive_loss_and_a_smaller_path_mtu(mode: Mode) -> Result<()> {
    let (pair, client) = (pair()?, Namespace::new()?);
    let far = pair.behind_bad_path(&client, 500)?;
    let (listener, agent) =
        (Listener::bind(&pair.server, PORT)?, scene::agent(&pair, mode, ALWAYS, "")?);
    for family in Family::BOTH {
        let from = far.client_ip(family, 0);
        listener.connect(&client, from, pair.link.server(family, PORT))?.exchange(50_000_000)?;
        assert!(pair.server.ip(&format!("route get {from}"))?.contains("mtu 1300"));
    }
    assert_eq!(handshakes(&agent)?, 2);
    assert!(pair.server.counter("TcpExtTCPSackRecovery")? > 0, "the server used no SACK block");
    assert_eq!(pair.server.invalid_sack_blocks()?, 0);
    for name in ["TcpInCsumErrors", "IcmpInCsumErrors", "Icmp6InCsumErrors"] {
        assert_eq!(pair.server.counter(name)?, 0, "{name}");
    }
    Ok(())
}
