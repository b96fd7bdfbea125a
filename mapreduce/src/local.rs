//! Running a job inside a test, on the real engine but without a cluster.

use std::fs;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;

use crate::client::Planned;
use crate::engine::{MapFiles, SortBuffer};
use crate::{Counters, Job, Request, Settings, Task};

/// What a job wrote and counted in a test.
#[derive(Debug)]
pub struct TestRun {
    /// The content of each part, in order.
    pub parts: Vec<Vec<u8>>,
    /// The counters of all tasks.
    pub counters: Counters,
}

impl TestRun {
    /// The parts, joined, as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.parts.concat()).into_owned()
    }
}

impl Job {
    /// Runs the job in this process, on one file that holds `input`.
    pub fn test(&self, input: impl AsRef<[u8]>) -> Result<TestRun> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, input)?;
        self.test_request(Request::files([file.path()]))
    }

    /// Runs the job in this process, one task after another, with a request's input, settings and side files.
    pub fn test_request(&self, request: Request) -> Result<TestRun> {
        let scratch = tempfile::tempdir()?;
        let planned = Planned::new(self, &request, Settings::default())?;
        let context = planned.local_context(scratch.path().into())?;
        let task = || Task::new(context.clone());
        let map_files = |map: u32| MapFiles::new(scratch.path(), &map.to_string());
        let path = |number: u32| std::path::absolute(scratch.path().join(format!("part-{number}")));
        let part = |number| path(number).map(|path| path.into_os_string().into_vec());

        let (mut counters, mut buffer) = (Counters::default(), SortBuffer::default());
        let maps = planned.splits.len() as u32;
        for (map, split) in (0..).zip(&planned.splits) {
            counters.add_all(
                self.run_map(task(), map, split, &mut buffer, &map_files(map), &part(map)?)?.counters,
            );
        }
        for reduce in 0..context.reducers {
            let runs = (0..maps).map(|map| map_files(map).run_of(reduce)).collect::<Result<_>>()?;
            counters.add_all(self.run_reduce(task(), reduce, maps, runs, &part(reduce)?)?.counters);
        }
        let count = if context.reducers == 0 { maps } else { context.reducers };
        Ok(TestRun {
            parts: (0..count).map(|number| fs::read(path(number)?)).collect::<Result<_, _>>()?,
            counters,
        })
    }
}
