//! What the parser gives up on is counted, and gets past no list.

use anyhow::Result;
use limiter_testbed::Family::{V4, V6};
use limiter_testbed::frames;
use limiter_testbed::xdp::Mode;

use crate::common::PORT;
use crate::injector::Injector;
use crate::scene::Scene;

in_every_mode!(
    an_unread_source_is_dropped_while_anyone_is_banned,
    an_unread_source_is_dropped_if_anyone_is_denied,
    each_frame_that_the_parser_gives_up_on_is_counted_once,
);

/// Still more than 16 when the kernel has taken one off ahead of tc.
const TOO_MANY_TAGS: usize = 18;
const ETHERNET_HEADER: usize = 14;

fn behind_tags(injector: &Injector, tags: usize) -> Vec<u8> {
    frames::priority_tagged(&injector.datagram(injector.client(V4, 0), PORT, 32), tags)
}

/// How many of three frames the rule passes. Some kernels deliver none with more than eight tags.
fn passed_behind(injector: &mut Injector, tags: usize) -> Result<u64> {
    let before = injector.scene.agent.packets("default", "passed")?;
    injector.send(&vec![behind_tags(injector, tags); 3])?;
    Ok(injector.scene.agent.packets("default", "passed")? - before)
}

fn an_unread_source_is_dropped_while_anyone_is_banned(mode: Mode) -> Result<()> {
    let mut injector = Injector::new(Scene::new(mode, "--rate 100/hour")?)?;
    let steps = [
        ("allow 10.0.1.1", 3),
        ("ban 203.0.113.1", 0),
        ("ban 2001:db8::1", 0),
        ("unban 203.0.113.1", 0),
        ("reload", 0),
        ("unban 2001:db8::1", 3),
    ];
    for (command, expected) in steps {
        injector.command(command)?;
        assert_eq!(passed_behind(&mut injector, TOO_MANY_TAGS)?, expected, "after {command}");
    }
    assert_eq!((injector.exceptions("unparsed")?, injector.listed("allow")?), (18, 0));
    Ok(())
}

fn an_unread_source_is_dropped_if_anyone_is_denied(mode: Mode) -> Result<()> {
    let mut injector = Injector::new(Scene::new(mode, "--rate 100/hour --deny 203.0.113.1")?)?;
    assert_eq!(passed_behind(&mut injector, 16)?, 3);
    assert_eq!(passed_behind(&mut injector, TOO_MANY_TAGS)?, 0);
    assert_eq!(injector.exceptions("unparsed")?, 3);
    Ok(())
}

fn each_frame_that_the_parser_gives_up_on_is_counted_once(mode: Mode) -> Result<()> {
    const DESTINATION_OPTIONS: u8 = 60;
    let mut injector = Injector::new(Scene::new(mode, "--rate 100/hour")?)?;
    let [v4, v6] = [V4, V6].map(|family| injector.datagram(injector.client(family, 0), PORT, 100));
    let with = |frame: &[u8], changes: &[(usize, u8)]| {
        let mut frame = frame.to_vec();
        changes.iter().for_each(|&(offset, byte)| frame[ETHERNET_HEADER + offset] = byte);
        frame
    };
    let behind_options = |count: usize| {
        let next_headers = (0..count).flat_map(|number| {
            let next = if number + 1 < count { DESTINATION_OPTIONS } else { 17 };
            [(40 + 8 * number, next), (41 + 8 * number, 0)]
        });
        with(&v6, &next_headers.chain([(6, DESTINATION_OPTIONS)]).collect::<Vec<_>>())
    };
    let cases = [
        ("a plain datagram", v4.clone(), 0),
        ("sixteen tags", behind_tags(&injector, 16), 0),
        ("eight extension headers", behind_options(8), 0),
        ("too many tags", behind_tags(&injector, TOO_MANY_TAGS), 1),
        ("nine extension headers", behind_options(9), 1),
        ("a cut-off extension header", with(&behind_options(2), &[(5, 9)]), 1),
        ("a cut-off UDP header", with(&v6, &[(5, 3)]), 1),
        ("a header length of 16", with(&v4, &[(0, 0x44)]), 1),
        ("a cut-off IP header", v6[..ETHERNET_HEADER + 20].to_vec(), 1),
    ];
    let mut expected = 0;
    for (description, frame, unparsed) in cases {
        injector.send(&[frame])?;
        expected += unparsed;
        assert_eq!(injector.exceptions("unparsed")?, expected, "{description}");
    }
    Ok(())
}
