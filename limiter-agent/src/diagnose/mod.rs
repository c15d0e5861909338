//! Finding out what is wrong: [`doctor`] checks that the host can run the limiter, and [`audit`] checks
//! that a policy suits the host.

pub mod audit;
pub mod doctor;
