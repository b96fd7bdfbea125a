//! Whole jobs, run in process through the public library.

mod bundles;
mod engine_model;
mod failures;
mod input_files;

use crate::{Emit, Job, Mapper, Record, Request, Result, TestRun, Text};

/// Runs `job` on files with these names and contents.
fn run(job: &Job, files: &[(&str, &[u8])], settings: &[(&str, String)]) -> Result<TestRun> {
    let folder = tempfile::tempdir()?;
    for (name, content) in files {
        std::fs::write(folder.path().join(name), content)?;
    }
    let request = Request::files([folder.path()]);
    job.test_request(settings.iter().fold(request, |request, (key, value)| request.set(key, value)))
}

struct Echo;

impl Mapper for Echo {
    type Key<'a> = u64;
    type Value<'a> = &'a [u8];

    fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
        out.emit(line.offset(), line.bytes())
    }
}

/// Writes `offset<TAB>record` for each record.
fn echo() -> Job {
    Job::map("echo", |_| Ok(Echo)).map_only(|offset, line, out| out.write(Text((offset, line))))
}
