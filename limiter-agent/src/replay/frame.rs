//! From a record of any link type to the Ethernet frame that the limiter would have seen.

use anyhow::{Result, bail};

use super::{
    capture::Record,
    headers::{self, ETHERNET_LENGTH, IPV4, IPV6},
};

const ETHERNET: u16 = 1;
/// Raw IP has had three numbers, and has one more for each family.
const RAW_IP: [u16; 5] = [12, 14, 101, 228, 229];
const COOKED: u16 = 113;
const COOKED_V2: u16 = 276;
const OUTGOING: u8 = libc::PACKET_OUTGOING;
const TO_GROUP: [u8; 2] = [libc::PACKET_BROADCAST, libc::PACKET_MULTICAST];

/// Fits the page that a test run starts with. The program reads lengths from the IP header.
const LONGEST_FRAME: usize = 3000;

pub enum Framing<'a> {
    Frame(&'a [u8]),
    /// Outgoing, or no frame at all.
    Unseen,
    /// The snap length took headers that the verdict depends on.
    CutShort,
}

pub struct Framer {
    needs_tcp_flags: bool,
    frame: Vec<u8>,
}

impl Framer {
    pub fn new(needs_tcp_flags: bool) -> Self {
        Self { needs_tcp_flags, frame: Vec::new() }
    }

    pub fn frame(&mut self, record: &Record) -> Result<Framing<'_>> {
        let data = &record.data[..];
        let missing = record.original_length - data.len();
        let (ether_type, payload) = match record.link_type {
            ETHERNET => (data.get(12..14), data.get(ETHERNET_LENGTH..)),
            COOKED if data.get(1) == Some(&OUTGOING) => return Ok(Framing::Unseen),
            COOKED => (data.get(14..16), data.get(16..)),
            COOKED_V2 if data.get(10) == Some(&OUTGOING) => return Ok(Framing::Unseen),
            COOKED_V2 => (data.get(..2), data.get(20..)),
            raw if RAW_IP.contains(&raw) => {
                let by_version = |first: &u8| if first >> 4 == 6 { &IPV6[..] } else { &IPV4[..] };
                (data.first().map(by_version), Some(data))
            }
            other => bail!(
                "link type {other} is not supported; capture Ethernet or raw IP, or use \
                 `tcpdump -i any`"
            ),
        };
        let (Some(ether_type), Some(payload)) = (ether_type, payload) else {
            return Ok(if missing > 0 { Framing::CutShort } else { Framing::Unseen });
        };

        let frame = &mut self.frame;
        frame.clear();
        // All that matters of the hardware addresses is whether it went to a group of stations.
        let to_group = match record.link_type {
            ETHERNET => data[0] & 1 != 0,
            COOKED => TO_GROUP.contains(&data[1]),
            COOKED_V2 => TO_GROUP.contains(&data[10]),
            _ => false,
        };
        frame.extend_from_slice(&[2 | u8::from(to_group), 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1]);
        frame.extend_from_slice(ether_type);
        frame.extend_from_slice(payload);

        let headers_end = headers::end(frame, self.needs_tcp_flags);
        if headers_end.is_none() && missing > 0 {
            return Ok(Framing::CutShort);
        }
        let wire_length = frame.len() + missing;
        // Room for TCP's flags, even where they are optional.
        frame.truncate(LONGEST_FRAME.max(headers_end.unwrap_or(0) + 16));
        if frame.len() < wire_length {
            headers::fill_in_length(frame, wire_length);
        }
        Ok(Framing::Frame(frame))
    }
}
