//! Submits applications to ryarn and asks it for containers.
