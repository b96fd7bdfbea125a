//! The `ryarn` executable.

fn main() {}
