//! Hadoop's interfaces, translated at the edge. No decision that a core makes is made again here.
//!
//! - [`commands`] holds the `hadoop`, `hdfs`, `mapred` and `yarn` command lines, and `ryarn hadoop-home`.
//! - [`rest`] holds the ResourceManager's REST API.
//! - [`rpc`] holds the servers of Hadoop's own protocols, and [`container`] what their containers start with.
//!
//! ```
//! use ryarn_client::Error;
//! use ryarn_hadoop_compat::commands::{self, Answer};
//!
//! let root = tempfile::tempdir()?;
//! let default_fs = format!("file://{}", root.path().display());
//! let line = ["hadoop", "fs", "-fs", &default_fs, "-mkdir", "-p", "/data/in"].map(Into::into);
//! let answer = commands::run(&line, Err(Error::Refused("files need no cluster".into())));
//!
//! assert!(matches!(answer, Answer::Exit(status) if status == std::process::ExitCode::SUCCESS));
//! assert!(root.path().join("data/in").is_dir());
//! # Ok::<(), std::io::Error>(())
//! ```

pub mod commands;
pub mod container;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod queue_tree;
pub mod rest;
pub mod rpc;
mod vocabulary;

/// The release whose behaviour is followed.
const HADOOP_VERSION: &str = "3.5.0";
