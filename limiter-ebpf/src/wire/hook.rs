//! Where a program meets a frame.

#[derive(Clone, Copy)]
pub struct Hook<F> {
    pub frame: F,
    /// Frames start with their IP header, as on tun and WireGuard interfaces.
    pub is_l3: bool,
    pub place: Place,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Place {
    /// Native XDP.
    Driver,
    /// Generic XDP or TC. Here GRO may have joined frames, and delayed frames come by a second time.
    Stack,
    /// The HTTP program, which is at TC too.
    Requests,
}
