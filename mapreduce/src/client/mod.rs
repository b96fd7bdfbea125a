//! What happens on the submitter's machine: checking, planning and submitting a job.

mod driver;
mod options;
mod plan;
mod request;
mod sample;
mod splits;
mod staging;
mod submit;

pub use driver::{Driver, Intermediate};
pub(crate) use options::JobOptions;
pub(crate) use plan::Planned;
pub use request::Request;
pub(crate) use sample::Sampler;
pub(crate) use submit::Programs;
