//! The daemon that schedules applications on nodes.
