//! Hadoop's interfaces, translated at the edge. No decision that a core makes is made again here.
//!
//! - [`commands`] holds the `hadoop`, `hdfs`, `mapred` and `yarn` command lines, and `ryarn hadoop-home`.
//! - [`rest`] holds the ResourceManager's REST API.
//! - [`rpc`] holds the servers of Hadoop's own protocols, and [`container`] what their containers start with.

pub mod commands;
pub mod container;
pub mod rest;
pub mod rpc;

/// The release whose behaviour is followed.
const HADOOP_VERSION: &str = "3.5.0";
