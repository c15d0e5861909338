//! What only some rules use. Each feature begins with a test of the frozen settings, so the verifier
//! removes the code of those that a policy leaves off.

pub mod challenge;
pub mod conn_limit;
pub mod delay;
pub mod fleet;
pub mod fragments;
pub mod http;
pub mod networks;
pub mod prefer;
pub mod quic;
pub mod repeats;
pub mod reply;
