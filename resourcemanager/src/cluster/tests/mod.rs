//! The core, among simulated nodes, masters and a disk: short stories, and runs with seeded faults.

mod faults;
mod health;
mod lifecycle;
mod peers;
mod restarts;
mod scheduling;
mod world;
