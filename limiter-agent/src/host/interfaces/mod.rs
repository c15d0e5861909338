//! The network interfaces of this process's namespace.

mod details;
mod filters;
mod interface;
mod ioctl;
mod receivers;
mod selection;
mod tap;

pub use self::{
    details::{Details, Devices},
    filters::{Direction, Filters},
    interface::{Framing, Interface, absence},
    ioctl::{Channels, channels, driver, has_lro},
    receivers::receivers,
    selection::{Selection, is_awaited, is_pattern, select},
    tap::Tap,
};
