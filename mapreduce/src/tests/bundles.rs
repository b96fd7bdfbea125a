//! However maps are bundled, the reduces get what they would have got from each alone.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use tempfile::TempDir;

use crate::builtin::sort;
use crate::client::Planned;
use crate::engine::MapFiles;
use crate::wire::{Done, Follower, MapWork, Split};
use crate::worker::Maps;
use crate::*;

/// Shows every value that reaches it, so that any combining across maps would be seen.
struct Offsets;

impl Mapper for Offsets {
    type Key<'a> = &'a str;
    type Value<'a> = u64;

    fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
        out.emit(line.text()?, line.offset())
    }
}

impl Reducer<Self> for Offsets {
    fn reduce(&mut self, key: &str, sums: &mut Values<Self>, out: &mut Output) -> Result<()> {
        while let Some(sum) = sums.next()? {
            out.write(Text((key, sum)))?;
        }
        Ok(())
    }
}

fn offsets() -> Job {
    Job::map("offsets", |_| Ok(Offsets)).combine(|sum, offset| *sum += offset).reduce(|_| Ok(Offsets))
}

fn request(folder: &TempDir, input: &[u8]) -> Request {
    fs::write(folder.path().join("in"), input).unwrap();
    Request::files([folder.path().join("in")])
}

fn run(maps: &mut Maps, job: &Job, task: Task, splits: &[Split], files: &MapFiles) -> Result<Done> {
    let follower = |split: &Split| Follower { split: Some(split.clone()), ..Follower::default() };
    let followers = splits[1..].iter().map(follower).collect();
    let work = MapWork { split: Some(splits[0].clone()), followers, needs_all_followers: true };
    maps.run(job, task, 0, work, files, b"")
}

#[test]
fn bundles_of_any_sizes_give_the_same_output_and_counts() {
    for seed in 0..40 {
        let (random, folder) = (&mut Rng::with_seed(seed), TempDir::new().unwrap());
        let job = if seed % 2 == 0 { offsets() } else { sort::job() };
        let input: String =
            (0..3000).map(|_| format!("{}\n", random.u32(..500) >> random.u32(..9))).collect();
        let (map_count, reducers) = (random.u32(1..40), random.u32(1..30));
        let request = || {
            let request = request(&folder, input.as_bytes()).set("mapreduce.job.maps", map_count);
            request
                .set("mapreduce.job.reduces", reducers)
                .set("io.sort.mb", [0.002, 0.05, 9.0][seed as usize % 3])
        };
        let alone = job.test_request(request()).unwrap();

        let planned = Planned::new(&job, &request(), Settings::default()).unwrap();
        let context = planned.local_context(folder.path().into()).unwrap();
        let files = |number: usize| MapFiles::new(folder.path(), &number.to_string());
        let (mut maps, mut counters) = (Maps::default(), Counters::default());
        let bundles = Vec::from_iter(planned.splits.chunk_by(|_, _| random.u8(..6) > 0));
        for (number, splits) in bundles.iter().enumerate() {
            let done = run(&mut maps, &job, Task::new(context.clone()), splits, &files(number)).unwrap();
            assert_eq!(done.followers as usize, splits.len() - 1);
            counters.add_all(done.counters);
        }
        for (reduce, expected) in (0..).zip(&alone.parts) {
            let runs = (0..bundles.len()).map(|number| files(number).run_of(reduce).unwrap()).collect();
            let part = folder.path().join(format!("part-{reduce}"));
            job.run_reduce(
                Task::new(context.clone()),
                reduce,
                bundles.concat().len() as u32,
                runs,
                part.as_os_str().as_bytes(),
            )
            .unwrap();
            assert!(fs::read(part).unwrap() == *expected, "seed {seed}");
        }
        for name in ["Map input records", "Combine output records", "Spilled Records"] {
            let count = |counters: &Counters| counters.get("Map-Reduce Framework", name);
            assert_eq!(count(&counters), count(&alone.counters), "seed {seed}: {name}");
        }
    }
}

#[test]
fn the_map_that_fails_in_a_bundle_is_named() {
    let (folder, job, mut maps) = (TempDir::new().unwrap(), offsets(), Maps::default());
    let request = request(&folder, b"aaa\nbbb\nccc\n\xff\xff\xff\n").set("mapred.max.split.size", 4);
    let planned = Planned::new(&job, &request, Settings::default()).unwrap();
    let task = Task::new(planned.local_context(folder.path().into()).unwrap());
    let error = run(&mut maps, &job, task, &planned.splits, &MapFiles::new(folder.path(), "m")).unwrap_err();
    assert!(format!("{error:#}").contains("offset 12"), "{error:#}");
    // A split owns the line that starts at its end.
    assert_eq!(maps.culprit, Some(2));
}

#[test]
fn each_map_of_a_bundle_has_counters_of_its_own() {
    fn count(task: &Task) -> Result<Offsets> {
        static MAPS: AtomicI64 = AtomicI64::new(0);
        let number = MAPS.fetch_add(1, Relaxed);
        task.counter("own", &number.to_string()).add(1);
        task.counter("shared", "Peak number").add(number);
        Ok(Offsets)
    }
    let (folder, job) = (TempDir::new().unwrap(), Job::map("count", count).reduce(|_| Ok(Offsets)));
    let request = request(&folder, &b"a\n".repeat(300)).set("mapred.max.split.size", 2);
    let planned = Planned::new(&job, &request, Settings::default()).unwrap();
    let task = Task::new(planned.local_context(folder.path().into()).unwrap());
    let done = run(&mut Maps::default(), &job, task, &planned.splits, &MapFiles::new(folder.path(), "m"));
    let mut counters = Counters::default();
    counters.add_all(done.unwrap().counters);
    assert_eq!([counters.get("own", "299"), counters.get("shared", "Peak number")], [1, 299]);
}
