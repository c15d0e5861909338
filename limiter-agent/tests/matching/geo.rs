//! Countries and autonomous systems.

use std::{fs, net::Ipv4Addr};

use anyhow::Result;
use limiter_testbed::{Family::V4, PacketSender, frames, xdp::Mode};
use serde_json::{Value, json};

use crate::common::{Host, PORT, assert_mentions, failure, policy::config_from_flags};

/// The first two are neighbours in one country, and the third is client number 2 of a link.
const PLACES: [(&str, &str, u32); 4] = [
    ("10.0.0.0/24", "DE", 64500),
    ("10.0.1.0/24", "DE", 64501),
    ("10.0.2.0/24", "FR", 64501),
    ("2001:db8::/32", "DE", 64502),
];

fn database(record: impl Fn(&str, u32) -> Value) -> Vec<u8> {
    let mut writer = mmdb_writer::Writer::new("Test");
    for (prefix, country, asn) in PLACES {
        writer.insert(prefix.parse::<ipnet::IpNet>().unwrap(), &record(country, asn)).unwrap();
    }
    writer.to_bytes().unwrap()
}

fn ipinfo() -> Vec<u8> {
    database(
        |code, asn| json!({"country": "A name", "country_code": code, "asn": format!("AS{asn}")}),
    )
}

#[test]
fn the_layout_of_each_publisher_gives_the_same_prefixes() -> Result<()> {
    let numbers = database(
        |_, asn| json!({"autonomous_system_number": asn, "autonomous_system_organization": "x"}),
    );
    let maxmind = |code: &str, _| json!({"country": {"geoname_id": 1, "iso_code": code, "names": {"en": "x"}}, "registered_country": {"iso_code": "US"}});
    let db_ip = |code: &str, _| json!({"continent": {"code": "EU"}, "country": {"is_in_european_union": true, "iso_code": code}});
    let layouts = [
        vec![database(maxmind), numbers.clone()],
        vec![database(db_ip), numbers.clone()],
        vec![ipinfo()],
        vec![database(
            |code, asn| json!({"country": code, "country_name": "x", "asn": format!("AS{asn}")}),
        )],
        vec![numbers, database(|code, _| json!({"country_code": code}))],
    ];
    let folder = tempfile::tempdir()?;
    let list = folder.path().join("list");
    fs::write(&list, "# Countries\r\ncountry:fr\r\n192.0.2.1\r\n")?;
    for files in layouts {
        let mut flags = format!("--deny Country:de --allow ASN:64501 --allow @{}", list.display());
        for (number, file) in files.iter().enumerate() {
            let path = folder.path().join(number.to_string());
            fs::write(&path, file)?;
            flags += &format!(" --geo {}", path.display());
        }
        let policy = config_from_flags(&flags).policy;
        assert_eq!(format!("{:?}", policy.deny), "[10.0.0.0/23, 2001:db8::/32]");
        assert_eq!(
            format!("{:?}", policy.allow),
            "[192.0.2.1/32, 10.0.2.0/24, 10.0.1.0/24, 10.0.2.0/24]"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn rules_bans_top_and_explain_know_them_and_a_damaged_file_changes_nothing() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Generic);
    let (file, whole) = (host.sandbox.host_path("/run/geo.mmdb"), ipinfo());
    fs::write(&file, &whole)?;
    let config =
        format!("geo = 'geo.mmdb'\n[[rule]]\nport = {PORT}\nfrom = 'country:DE'\nblock = true");
    let _agent = host.start_configured(&config)?;
    let arriving = || [0, 2].map(|client| host.pair.arriving(V4, client, PORT, 5).unwrap());
    assert_eq!(arriving(), [0, 5]);
    assert_mentions(
        &host.output("explain 10.0.1.1")?,
        &["blocked by rule", "country    DE", "asn        64501"],
    );
    let explained = host.report("explain 2001:db8::1")?;
    assert_eq!([&explained["country"], &explained["asn"]], [&json!("DE"), &json!(64502)]);

    let frame = |host_part| {
        frames::udp(
            (Ipv4Addr::new(10, 0, 0, host_part), 9).into(),
            host.pair.link.server(V4, PORT),
            &[],
        )
    };
    PacketSender::open(&host.pair.client, "client0")?
        .send(&Vec::from_iter((10..210).map(frame)))?;
    for (per, key, packets) in [("country", "country:DE", 205), ("asn", "asn:64500", 200)] {
        let top = &host.report(&format!("top --per {per}"))?["keys"][0];
        assert_eq!([&top["key"], &top["refused"]], [&json!(key), &json!(packets)]);
    }

    let (half, tail) = (whole.len() / 2, whole.len() - 200);
    let with_hole = [&whole[..60], &vec![0; half - 60], &whole[half..]].concat();
    // A node has two records of 28 bits. Both children of each node are the next node, which makes 2^64 prefixes of 64 nodes.
    let mut endless = whole.clone();
    endless.splice(..64 * 7, (1..=64).flat_map(|next| [0, 0, next, 0, 0, 0, next]));
    for damaged in [
        &endless,
        &whole[..half],
        &whole[..tail],
        &whole[half..],
        &with_hole,
        b"",
        b"<html>Unauthorized</html>",
    ] {
        fs::write(&file, damaged)?;
        assert_mentions(&failure(&host.sandbox, "reload", 2)?, &["geo.mmdb", "old rules stay"]);
    }
    assert_eq!(arriving(), [0, 5]);

    fs::write(
        &file,
        database(|code, _| json!({"country_code": if code == "DE" { "FR" } else { "DE" }})),
    )?;
    host.output("reload")?;
    assert_eq!(arriving(), [5, 0]);
    host.output("ban country:fr --for 1h")?;
    assert_eq!(arriving(), [0, 0]);
    assert_mentions(&failure(&host.sandbox, "ban asn:64500", 2)?, &["no geo file knows asn:64500"]);
    assert_mentions(&host.reload(&config.replace("DE", "uk"))?.stderr, &["write country:GB"]);
    host.reload(&format!("[[rule]]\nport = {PORT}\nrate = 1"))?.success()?;
    assert_mentions(&failure(&host.sandbox, "top --once --per country", 2)?, &["set geo"]);
    Ok(())
}
