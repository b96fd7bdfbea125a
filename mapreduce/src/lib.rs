//! Write MapReduce jobs for ryarn.

#[doc(hidden)]
pub mod wire;
