//! The core, among simulated nodes, masters and a disk: short stories, and runs with seeded faults.

mod admin;
mod claims;
mod faults;
mod health;
mod keys;
mod lifecycle;
mod limits;
mod masters;
mod peers;
mod queues;
mod restarts;
mod scheduling;
pub mod world;
