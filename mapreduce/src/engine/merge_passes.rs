//! Merging more runs than can be open at once.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::run_writer::RunWriter;
use super::{Merge, Run};
use crate::task::JobContext;

/// Opens one merge of `runs`, after merging neighbours on disk as far as it takes. Only neighbours are
/// merged, which keeps equal keys in order.
pub(crate) fn merge_all(mut runs: Vec<Run>, job: &Arc<JobContext>) -> Result<Merge> {
    runs.retain(|run| run.extent.length > 0);
    while width(runs.iter(), job) < runs.len() {
        let mut writer = RunWriter::temporary(job)?;
        let (mut merged, mut rest) = (Vec::new(), runs.as_slice());
        while rest.len() > 1 {
            let excess = merged.len() + rest.len() - width(merged.iter().chain(rest), job);
            if excess == 0 {
                break;
            }
            let group;
            (group, rest) = rest.split_at(width(rest.iter(), job).min(excess + 1));
            let mut merge = Merge::new(group)?;
            while !merge.is_done() {
                writer.push(merge.relation(), merge.key(), merge.value()).context("cannot write a spill")?;
                merge.advance()?;
            }
            let extent = writer.end_run().context("cannot write a spill")?;
            merged.push(writer.run_at(extent));
        }
        writer.flush().context("cannot write a spill")?;
        merged.extend_from_slice(rest);
        runs = merged;
    }
    Merge::new(&runs)
}

/// How many of `runs`, from the first, one merge can take. It takes two whatever their size.
fn width<'a>(runs: impl Iterator<Item = &'a Run>, job: &JobContext) -> usize {
    let mut memory = 0u64;
    let fits = |(index, run): &(usize, &Run)| {
        memory = memory.saturating_add(run.extent.largest_block);
        *index < 2 || memory <= job.tuning.record_limit as u64
    };
    runs.take(job.tuning.fan_in).enumerate().take_while(fits).count()
}
