//! From a record of any link type to the Ethernet frame that the limiter would have seen.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use limiter_policy::text::{counted, listed};

use super::{
    capture::Record,
    copies::Copies,
    headers,
    link::{LinkType, Unwrapped},
};

/// Fits the page that a test run starts with. The program reads lengths from the IP header.
const LONGEST_FRAME: usize = 3000;
const READABLE: &str = "capture Ethernet, raw IP, PPP, NFLOG or loopback, or use `tcpdump -i any`";

pub struct Frame<'a> {
    pub bytes: &'a [u8],
    /// Of the IP packet, if `bytes` are only its start and its header gives none, as with BIG TCP.
    pub length: Option<u32>,
}

#[derive(Default)]
pub struct Framer {
    needs_openings: bool,
    frame: Vec<u8>,
    copies: Copies,
    readable: u64,
    framed: u64,
    cut_short: u64,
    /// By link type.
    unreadable: BTreeMap<u16, u64>,
}

impl Framer {
    pub fn new(needs_openings: bool) -> Self {
        Self { needs_openings, ..Self::default() }
    }

    /// `None` if the limiter would not have seen it, or the capture has too little of it.
    pub fn frame(&mut self, record: &Record, time: Duration) -> Option<Frame<'_>> {
        let Some(link_type) = LinkType::of(record.link_type) else {
            *self.unreadable.entry(record.link_type).or_default() += 1;
            return None;
        };
        self.readable += 1;
        let missing = record.original_length - record.data.len();
        let Some(Unwrapped { ether_type, payload, is_outbound, is_to_group, interface }) =
            link_type.unwrap(record)
        else {
            self.cut_short += u64::from(missing > 0);
            return None;
        };
        if is_outbound || record.is_outbound {
            return None;
        }

        let frame = &mut self.frame;
        frame.clear();
        // All that matters of the hardware addresses is whether it went to a group of stations.
        frame.extend_from_slice(&[2 | u8::from(is_to_group), 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1]);
        frame.extend_from_slice(&ether_type);
        frame.extend_from_slice(payload);

        let headers_end = headers::end(frame, self.needs_openings);
        if headers_end.is_none() && missing > 0 {
            self.cut_short += 1;
            return None;
        }
        match (headers::ip_packet(frame), interface.or(record.interface)) {
            (Some(packet), Some(at)) if self.copies.is_copy(packet, at, time) => return None,
            (Some(packet), None) if link_type == LinkType::Cooked => {
                self.copies.suspect(packet, time)
            }
            _ => {}
        }
        self.framed += 1;
        let length = headers::unstated_length(frame, frame.len() + missing);
        // Room for TCP's flags, even where they are optional.
        frame.truncate(LONGEST_FRAME.max(headers_end.unwrap_or(0) + 16));
        Some(Frame { bytes: frame, length })
    }

    /// It fails if no packet had a link type that can be read.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let types = listed(self.unreadable.keys(), "or");
        if self.readable == 0 && !self.unreadable.is_empty() {
            bail!("link type {types} is not supported; {READABLE}");
        }
        let Copies { skipped, suspected, .. } = self.copies;
        let ignored = [
            (self.unreadable.values().sum(), format!("of link type {types}; {READABLE}")),
            (
                self.cut_short,
                "whose headers the snap length cut short; capture with -s 128 or more".into(),
            ),
            (skipped, "that another interface had shown already, as on a bridge or a bond".into()),
        ];
        let ignored = ignored.into_iter().filter(|&(count, _)| count > 0);
        let ignored =
            ignored.map(|(count, why)| format!("ignored {} {why}", counted(count, "packet")));
        let doubled = (suspected * 10 > self.framed).then(|| {
            format!(
                "{} came twice in a row, and counted twice. On a bridge or a bond, `-i any` shows \
                 each packet on every interface that it crosses; add `-y LINUX_SLL2`, or name one interface",
                counted(suspected, "packet")
            )
        });
        Ok(ignored.chain(doubled).collect())
    }
}
