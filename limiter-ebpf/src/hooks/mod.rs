//! The programs that the agent attaches. Each turns its context into a packet, and a fate into an
//! action.

mod xdp;
