//! A job for the tests, which does what its input lines say, and counts them.

use std::path::PathBuf;
use std::process::ExitCode;

use ryarn_mapreduce::*;

struct Scripted {
    archive: Option<PathBuf>,
}

impl Mapper for Scripted {
    type Key<'a> = &'a str;
    type Value<'a> = ();

    fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
        let line = line.text()?;
        match line.split_once(' ').unwrap_or((line, "")) {
            ("panic-in-map", _) => panic!("as the script says"),
            ("hog", _) => loop {
                std::hint::black_box(vec![1u8; 1 << 20].leak());
                std::thread::sleep(std::time::Duration::from_millis(1));
            },
            ("unpacked", name) => {
                let folder = self.archive.as_ref().context("no archive was sent")?;
                out.emit(&std::fs::read_to_string(folder.join(name))?, ())
            }
            _ => out.emit(line, ()),
        }
    }
}

impl Reducer<Self> for Scripted {
    fn reduce(&mut self, line: &str, copies: &mut Values<Self>, out: &mut Output) -> Result<()> {
        assert!(line != "panic-in-reduce", "as the script says");
        let mut count = 0;
        while copies.next()?.is_some() {
            count += 1;
        }
        out.write(Text((line, count)))
    }
}

fn scripted(task: &Task) -> Result<Scripted> {
    Ok(Scripted { archive: task.side_file("archive").ok().map(Into::into) })
}

fn main() -> ExitCode {
    ryarn_mapreduce::main([Job::map("scripted", scripted).reduce(scripted)], |driver| {
        let (inputs, output) = driver.inputs_and_output()?;
        let mut request = Request::files(inputs);
        if let Some(archive) = std::env::var_os("ARCHIVE") {
            request = request.side_archive("archive", archive);
        }
        driver.run("scripted", request, output).map(drop)
    })
}
