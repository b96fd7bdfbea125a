//! From a reducer's records to a part file.

mod format;
mod part;

pub use format::{Binary, OutputFormat, Raw, Text, TextField};
pub use part::Output;
pub(crate) use part::PartStyle;
