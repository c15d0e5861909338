//! What the agent asks of the lists and the socket tables.

use aya_ebpf::macros::map;
use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use limiter_common::{
    open::{Command, Operation},
    time::Moment,
};

use super::{
    lists::{self, Admission, Claim, Visit},
    sockets,
};
use crate::{
    raw::{frame::Frame, per_cpu::PerCpu, tc::TcFrame},
    shared::{clock, policy::settings},
};

const SIZE: u32 = size_of::<Command>() as u32;

#[map]
static OPEN_SCRATCH: PerCpu<Scratch> = PerCpu::new();

#[derive(Zeroable)]
struct Scratch {
    command: Command,
    visit: Visit,
}

/// False if the frame holds no command.
#[inline(always)]
pub fn answer(frame: TcFrame) -> bool {
    let Some(mut scratch) = OPEN_SCRATCH.borrow() else { return false };
    let Scratch { command, visit } = scratch.get();
    if !frame.load(0, SIZE, bytes_of_mut(command)) {
        return false;
    }
    (visit.key, visit.now) = (command.key, clock::now());
    visit.search.begin(command.ends, command.backend);
    command.answer = match command.operation {
        Operation::PROBE => {
            let numbers = visit.search.socket(frame).and_then(|socket| socket.numbers(frame));
            command.numbers = numbers.unwrap_or_default();
            sockets::ask(frame, &mut visit.search) as u32
        }
        Operation::ADOPT => adopt(frame, command, visit).into(),
        operation => {
            (visit.kept, visit.live) = (command.ends, 0);
            visit.forgets = operation == Operation::FORGET;
            let has_more = lists::sweep(frame, visit);
            (command.ends, command.numbers) = (visit.kept, [has_more.into(), 0]);
            visit.live
        }
    };
    frame.store(0, SIZE, bytes_of(command))
}

/// Answers a command about a Multipath TCP connection: its `numbers` become the key that the server chose
/// (RFC 8684, section 3.1). False if the frame holds no command, or that is no such connection.
#[inline(always)]
pub fn read_multipath_key(frame: TcFrame) -> bool {
    let Some(mut scratch) = OPEN_SCRATCH.borrow().filter(|_| settings().mptcp_key_offset != 0)
    else {
        return false;
    };
    let Scratch { command, visit } = scratch.get();
    if !frame.load(0, SIZE, bytes_of_mut(command)) {
        return false;
    }
    visit.search.begin(command.ends, command.backend);
    let socket = visit.search.socket(frame);
    let key = socket.and_then(|socket| socket.multipath_word(settings().mptcp_key_offset));
    command.numbers = bytemuck::cast(key.unwrap_or(0));
    key.is_some() && frame.store(0, SIZE, bytes_of(command))
}

#[inline(always)]
fn adopt(frame: TcFrame, command: &Command, visit: &mut Visit) -> bool {
    (visit.ends, visit.backend) = (command.ends, command.backend);
    (visit.claim, visit.counts_until, visit.is_promised) = (Claim::Forced, Moment::UNSET, false);
    !sockets::ask(frame, &mut visit.search).is_connection()
        || !sockets::is_inbound(frame, &mut visit.search)
        || lists::admit(frame, visit) == Admission::Admitted
}
