//! Tests of the built executables, with real processes. One binary, because each costs a link.

mod access;
mod admin;
mod cluster;
mod doors;
mod embedded;
mod faults;
mod hadoop;
mod hadoop_ports;
mod harness;
mod http;
mod jobs;
mod limits;
mod logs;
mod node;
mod pipelines;
mod queues;
mod readme;
mod restarts;
mod run;
mod setup;
mod state;
mod streaming;
mod upkeep;
mod web;
