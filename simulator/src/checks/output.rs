//! Output appears once, whole, and from one version of each map's output; and users are told the truth of it.

use std::collections::BTreeSet;

use ryarn_proto::{ApplicationId, FinalStatus};
use ryarn_resourcemanager::cluster::Snapshot;

use super::outcomes::Ending;
use crate::system::{JobFiles, Staging};

#[derive(Default)]
pub struct Output {
    published: BTreeSet<ApplicationId>,
}

impl Output {
    pub fn published(&mut self, id: ApplicationId, job: &JobFiles, store: &Snapshot) {
        assert!(self.published.insert(id), "{id} is published twice");
        let is_decided = store.applications.get(&id).is_some_and(|it| it.as_ref().is_ok_and(|it| it.decided));
        assert!(is_decided, "{id} is published, and no decision is stored");
        let mut parts = Vec::from_iter(job.staging.output().into_iter().flat_map(|files| files.values()));
        parts.sort_by_key(|part| part.task);
        assert!(parts.iter().map(|part| part.task).eq(0..job.shape.parts()), "{id} is not whole: {parts:?}");
        assert!(
            parts.iter().all(|part| part.inputs == parts[0].inputs),
            "the reduces of {id} took different versions of a map's output: {parts:?}"
        );
    }
}

pub fn compare(id: ApplicationId, ending: &Ending, staging: &Staging) {
    let has_output = staging.output().is_some();
    let is_true = match ending.status {
        FinalStatus::Succeeded => has_output,
        // The masters may all have died between publishing and saying so.
        FinalStatus::Failed => !has_output || ending.was_decided,
        FinalStatus::Killed | FinalStatus::Undefined => !has_output,
    };
    assert!(is_true, "{id} has {} output, and ended as {ending:?}", if has_output { "an" } else { "no" });
    let was_warned = ending.diagnostics.contains("The clean-up failed");
    assert!(staging.is_removed() || was_warned, "{id} leaves its staging folder unannounced: {ending:?}");
}
