//! A job for the tests, which does what its input lines say, and counts them.
//!
//! At a line `gate NAME`, or at the key `gate-in-reduce PARTITION`, an attempt tells the test where it is and
//! waits for an order. The two talk through files in the folder that `-D gates=` names.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use ryarn_mapreduce::*;

struct Scripted {
    archive: Option<PathBuf>,
    gates: Option<PathBuf>,
    waits: Counter,
}

impl Scripted {
    /// The Nth attempt to come here makes the link `NAME.N`, and obeys `NAME.N.order`, or else `NAME.order`.
    fn wait_at(&self, gate: &str) -> Result<()> {
        let folder = self.gates.as_ref().context("-D gates= is not set")?;
        let place = format!("{} {}", std::env::var("RYARN_NODE")?, std::process::id());
        // A link is made in one step, and only once.
        let claim = |name: &String| std::os::unix::fs::symlink(&place, folder.join(name)).is_ok();
        let visit = (0..100).map(|n| format!("{gate}.{n}")).find(claim).context("cannot reach the gate")?;
        while folder.exists() {
            let order = |name: &str| fs::read_to_string(folder.join(format!("{name}.order")));
            match &*order(&visit).or_else(|_| order(gate)).unwrap_or_default() {
                "pass" => break,
                "crash" => {
                    eprintln!("the last words of {visit}");
                    std::process::exit(7);
                }
                "fail" => {
                    eprintln!("the last words of {visit}");
                    return Err(Error::msg("it fails as it was told"));
                }
                "hang" => {}
                _ => self.waits.add(1),
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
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
                std::thread::sleep(Duration::from_millis(1));
            },
            ("unpacked", name) => {
                let folder = self.archive.as_ref().context("no archive was sent")?;
                out.emit(&fs::read_to_string(folder.join(name))?, ())
            }
            ("gate", name) => self.wait_at(name),
            // Each attempt gives the same records other keys, and so other reducers.
            ("scatter", count) => {
                let salt = UNIX_EPOCH.elapsed()?.as_nanos();
                (0..count.parse()?).try_for_each(|record: u32| out.emit(&format!("{record} {salt}"), ()))
            }
            _ => out.emit(line, ()),
        }
    }

    fn partition(line: &&str, _reducers: u32) -> Option<u32> {
        line.strip_prefix("gate-in-reduce ")?.parse().ok()
    }
}

impl Reducer<Self> for Scripted {
    fn reduce(&mut self, line: &str, copies: &mut Values<Self>, out: &mut Output) -> Result<()> {
        assert!(line != "panic-in-reduce", "as the script says");
        if let Some(partition) = line.strip_prefix("gate-in-reduce ") {
            return self.wait_at(&format!("reduce-{partition}"));
        }
        let mut count = 0;
        while copies.next()?.is_some() {
            count += 1;
        }
        out.write(Text((line, count)))
    }
}

fn scripted(task: &Task) -> Result<Scripted> {
    Ok(Scripted {
        archive: task.side_file("archive").ok().map(Into::into),
        gates: task.settings().get("gates")?,
        waits: task.counter("Script", "Waits at gates"),
    })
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
