//! The daemon that runs containers and serves their files.
