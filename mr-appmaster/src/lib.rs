//! The ApplicationMaster of one MapReduce job.
