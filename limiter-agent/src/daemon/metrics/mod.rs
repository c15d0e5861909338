//! `/metrics` and `/healthz`.

mod render;
mod server;

pub use self::server::{bind, serve};
