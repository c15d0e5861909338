//! Making a refused DNS query into an empty reply that says "ask again over TCP".

use aya_ebpf::macros::map;
use bytemuck::{cast_mut, cast_ref, cast_slice};
use limiter_common::{
    counters::{Counters, Failure},
    dns,
};
use network_types::udp::UdpHdr;

use crate::{
    facts::Facts,
    raw::{bounds::opaque, frame::Frame, global::global_fn, per_cpu::PerCpu},
    store::budgets,
    wire::{checksum::Sum, draft::Draft, packet::UDP},
};

type Message = [u32; dns::WINDOW / 4];

#[map]
static DNS_MESSAGE: PerCpu<Message> = PerCpu::new();

global_fn!(
    /// False if the packet is no query, or is not to be answered, or could not be.
    pub fn truncate(
        frame: impl Frame,
        facts: &Facts,
        draft: &mut Draft,
        counters: &mut Counters,
    ) -> bool {
        let packet = &facts.packet;
        let is_whole = packet.kind.is_udp() && !packet.is_fragment() && packet.segments == 1;
        let header =
            frame.copy::<[u8; UdpHdr::LEN]>(packet.transport_offset.into()).filter(|_| is_whole);
        let (Some(header), Some(mut message)) = (header, DNS_MESSAGE.borrow()) else {
            return false;
        };
        let [source_port, port, length, _]: [u16; 4] = bytemuck::cast(header);
        let (message, query_length) = (message.get(), packet.payload_length());
        let bytes: &mut [u8; dns::WINDOW] = cast_mut(message);
        if source_port == 0
            || u32::from(u16::from_be(length)) != UdpHdr::LEN as u32 + query_length
            || !draft.address_to_sender(frame, packet)
            || !frame.load(
                packet.payload_offset.into(),
                query_length.min(dns::WINDOW as u32),
                bytes,
            )
        {
            return false;
        }
        let question_end = find_question_end(message);
        let reply_length = make_reply(message, query_length, question_end);
        if reply_length == 0 || !budgets::admits_reply(facts.clock.now()) {
            return false;
        }

        // Whatever follows the reply's bytes is the options of the query's OPT record.
        let reply_length = match find_dns_cookie(message, reply_length, query_length) {
            0 => reply_length,
            cookie => echo_dns_cookie(message, reply_length, cookie),
        };

        let length = UdpHdr::LEN as u32 + reply_length;
        let mut header: [u32; 2] = bytemuck::cast([port, source_port, (length as u16).to_be(), 0]);
        let sum = Sum::of(&header)
            + Sum::of_pseudo_header(packet, UDP, length)
            + Sum(sum_message(message, reply_length));
        // To UDP, zero means that there is no checksum.
        header[1] |= if sum.in_second_half() == 0 { 0xffff << 16 } else { sum.in_second_half() };
        draft.transport[..2].copy_from_slice(&header);
        draft.enclose(packet, UDP, length);
        let data = draft.replace(frame, packet, UdpHdr::LEN as u32, reply_length);
        let is_replaced =
            data.is_some_and(|offset| frame.store(offset, reply_length, cast_slice(message)));
        counters.fail(Failure::Reply, !is_replaced);
        is_replaced
    }
);

global_fn!(
    fn find_question_end(message: &Message) -> u32 {
        dns::question_end(cast_ref(message)) as u32
    }
);

global_fn!(
    /// Its length, or zero.
    fn make_reply(message: &mut Message, length: u32, question_end: u32) -> u32 {
        let question_end = opaque(question_end.into()) as usize;
        dns::truncate(cast_mut(message), length as usize, question_end).unwrap_or(0) as u32
    }
);

global_fn!(
    /// Zero if there is none.
    fn find_dns_cookie(message: &Message, start: u32, end: u32) -> u32 {
        dns::find_cookie(cast_ref(message), start as usize, end as usize).unwrap_or(0) as u32
    }
);

global_fn!(
    fn echo_dns_cookie(message: &mut Message, length: u32, cookie: u32) -> u32 {
        dns::echo_cookie(cast_mut(message), length as usize, cookie as usize) as u32
    }
);

global_fn!(
    fn sum_message(message: &Message, length: u32) -> u64 {
        let mut sum = 0;
        for (&word, at) in message.iter().zip((0..).step_by(4)) {
            let left = length.wrapping_sub(at);
            if left < 4 {
                return sum + u64::from(word & ((1u32 << (8 * left)) - 1).to_le());
            }
            sum += u64::from(word);
        }
        sum
    }
);
