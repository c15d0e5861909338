//! Packets from a pcap or pcapng stream.
//!
//! Records are taken raw, because pcap-file's checks on lengths and options would refuse a whole
//! capture over a field that a replay does not need.

use std::{
    io::{self, Chain, Cursor, Read},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use limiter_policy::compression::{self, Compression};
use pcap_file::{
    Endianness,
    pcap::{PcapReadError, PcapReader, PcapTsResolution},
    pcapng::{
        PcapNgReadError, PcapNgReader, PcapNgState, RawBlock,
        blocks::{ENHANCED_PACKET_BLOCK, PACKET_BLOCK, SIMPLE_PACKET_BLOCK},
    },
};

#[derive(Default)]
pub struct Record {
    pub link_type: u16,
    /// The byte order of the machine that captured it, which some link headers have.
    pub is_big_endian: bool,
    /// In a pcapng section that has several.
    pub interface: Option<u32>,
    /// If pcapng's flags say so. Some link headers say it too.
    pub is_outbound: bool,
    /// pcapng's simple packets have none.
    pub timestamp: Option<Duration>,
    /// Before the snap length cut it.
    pub original_length: usize,
    pub data: Vec<u8>,
}

const FLAGS: u32 = 2;
const DIRECTION: u32 = 3;
const OUTBOUND: u32 = 2;

enum Format<R: Read> {
    Pcap(PcapReader<R>),
    PcapNg(PcapNgReader<R>),
}

enum Step {
    Packet,
    OtherBlock,
    End,
    Damage,
}

pub struct Capture<R: Read> {
    format: Format<Chain<Cursor<Vec<u8>>, R>>,
    record: Record,
    cut_off: bool,
}

impl<R: Read> Capture<R> {
    pub fn open(mut input: R) -> Result<Self> {
        const BAD_HEADER: &str = "its header is cut off or damaged";
        let mut magic = Vec::new();
        input.by_ref().take(4).read_to_end(&mut magic)?;
        if let Some(Compression { name, command }) = compression::of(&magic) {
            bail!(
                "it is compressed with {name}; use `{command} FILE | limiter-agent replay - ...`"
            );
        }
        let input = Cursor::new(magic.clone()).chain(input);
        let format = match magic[..] {
            [0xa1, 0xb2, 0xc3, 0xd4]
            | [0xd4, 0xc3, 0xb2, 0xa1]
            | [0xa1, 0xb2, 0x3c, 0x4d]
            | [0x4d, 0x3c, 0xb2, 0xa1] => Format::Pcap(PcapReader::new(input).context(BAD_HEADER)?),
            [0x0a, 0x0d, 0x0d, 0x0a] => {
                Format::PcapNg(PcapNgReader::new(input).context(BAD_HEADER)?)
            }
            [] => bail!("it is empty; make a capture with `tcpdump -w FILE`"),
            _ => bail!("it is not a pcap or pcapng capture; make one with `tcpdump -w FILE`"),
        };
        Ok(Self { format, record: Record::default(), cut_off: false })
    }

    pub fn next_record(&mut self) -> io::Result<Option<&Record>> {
        loop {
            let step = match &mut self.format {
                Format::Pcap(reader) => read_pcap(reader, &mut self.record)?,
                Format::PcapNg(reader) => read_pcapng(reader, &mut self.record)?,
            };
            match step {
                Step::Packet => return Ok(Some(&self.record)),
                Step::OtherBlock => continue,
                Step::Damage => self.cut_off = true,
                Step::End => {}
            }
            return Ok(None);
        }
    }

    /// Whether reading stopped before a proper end.
    pub fn is_cut_off(&self) -> bool {
        self.cut_off
    }
}

impl Record {
    fn fill(&mut self, data: &[u8], original_length: u32) {
        self.original_length = data.len().max(original_length as usize);
        data.clone_into(&mut self.data);
    }
}

fn read_pcap(reader: &mut PcapReader<impl Read>, record: &mut Record) -> io::Result<Step> {
    let header = reader.header();
    let packet = match reader.next_raw_packet() {
        None => return Ok(Step::End),
        Some(Ok(packet)) => packet,
        Some(Err(PcapReadError::Io(error))) if is_system(&error) => return Err(error),
        Some(Err(_)) => return Ok(Step::Damage),
    };
    let fraction = match header.ts_resolution {
        PcapTsResolution::MicroSecond => Duration::from_micros(packet.ts_frac.into()),
        PcapTsResolution::NanoSecond => Duration::from_nanos(packet.ts_frac.into()),
    };
    // The upper bits describe the frame check sequence.
    record.link_type = u32::from(header.datalink) as u16;
    record.is_big_endian = header.endianness == Endianness::Big;
    record.timestamp = Some(Duration::from_secs(packet.ts_sec.into()) + fraction);
    record.fill(&packet.data, packet.orig_len);
    Ok(Step::Packet)
}

fn read_pcapng(reader: &mut PcapNgReader<impl Read>, record: &mut Record) -> io::Result<Step> {
    Ok(match reader.next_raw_block() {
        None => Step::End,
        Some(Ok((block, state))) => read_block(&block, state, record).unwrap_or(Step::Damage),
        Some(Err(PcapNgReadError::Io(error))) if is_system(&error) => return Err(error),
        Some(Err(_)) => Step::Damage,
    })
}

/// `None` if the block is damaged.
fn read_block(block: &RawBlock, state: &PcapNgState, record: &mut Record) -> Option<Step> {
    let big_endian = state.endianness() == Endianness::Big;
    let word = |index: usize| {
        let bytes = *block.body.get(4 * index..)?.first_chunk()?;
        Some(if big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    };
    let id = match block.type_ {
        ENHANCED_PACKET_BLOCK => word(0)?,
        // The older block shares this word with a count of drops.
        PACKET_BLOCK if big_endian => word(0)? >> 16,
        PACKET_BLOCK => word(0)? & 0xffff,
        SIMPLE_PACKET_BLOCK => 0,
        _ => return Some(Step::OtherBlock),
    };
    let interface = state.interfaces().get(id as usize)?;
    record.link_type = u32::from(interface.linktype) as u16;
    (record.is_big_endian, record.is_outbound) = (big_endian, false);
    record.interface = (state.interfaces().len() > 1).then_some(id);
    if block.type_ == SIMPLE_PACKET_BLOCK {
        let original = word(0)?;
        let captured = match interface.snaplen {
            0 => original,
            snap_length => original.min(snap_length),
        };
        record.timestamp = None;
        record.fill(block.body.get(4..)?.get(..captured as usize)?, original);
    } else {
        record.timestamp = state.decode_timestamp(id, word(1)?, word(2)?).ok();
        record.fill(block.body.get(20..)?.get(..word(3)? as usize)?, word(4)?);
        let flags = option(word, big_endian, 5 + word(3)?.div_ceil(4) as usize, FLAGS);
        record.is_outbound = flags.is_some_and(|flags| flags & DIRECTION == OUTBOUND);
    }
    Some(Step::Packet)
}

/// The first word of the option `wanted`, among those that start at a block's word `index`.
fn option(
    word: impl Fn(usize) -> Option<u32>,
    big_endian: bool,
    mut index: usize,
    wanted: u32,
) -> Option<u32> {
    loop {
        let header = word(index)?.rotate_left(if big_endian { 16 } else { 0 });
        match header & 0xffff {
            0 => return None,
            code if code == wanted => return word(index + 1),
            _ => index += 1 + (header >> 16).div_ceil(4) as usize,
        }
    }
}

/// pcap-file also reports an early end, or an absurd length, as an I/O error.
fn is_system(error: &io::Error) -> bool {
    error.raw_os_error().is_some()
}
