//! Finding the cut points of a total order, by running the mapper on evenly spaced bits of the input.

use std::sync::Arc;

use anyhow::Result;

use super::splits::InputFile;
use crate::input::{InputFormat, MapInput};
use crate::task::JobContext;
use crate::wire::Piece;
use crate::{Datum, Emit, Job, Mapper, Task};

const PROBE_BYTES: u64 = 4 << 10;
const PROBES_PER_REDUCER: u64 = 32;
const MAX_PROBES: u64 = 20_000;
/// A file that cannot be split is sampled from its start, up to this far.
const MAX_HEAD_BYTES: u64 = 8 << 20;
const KEYS_PER_REDUCER: usize = 1000;
const MAX_KEYS: usize = 200_000;
/// A key's start cuts almost as well as the whole, and keeps the plan small.
const MAX_KEY_BYTES: usize = 1024;

/// Keeps an even random choice of the keys that it is shown.
pub(crate) struct Sampler {
    keys: Vec<Vec<u8>>,
    capacity: usize,
    seen: u64,
}

impl<M: Mapper> Emit<M> for Sampler {
    fn emit(&mut self, key: M::Key<'_>, _: M::Value<'_>) -> Result<()> {
        self.seen += 1;
        let place = if self.keys.len() < self.capacity {
            self.keys.push(Vec::new());
            self.keys.last_mut()
        } else {
            self.keys.get_mut((xxhash_rust::xxh3::xxh3_64(&self.seen.to_le_bytes()) % self.seen) as usize)
        };
        if let Some(place) = place {
            place.clear();
            // As in the sort. With sorted values this is a prefix of all of a key's records, so no cut parts them.
            key.encode(!M::SORT_VALUES, place);
            place.truncate(MAX_KEY_BYTES);
            place.shrink_to(MAX_KEY_BYTES);
        }
        Ok(())
    }
}

/// Pieces that stand for the input, each for an equal share.
pub(super) fn probe_files(files: &[InputFile], reducers: u32) -> Vec<Piece> {
    let total = files.iter().fold(0u64, |total, file| total.saturating_add(file.weight));
    let step = (total / probe_count(reducers)).max(PROBE_BYTES);
    let mut probes = Vec::new();
    let mut next = 0;
    for file in files {
        let starts = (next..file.weight).step_by(step as usize);
        let count = starts.clone().count() as u64;
        if file.splittable {
            probes.extend(starts.map(|start| Piece { start, length: PROBE_BYTES, ..file.whole.clone() }));
        } else if count > 0 {
            // Short of the end, or the piece would own all that the file decompresses to.
            let length = (count * PROBE_BYTES).min(MAX_HEAD_BYTES).min(file.whole.length - 1);
            probes.push(Piece { length, ..file.whole.clone() });
        }
        next = next + count * step - file.weight;
    }
    probes
}

pub(super) fn probe_rows(rows: u64, reducers: u32) -> Vec<Piece> {
    let step = (rows / probe_count(reducers)).max(1);
    (0..rows)
        .step_by(step as usize)
        .map(|start| Piece { start, length: step.min(32).min(rows - start), ..Piece::default() })
        .collect()
}

fn probe_count(reducers: u32) -> u64 {
    (u64::from(reducers) * PROBES_PER_REDUCER).min(MAX_PROBES)
}

/// The first sort bytes of each partition after the first, or nothing if the job wants no total order.
pub(super) fn cut_points(
    job: &Job,
    context: Arc<JobContext>,
    format: &dyn InputFormat,
    probes: &[Piece],
) -> Vec<Vec<u8>> {
    let reducers = context.reducers as usize;
    let Some(sampling_map) = job.sampling_map.as_ref().filter(|_| reducers > 1) else { return Vec::new() };
    let mut sampler =
        Sampler { keys: Vec::new(), capacity: (reducers * KEYS_PER_REDUCER).min(MAX_KEYS), seen: 0 };
    let task = Task::new(context);
    // Any cut points give the right result. A task will meet the same fault, and report it in full.
    if let Err(error) = sampling_map(MapInput { task: &task, format, pieces: probes }, &mut sampler) {
        ryarn_client::note(&format!("warning: reducers may be uneven, as sampling stopped early: {error:#}"));
    }
    let mut keys = sampler.keys;
    keys.sort_unstable();

    // Each cut divides what the ones before it left, so that a hot key does not leave reducers empty.
    let (mut cuts, mut rest) = (Vec::with_capacity(reducers), keys.as_slice());
    for partitions in (2..=reducers).rev() {
        let distinct = rest.partition_point(|key| Some(key) == rest.first());
        let cut =
            rest.get((rest.len() / partitions).max(distinct)).or(keys.last()).cloned().unwrap_or_default();
        rest = &rest[rest.partition_point(|key| *key < cut)..];
        cuts.push(cut);
    }
    cuts
}
