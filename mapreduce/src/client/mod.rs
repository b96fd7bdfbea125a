//! What happens on the submitter's machine: checking, planning and submitting a job.

mod console;
mod driver;
mod hosts;
mod intermediate;
mod options;
mod plan;
mod request;
pub(crate) mod rerun;
mod sample;
mod session;
mod splits;
mod staging;
mod submit;

pub(crate) use console::Console;
pub use console::Event;
pub use driver::Driver;
pub use intermediate::Intermediate;
pub(crate) use options::JobOptions;
pub(crate) use plan::Planned;
pub use request::Request;
pub(crate) use sample::Sampler;
pub(crate) use splits::{FILES_LOOKED_INTO, InputFile};
pub(crate) use submit::Programs;
