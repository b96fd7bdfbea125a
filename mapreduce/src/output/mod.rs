//! From a reducer's records to a part file.

mod direct_file;
mod format;
mod part;

pub(crate) use direct_file::DirectFile;
pub use format::{Binary, OutputFormat, Raw, Text, TextField};
pub use part::Output;
