//! The environment that a NodeManager gives every container, beside `PATH`, `HOME`, `USER`, `LOGNAME`,
//! `LANG`, `TMPDIR` and the launch's own variables. Nothing else is inherited.

/// The container's id.
pub const CONTAINER_ID: &str = "RYARN_CONTAINER_ID";
/// The name of its node.
pub const NODE: &str = "RYARN_NODE";
/// The host name or address by which other nodes reach this one.
pub const HOST: &str = "RYARN_HOST";
/// The port at which its node answers Hadoop's protocols. Only a launch that has the variable is told.
pub const HADOOP_PORT: &str = "RYARN_HADOOP_PORT";
/// Its memory limit, in MiB.
pub const MEMORY_MIB: &str = "RYARN_MEMORY_MIB";
/// The application's folder on the disk of the container's working folder. It lasts as long as the
/// application, and the node serves the files in it to holders of the application's token.
pub const SHARED_DIR: &str = "RYARN_SHARED_DIR";
/// The same on each of the node's other sound scratch disks, joined by colons. Unset if there are none.
pub const MORE_SHARED_DIRS: &str = "RYARN_MORE_SHARED_DIRS";
/// The folder that holds the launch's secrets.
pub const SECRETS_DIR: &str = "RYARN_SECRETS_DIR";

/// The secret that the ResourceManager adds to a master's launch, in the form of a `client.toml`.
pub const MASTER_SECRET: &str = "cluster.toml";
