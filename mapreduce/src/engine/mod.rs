//! The data path: sorting, spilling and merging records as bytes.
//!
//! A record is its sort bytes, called the key here, and a payload, called the value. Every step is stable,
//! and every decision to spill or combine follows from the data and the settings, so the same input gives
//! the same bytes.

mod bundle;
mod collector;
mod combine_table;
mod fold;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod index;
mod key_cache;
mod memory;
mod merge;
mod merge_passes;
mod padded_key;
mod presort;
mod run;
mod run_reader;
mod run_writer;
mod sort;
mod sort_buffer;
mod spill;

pub(crate) use bundle::Bundle;
pub(crate) use collector::Collector;
pub(crate) use combine_table::CombineTable;
pub(crate) use fold::{Combiner, NoFold};
pub(crate) use index::{Extent, MapFiles};
pub(crate) use memory::prefer_huge_pages;
pub(crate) use merge::Merge;
pub(crate) use merge_passes::merge_all;
pub(crate) use presort::Presort;
pub(crate) use run::{Run, Store};
pub(crate) use sort_buffer::SortBuffer;
pub(crate) use spill::MapTarget;
