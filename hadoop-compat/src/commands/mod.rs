//! Hadoop's command lines. The scripts that [`home`] writes lead here.

pub(crate) mod fs;
pub mod home;
mod java;
mod log;
mod output;
mod streaming;
pub(crate) mod yarn;

use std::ffi::OsString;
use std::process::ExitCode;

use ryarn_client::{Cluster, Error, note};

use self::output::{Stdout, Stop};
pub use self::streaming::StreamingJob;
use self::yarn::Subject;
use crate::HADOOP_VERSION;

/// The hidden subcommand of `ryarn` that the scripts run.
pub const SUBCOMMAND: &str = "hadoop-command";

const PROGRAMS: [&str; 4] = ["hadoop", "hdfs", "mapred", "yarn"];
const USAGE: &str = "\
ryarn answers these of Hadoop's commands:
  hadoop fs VERB..., hdfs dfs VERB...          files; `hadoop fs -help` lists the verbs
  mapred streaming FLAGS...                    a Streaming job
  hadoop jar hadoop-streaming*.jar FLAGS...    the same
  hadoop jar JAR ARGS..., hadoop classpath     a Java job, if the home names Hadoop's jars
  mapred job, yarn application|node|logs       the cluster; each has -help
  hadoop version";

/// What comes of a command line.
pub enum Answer {
    /// It has been carried out.
    Exit(ExitCode),
    /// It needs a cluster, which may be an embedded one.
    Job(StreamingJob),
}

/// Runs one of Hadoop's programs, whose name is the first argument. `cluster` is the configured one.
pub fn run(arguments: &[OsString], cluster: Result<Cluster, Error>) -> Answer {
    answer(arguments, cluster).unwrap_or_else(|stop| {
        note(&stop.message);
        Answer::Exit(stop.status.into())
    })
}

fn answer(arguments: &[OsString], cluster: Result<Cluster, Error>) -> Result<Answer, Stop> {
    let text = |word: &OsString| {
        word.clone().into_string().map_err(|word| Stop::refused(format!("{word:?} is not UTF-8")))
    };
    let words = arguments.iter().map(text).collect::<Result<Vec<_>, _>>()?;
    let mut out = Stdout::open()?;
    let answer = dispatch(&words, cluster, &mut out);
    out.finish().and(answer)
}

fn dispatch(words: &[String], cluster: Result<Cluster, Error>, out: &mut Stdout) -> Result<Answer, Stop> {
    let [program, command, words @ ..] = words else { return Err(Stop { status: 1, message: USAGE.into() }) };
    let status = match (&**program, &**command) {
        ("hadoop" | "yarn", "jar") => return StreamingJob::from_jar(words).map(Answer::Job),
        (_, "classpath") => {
            out.line(java::classpath()?.ok_or_else(|| Stop::refused(java::HOW_TO_CONFIGURE))?);
            0
        }
        ("mapred", "streaming") => return Ok(Answer::Job(StreamingJob::new(words))),
        ("hadoop", "fs") | ("hadoop" | "hdfs", "dfs") => fs::run(words, out)?,
        ("yarn", "application" | "app") => yarn::run(Subject::Application, words, cluster, out)?,
        ("yarn", "node") => yarn::run(Subject::Node, words, cluster, out)?,
        ("yarn", "logs") => yarn::run(Subject::Logs, words, cluster, out)?,
        ("hadoop" | "mapred", "job") => yarn::run(Subject::Job, words, cluster, out)?,
        (_, "version") => {
            out.line(format!("Hadoop {HADOOP_VERSION}\nAnswered by ryarn {}", env!("CARGO_PKG_VERSION")));
            0
        }
        (_, "help" | "-help" | "--help" | "-h") => {
            out.line(USAGE);
            0
        }
        _ => {
            return Err(Stop {
                status: 1,
                message: format!("ERROR: ryarn has no `{program} {command}`.\n{USAGE}"),
            });
        }
    };
    Ok(Answer::Exit(status.into()))
}
