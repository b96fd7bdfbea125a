//! Hadoop's own RPC, for unmodified Java clients and masters. Each call becomes calls on a daemon's handle.

pub(crate) mod clients;
mod connection;
mod fault;
pub(crate) mod launch;
mod masters;
mod node;
pub(crate) mod records;
mod resourcemanager;
mod survey;
pub(crate) mod tokens;

pub use node::serve_node;
pub use resourcemanager::serve_resourcemanager;

/// The label of the nodes that answer Hadoop's protocols. Hadoop's applications run on no others.
pub const NODE_LABEL: &str = "hadoop";
