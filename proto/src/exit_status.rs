//! Hadoop's exit statuses for containers that did not end by themselves.

/// Released, never started, not localized, or lost with its node.
pub const ABORTED: i32 = -100;
/// Failed while its node's disk was full or failing.
pub const DISKS_FAILED: i32 = -101;
/// Stopped because another queue was owed its room.
pub const PREEMPTED: i32 = -102;
/// Used more resident memory than it was granted.
pub const OVER_MEMORY: i32 = -104;
/// Stopped by its master, at the node.
pub const KILLED_BY_MASTER: i32 = -105;
/// Stopped by the ResourceManager, stopped because its NodeManager was shut down, or lapsed because its node
/// registered again without it. The launch is never to blame.
pub const KILLED_BY_RESOURCEMANAGER: i32 = -106;
/// Stopped because its application ended.
pub const APPLICATION_ENDED: i32 = -107;
