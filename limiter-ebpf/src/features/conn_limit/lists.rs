//! Each key's list of connections. Nothing here evicts one that counts.
//!
//! Ordering: programs read and write links and a holder's count only under the list's [`Lock`]. Without it,
//! they use a connection's deadline, flags and backend, and a holder's `full_until`. A stale one of those
//! makes a slot count a little longer or shorter, or sends a segment to a lookup of its socket, and cannot
//! break a list.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::Array};
use bytemuck::{NoUninit, Zeroable, cast};
use limiter_common::{
    open::{
        Backend, Connection, ConnectionKey, Found, Holder, IS_PROMISED, IS_UNTRACED, MOST_OPEN,
        Sight,
    },
    state::{Key, RuleId},
    tcp::ends::Ends,
    time::{Moment, Span},
};

use super::{
    lock::Lock,
    sockets::{self, Search},
};
use crate::{
    raw::{atomic::Word, frame::Frame, global::global_fn, maps::lookup, repeat::repeat},
    shared::maps::{CONNECTIONS, HOLDERS, OPEN_HEADER},
};

/// The zeros that a new entry starts with. They would take too much of the stack.
#[map]
static BLANK_CONNECTION: Array<Connection<Word>> = Array::with_max_entries(1, 0);
#[map]
static BLANK_HOLDER: Array<Holder<Word>> = Array::with_max_entries(1, 0);

/// A packet's walk ends at the cap's number of connections that count. Only adoption makes a list longer,
/// and then it may first have to remove as many as a source has ports.
const LONGEST_WALK: u32 = 1 << 16;
/// Packets wait for the lock meanwhile.
const LONGEST_SWEEP: u32 = MOST_OPEN;

/// A refusal stands for this long for each connection that it has looked up. One key's flood of SYNs thus
/// costs at most a five-hundredth of a CPU in lookups, and a freed slot is found within a tenth of a second.
const REST: Span = Span(Span::SECOND.0 / 10_000);

#[derive(Clone, Copy, Eq, PartialEq, Zeroable)]
#[repr(u32)]
pub enum Claim {
    /// Only to learn whether there is a slot.
    None = 0,
    /// For a SYN. It may be forged, so the last quarter of the table is not for it.
    Unproven,
    Proven,
    /// For a connection that is open, and so gets a slot whatever the cap.
    Forced,
}

#[derive(Clone, Copy, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u32)]
pub enum Admission {
    /// It is within the cap as far as is known, but the table has no room for it.
    Uncounted = 0,
    /// The same, because a lock was held or memory was short.
    Busy,
    Admitted,
    Full,
    /// And each connection has just been seen to have a socket.
    SurelyFull,
}

/// One connection under one cap, and what a walk along its key's list has found.
#[derive(Zeroable)]
#[repr(C)]
pub struct Visit {
    /// It has the cap's id for its rule.
    pub key: Key,
    pub ends: Ends,
    pub now: Moment,
    pub cap: u32,
    pub claim: Claim,
    /// What its entry is to have.
    pub backend: Backend,
    pub counts_until: Moment,
    pub is_promised: bool,
    pub search: Search,
    /// The last connection that the walk has kept, and the one that it comes to next.
    pub kept: Ends,
    next: Ends,
    /// What [`copy_entry`] has copied from the entry of `next`.
    entry: Entry,
    /// Of the others on the list. A walk goes on while there are this many, or it finds them over.
    length: u32,
    enough: u32,
    pub live: u32,
    without_socket: u32,
    pub forgets: bool,
}

#[derive(Zeroable)]
#[repr(C)]
struct Entry {
    counts_until: Moment,
    flags: u64,
    older: Ends,
}

#[inline(always)]
pub fn find(cap: RuleId, ends: &Ends) -> Option<&'static Connection<Word>> {
    lookup(&CONNECTIONS, ConnectionKey { ends: *ends, cap, padding: 0 })
}

#[inline(always)]
pub fn has_socket(connection: &Connection<Word>) -> bool {
    cast::<_, Backend>(Word::get_all(&connection.backend)).is_known()
}

/// From now on, count this connection only while the server has a socket for it.
#[inline(always)]
pub fn lapse(connection: &Connection<Word>) {
    if connection.flags.get() & IS_PROMISED == 0 {
        connection.counts_until.set(Moment::UNSET.0);
    }
}

/// Whether a recent refusal stands. It takes no lock.
#[inline(always)]
pub fn is_full(visit: &Visit) -> bool {
    lookup(&HOLDERS, visit.key).is_some_and(|holder| visit.now.0 < holder.full_until.get())
        && find(visit.key.rule, &visit.ends).is_none()
}

global_fn!(
    /// Gives the connection a slot, unless it has one or its key has none left.
    pub fn admit(frame: impl Frame, visit: &mut Visit) -> Admission {
        let Some(_lock) = Lock::take(&visit.key) else { return Admission::Busy };
        (visit.next, visit.forgets) = (visit.ends, false);
        let is_listed = copy_entry(visit);
        let has_slot = visit.claim == Claim::Forced || (is_listed && counts(frame, visit));
        if !has_slot && let Some(holder) = lookup(&HOLDERS, visit.key) {
            if visit.now.0 < holder.full_until.get() {
                return Admission::Full;
            }
            (visit.kept, visit.next) = (Ends::NONE, cast(Word::get_all(&holder.newest)));
            visit.length = (holder.count.get() as u32).wrapping_sub(is_listed.into());
            visit.enough = visit.cap;
            walk(frame, LONGEST_WALK, visit);
            if visit.length >= visit.cap {
                holder.full_until.set(visit.now.0 + u64::from(visit.live) * REST.0);
                let is_sure = visit.live >= visit.cap && visit.without_socket == 0;
                return if is_sure { Admission::SurelyFull } else { Admission::Full };
            }
        }
        if visit.claim == Claim::None || record(visit, frame.interface()) {
            Admission::Admitted
        } else if has_room(visit.claim) {
            Admission::Busy
        } else {
            Admission::Uncounted
        }
    }
);

global_fn!(
    /// Walks on from `kept`, and leaves it as [`Ends::NONE`] once the list has ended.
    pub fn sweep(frame: impl Frame, visit: &mut Visit) -> bool {
        let Some(_lock) = Lock::take(&visit.key) else { return false };
        let Some(holder) = lookup(&HOLDERS, visit.key) else { return false };
        let link = find(visit.key.rule, &visit.kept).map_or(&holder.newest, |kept| &kept.next);
        visit.next = cast(Word::get_all(link));
        (visit.ends, visit.cap, visit.length, visit.enough) = (Ends::NONE, u32::MAX, u32::MAX, 0);
        walk(frame, LONGEST_SWEEP, visit);
        if holder.count.get() == 0 {
            HOLDERS.remove(visit.key).ok();
        }
        visit.next != Ends::NONE
    }
);

#[inline(always)]
fn walk(frame: impl Frame, most: u32, visit: &mut Visit) {
    (visit.live, visit.without_socket) = (0, 0);
    repeat(
        most,
        #[inline(always)]
        || step(frame, visit),
    );
}

/// False if the walk is over. It is inlined into the loop's own frame.
#[inline(always)]
fn step(frame: impl Frame, visit: &mut Visit) -> bool {
    if visit.next == Ends::NONE {
        return false;
    } else if visit.forgets || !(copy_entry(visit) && counts(frame, visit)) {
        return unlink(visit);
    }
    visit.live += 1;
    visit.kept = visit.next;
    visit.next = visit.entry.older;
    visit.length >= visit.enough && visit.live < visit.cap
}

global_fn!(
    /// Copies the entry of the connection `next` into the visit. False if it has none.
    fn copy_entry(visit: &mut Visit) -> bool {
        let Some(connection) = find(visit.key.rule, &visit.next) else { return false };
        visit.search.begin(visit.next, cast(Word::get_all(&connection.backend)));
        visit.entry.counts_until = Moment(connection.counts_until.get());
        visit.entry.flags = connection.flags.get();
        visit.entry.older = cast(Word::get_all(&connection.next));
        true
    }
);

/// Whether the connection that [`copy_entry`] has just copied counts. As a global function, this would make
/// the chain of calls too long.
#[inline(always)]
fn counts(frame: impl Frame, visit: &mut Visit) -> bool {
    let search = &mut visit.search;
    if search.backend.is_known() {
        // A lookup misses a connection in the instant in which its socket replaces its request.
        return sockets::ask(frame, search).is_connection()
            || sockets::ask(frame, search).is_connection();
    }
    let found = sockets::locate(frame, search);
    if found.is_connection() {
        save_backend(visit);
        return true;
    } else if found == Found::Listener && visit.entry.flags == IS_UNTRACED {
        // Its server has come into sight, and it is over.
        return false;
    }
    let is_expected = search.sight != Sight::BLIND && visit.now < visit.entry.counts_until;
    visit.without_socket += u32::from(is_expected);
    is_expected
}

global_fn!(
    /// Records where the search has found the socket of the connection `next`.
    fn save_backend(visit: &Visit) {
        if let Some(connection) = find(visit.key.rule, &visit.next) {
            Word::set_all(&connection.backend, cast(visit.search.backend));
        }
    }
);

global_fn!(
    /// Removes the connection `next`.
    fn unlink(visit: &mut Visit) -> bool {
        let cap = visit.key.rule;
        let (Some(holder), Some(header)) = (lookup(&HOLDERS, visit.key), OPEN_HEADER.get(0)) else {
            return false;
        };
        let link = find(cap, &visit.kept).map_or(&holder.newest, |kept| &kept.next);
        let Some(connection) = find(cap, &visit.next) else { return false };
        Word::set_all(link, Word::get_all(&connection.next));
        CONNECTIONS.remove(ConnectionKey { ends: visit.next, cap, padding: 0 }).ok();
        header.used.fetch_add(u64::MAX);
        holder.count.set(holder.count.get().wrapping_sub(1));
        visit.length = visit.length.wrapping_sub((visit.next != visit.ends).into());
        visit.next = cast(Word::get_all(link));
        true
    }
);

global_fn!(
    /// Writes the connection's entry, which it adds to the list if need be. False if there is no room.
    fn record(visit: &Visit, interface: u32) -> bool {
        let key = ConnectionKey { ends: visit.ends, cap: visit.key.rule, padding: 0 };
        let Some(connection) = lookup(&CONNECTIONS, &key).or_else(|| push(&key, interface, visit))
        else {
            return false;
        };
        connection.counts_until.set(visit.counts_until.0);
        let promise =
            if visit.is_promised { IS_PROMISED } else { connection.flags.get() & IS_PROMISED };
        connection.flags.set(promise);
        Word::set_all(&connection.backend, cast(visit.backend));
        true
    }
);

#[inline(always)]
fn has_room(claim: Claim) -> bool {
    OPEN_HEADER.get(0).is_some_and(|header| {
        let capacity = header.capacity.get();
        header.used.get() < if claim == Claim::Unproven { capacity / 4 * 3 } else { capacity }
    })
}

#[inline(always)]
fn push(key: &ConnectionKey, interface: u32, visit: &Visit) -> Option<&'static Connection<Word>> {
    let (header, owner) = (OPEN_HEADER.get(0).filter(|_| has_room(visit.claim))?, visit.key);
    let holder = lookup(&HOLDERS, &owner).or_else(|| {
        HOLDERS.insert(&owner, BLANK_HOLDER.get(0)?, BPF_NOEXIST.into()).ok();
        lookup(&HOLDERS, &owner)
    })?;
    CONNECTIONS.insert(key, BLANK_CONNECTION.get(0)?, BPF_NOEXIST.into()).ok()?;
    let connection = lookup(&CONNECTIONS, key)?;
    Word::set_all(&connection.next, Word::get_all(&holder.newest));
    Word::set_all(&holder.newest, cast(visit.ends));
    holder.count.set(holder.count.get() + 1);
    holder.interface.set(interface.into());
    header.used.fetch_add(1);
    Some(connection)
}
