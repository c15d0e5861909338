//! What the agent provides: the frozen [`policy`], the [`maps`] that both sides use, the [`signals`] by
//! which it steers a running program, and in a simulation the [`clock`].

pub mod clock;
pub mod maps;
pub mod policy;
pub mod signals;
