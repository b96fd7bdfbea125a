//! Write MapReduce jobs for ryarn.
//!
//! A job is a [`Mapper`] and a [`Reducer`], joined by [`Job::map`]. A program hands its jobs to [`main`],
//! and `ryarn mr exec PROGRAM` runs it. [`Job::test`] runs a job without a cluster:
//!
//! ```
//! use ryarn_mapreduce::{Emit, Job, Mapper, Record, Result, Text};
//!
//! struct Lengths;
//!
//! impl Mapper for Lengths {
//!     type Key<'a> = &'a str;
//!     type Value<'a> = usize;
//!
//!     fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
//!         out.emit(line.text()?, line.bytes().len())
//!     }
//! }
//!
//! let job = Job::map("lengths", |_| Ok(Lengths)).map_only(|line, length, out| out.write(Text((line, length))));
//! assert_eq!(job.test("to be\nor\n")?.text(), "to be\t5\nor\t2\n");
//! # Ok::<(), ryarn_mapreduce::Error>(())
//! ```

// So that the derive's paths work in this crate too.
extern crate self as ryarn_mapreduce;

mod attempt;
mod builtin;
#[doc(hidden)]
pub mod cli;
mod client;
mod codec;
mod counters;
mod datum;
mod engine;
mod failure;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod input;
mod job;
mod local;
mod mapper;
mod output;
mod program;
mod progress;
mod reducer;
mod settings;
#[doc(hidden)]
pub mod streaming;
mod task;
#[cfg(test)]
mod tests;
#[doc(hidden)]
pub mod wire;
mod worker;

pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
pub use client::{Driver, Intermediate, Request};
pub use counters::{Counter, Counters};
pub use datum::{Datum, Encoded, Malformed, decode_descending, encode_descending};
pub use failure::permanent;
pub use input::{BinaryRecords, FixedLength, InputFormat, Lines, Record, Splitting};
pub use job::{Job, JobBuilder};
pub use local::TestRun;
pub use mapper::{Emit, Mapper};
pub use output::{Binary, Output, OutputFormat, Raw, Text, TextField};
pub use program::main;
pub use reducer::{Reducer, Values};
pub use ryarn_mapreduce_derive::Datum;
pub use settings::Settings;
pub use task::Task;
