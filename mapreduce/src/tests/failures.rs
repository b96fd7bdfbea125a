//! What a failed task says, and that damage is never taken for data.

use std::fs;

use crate::builtin::sort;
use crate::client::Planned;
use crate::engine::{MapFiles, Run, SortBuffer};
use crate::failure::{Permanent, UnreadableMaps};
use crate::{Emit, Job, Mapper, Output, Record, Reducer, Request, Result, Settings, Task, Values};

struct Touchy;

impl Mapper for Touchy {
    type Key<'a> = (String, u8);
    type Value<'a> = Vec<u8>;

    fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
        assert!(line.bytes() != b"map", "cannot map");
        out.emit((line.text()?.into(), 7), Vec::new())
    }
}

impl Reducer<Self> for Touchy {
    fn reduce(&mut self, key: (String, u8), _: &mut Values<Self>, _: &mut Output) -> Result<()> {
        assert!(key.0 != "reduce", "cannot reduce");
        Ok(())
    }
}

#[test]
fn a_panic_is_reported_with_its_place_in_the_code_and_in_the_data() {
    let job =
        Job::map("touchy", |_| Ok(Touchy)).combine(|_, _| panic!("cannot combine")).reduce(|_| Ok(Touchy));
    let cases = [
        ("a\nmap\n", "at offset 2", "cannot map"),
        ("a\nb\nb\n", r#"combining the key ("b", 7)"#, "cannot combine"),
        ("a\nreduce\n", r#"reducing the key ("reduce", 7)"#, "cannot reduce"),
    ];
    for (input, place, message) in cases {
        let error = format!("{:#}", job.test(input).unwrap_err());
        assert!(
            error.contains(place) && error.contains(message) && error.contains("failures.rs:"),
            "{error}"
        );
    }
}

#[test]
fn an_error_that_the_job_swallows_still_fails_it() {
    struct Careless;

    impl Mapper for Careless {
        type Key<'a> = ();
        type Value<'a> = ();

        fn map(&mut self, _: Record, out: &mut impl Emit<Self>) -> Result<()> {
            out.emit((), ()).or(Ok(()))
        }

        fn partition((): &(), reducers: u32) -> Option<u32> {
            Some(reducers)
        }
    }

    impl Reducer<Self> for Careless {
        fn reduce(&mut self, (): (), _: &mut Values<Self>, _: &mut Output) -> Result<()> {
            Ok(())
        }
    }

    let error = Job::map("careless", |_| Ok(Careless)).reduce(|_| Ok(Careless)).test("a").unwrap_err();
    assert!(error.to_string().contains("the job ignored an error"), "{error}");
}

/// A sort of one small file, planned, whose steps the test takes itself.
struct Steps {
    folder: tempfile::TempDir,
    planned: Planned,
}

impl Steps {
    fn new(compress: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("in"), "pear pear pear pear pear pear\napple\npear\n").unwrap();
        let request =
            Request::files([folder.path().join("in")]).set("mapreduce.map.output.compress", compress);
        Self { planned: Planned::new(&sort::job(), &request, Settings::default()).unwrap(), folder }
    }

    fn task(&self) -> Task {
        Task::new(self.planned.local_context(self.folder.path().into()).unwrap())
    }

    fn files(&self) -> MapFiles {
        MapFiles::new(self.folder.path(), "map")
    }

    fn map(&self) -> Result<()> {
        let (split, buffer) = (&self.planned.splits[0], &mut SortBuffer::default());
        sort::job().run_map(self.task(), 0, split, buffer, &self.files(), b"").map(drop)
    }

    fn reduce(&self) -> Result<()> {
        let run = Run { origin: Some("map".into()), ..self.files().run_of(0)? };
        let folder = tempfile::tempdir()?;
        let part = ryarn_storage::Location::local(folder.path().join("part"))?;
        sort::job().run_reduce(self.task(), 0, 1, vec![run], &part.to_bytes()).map(drop)
    }
}

#[test]
fn any_flipped_or_missing_byte_of_map_output_is_noticed() {
    for steps in [Steps::new(false), Steps::new(true)] {
        steps.map().unwrap();
        for path in [steps.files().data, steps.files().index] {
            let whole = fs::read(&path).unwrap();
            for at in 0..whole.len() {
                let mut flipped = whole.clone();
                flipped[at] ^= 0x10;
                for damaged in [&flipped, &whole[..at]] {
                    fs::write(&path, damaged).unwrap();
                    let error = steps.reduce().unwrap_err();
                    assert!(path == steps.files().index || error.is::<UnreadableMaps>(), "{error:#}");
                }
            }
            fs::write(&path, whole).unwrap();
            steps.reduce().unwrap();
        }
    }
}

#[test]
fn an_input_that_was_replaced_or_is_not_shared_fails_at_once() {
    let steps = Steps::new(false);
    fs::write(steps.folder.path().join("in"), "other").unwrap();
    let changed = steps.map().unwrap_err();
    fs::remove_file(steps.folder.path().join("in")).unwrap();
    for (error, words) in [(changed, "changed after"), (steps.map().unwrap_err(), "does not see")] {
        assert!(error.is::<Permanent>() && error.to_string().contains(words), "{error}");
    }
}
