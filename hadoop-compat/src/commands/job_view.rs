//! An application, seen as one of Hadoop's jobs.

use ryarn_proto::{Application, ApplicationId};

pub fn job_id(id: ApplicationId) -> String {
    format!("job_{}_{:04}", id.cluster_timestamp, id.sequence)
}

/// How far a phase has come, from 0 to 1.
pub fn phase(job: &Application, name: &str) -> f32 {
    let mut phases = job.report.iter().flat_map(|report| &report.phases);
    phases.find(|phase| phase.name == name).map_or(0.0, |phase| phase.progress.clamp(0.0, 1.0))
}
