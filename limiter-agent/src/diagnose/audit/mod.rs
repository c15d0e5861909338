//! Holding a policy against the host that it is for: whether it would cause a [`lockout`], and whether it is
//! in the right [`place`] to meet its traffic. All of it is inference, so it warns and changes nothing.

mod auditor;
mod bypass;
mod host;
pub mod lockout;
mod nat;
pub mod place;
mod ports;
mod redirects;
mod session;

use limiter_policy::Policy;

pub use self::{auditor::Auditor, host::Host, ports::host_ports, session::Session};

/// Everything that there is to warn of, other than [`place::misses`].
pub fn warnings(host: &Host, policy: &Policy, session: Option<Session>) -> Vec<String> {
    let mut warnings = lockout::warnings(host, policy, session);
    warnings.extend(place::cautions(host, policy));
    warnings
}
