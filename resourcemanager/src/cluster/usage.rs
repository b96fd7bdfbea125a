//! How much of the cluster has been in use. It is summed up as it changes, so nothing wakes to take samples,
//! and a job that lasts a moment still counts.

use std::collections::VecDeque;

use ryarn_proto::Resources;

use super::Cluster;

const SAMPLES: u64 = 300;
/// Five minutes, an hour and a day.
const SPANS_MILLIS: [u64; 3] = [300_000, 3_600_000, 86_400_000];

/// Memory in use and on offer, in MiB; then the same of CPU, in thousandths.
type Level = [u64; 4];

/// The means over a stretch of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// When the stretch begins, in Unix milliseconds.
    pub at: u64,
    /// How long it is.
    pub millis: u64,
    /// Memory in use and on offer, in MiB; then the same of CPU, in thousandths.
    pub means: [f64; 4],
}

#[derive(Clone)]
struct Series {
    step: u64,
    samples: VecDeque<Sample>,
}

impl Series {
    fn extend(&mut self, level: Level, from: u64, to: u64) {
        let mut at = from.max(to.saturating_sub(self.step * SAMPLES));
        while at < to {
            let millis = (to - at).min(self.step - at % self.step);
            match self.samples.back_mut().filter(|last| last.at / self.step == at / self.step) {
                Some(last) => {
                    last.millis += millis;
                    let weight = millis as f64 / last.millis as f64;
                    last.means
                        .iter_mut()
                        .zip(level)
                        .for_each(|(mean, now)| *mean += (now as f64 - *mean) * weight);
                }
                None => self.samples.push_back(Sample { at, millis, means: level.map(|it| it as f64) }),
            }
            at += millis;
        }
        while self.samples.pop_front_if(|first| first.at + self.step * SAMPLES < to).is_some() {}
    }
}

pub struct Usage {
    level: Level,
    since: u64,
    series: [Series; 3],
}

impl Usage {
    pub fn new(now: u64) -> Self {
        let series = SPANS_MILLIS.map(|span| Series { step: span / SAMPLES, samples: VecDeque::new() });
        Self { level: Level::default(), since: now, series }
    }

    pub fn observe(&mut self, now: u64, (used, total): (&Resources, &Resources)) {
        let level = [used.memory_mib, total.memory_mib, used.cpu_millis, total.cpu_millis];
        if level == self.level {
            return;
        }
        for series in &mut self.series {
            if now < self.since {
                // The clock was set back.
                series.samples.retain(|sample| sample.at + sample.millis <= now);
            }
            series.extend(self.level, self.since, now);
        }
        (self.level, self.since) = (level, now);
    }

    fn samples(&self, span_millis: u64, now: u64) -> Vec<Sample> {
        let [finer @ .., coarsest] = &self.series;
        let mut series = finer.iter().find(|it| it.step * SAMPLES >= span_millis).unwrap_or(coarsest).clone();
        series.extend(self.level, self.since, now);
        series.samples.into()
    }
}

impl Cluster {
    /// The cluster's use up to `now`, in the finest steps that reach back for `span_millis`.
    pub fn usage(&self, span_millis: u64, now: u64) -> Vec<Sample> {
        self.usage.samples(span_millis, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_job_counts_by_its_length_and_a_long_silence_costs_little() {
        let (mut usage, total) = (Usage::new(0), Resources::new(1000, 0));
        usage.observe(0, (&Resources::default(), &total));
        usage.observe(1500, (&total, &total));
        usage.observe(2250, (&Resources::default(), &total));
        let used = |samples: Vec<Sample>| Vec::from_iter(samples.iter().map(|it| it.means[0].round()));
        assert_eq!(used(usage.samples(300_000, 4000)), [0.0, 500.0, 250.0, 0.0]);
        assert_eq!(used(usage.samples(3_600_000, 3000)), [250.0]);
        assert_eq!(used(usage.samples(300_000, 1 << 50)), [0.0; SAMPLES as usize + 1]);
    }
}
