//! Hadoop's interfaces, translated at the edge. No decision that a core makes is made again here.
//!
//! - [`commands`] holds the `hadoop`, `hdfs`, `mapred` and `yarn` command lines, and `ryarn hadoop-home`.
//! - [`rest`] holds the ResourceManager's REST API.

pub mod commands;
pub mod rest;

/// The release whose behaviour is followed.
const HADOOP_VERSION: &str = "3.5.0";
