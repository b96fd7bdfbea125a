//! `hadoop jar hadoop-streaming.jar` and `mapred streaming`.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use ryarn_client::{Cluster, Error, counters_text, note};
use ryarn_mapreduce::streaming::{self, Event};
use ryarn_proto::{Application, ApplicationId, FinalStatus};

use super::java;
use super::log::{self, quoted};
use super::output::Stop;
use crate::vocabulary::job_id;

const JOB: &str = "mapreduce.Job";
const STREAM_JOB: &str = "streaming.StreamJob";
const RYARN: &str = "ryarn";
const BUILT_IN: [&str; 6] = ["wordcount", "sort", "grep", "teragen", "terasort", "teravalidate"];

/// A Streaming command line, which has yet to be given a cluster.
pub struct StreamingJob {
    arguments: Vec<OsString>,
}

impl StreamingJob {
    pub(super) fn new(words: &[String]) -> Self {
        Self { arguments: words.iter().map(OsString::from).collect() }
    }

    /// Only the jar's name counts, so scripts that have a distribution's path to it work too. Any other jar is
    /// handed to Java, and then this does not return.
    pub(super) fn from_jar(all: &[String]) -> Result<Self, Stop> {
        let (jar, words) =
            all.split_first().ok_or_else(|| Stop::refused("RunJar jarFile [mainClass] args..."))?;
        let name = Path::new(jar).file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("hadoop") && name.contains("streaming") && name.ends_with(".jar") {
            return Ok(Self::new(words));
        }
        if let Some(classpath) = java::classpath()? {
            return Err(java::run_jar(&classpath, all));
        }
        let built_in =
            words.first().filter(|job| name.contains("examples") && BUILT_IN.contains(&job.as_str()));
        let built_in =
            built_in.map(|job| format!(" This job is also built in: `ryarn mr {job}`.")).unwrap_or_default();
        // mrjob knows the first words.
        Err(Stop::refused(format!(
            "Not a valid JAR: {jar}: it needs Java, and {}.{built_in}",
            java::HOW_TO_CONFIGURE
        )))
    }

    /// Runs the job to its end. `cluster` is called once its input and output have been checked.
    pub fn run(self, cluster: impl FnOnce() -> Result<Cluster, Error>) -> ExitCode {
        let mut console = Console::default();
        let status = streaming::run(self.arguments, cluster, Some(&mut |event| console.show(event)));
        if status != 0 {
            note("Streaming Command Failed!");
        }
        status.into()
    }
}

#[derive(Default)]
struct Console {
    is_submitted: bool,
    /// The job's end has been shown, and its cause with it.
    has_ended: bool,
}

impl Console {
    fn show_start(&mut self, id: ApplicationId, news: &str) {
        self.is_submitted = true;
        log::info(RYARN, &quoted(news));
        log::info("impl.YarnClientImpl", &format!("Submitted application {id}"));
        log::info(JOB, &format!("Running job: {}", job_id(id)));
    }

    fn show(&mut self, event: Event) {
        match event {
            Event::Note(text) => log::info(RYARN, &quoted(text)),
            Event::Warning(text) => log::record("WARN", STREAM_JOB, &quoted(text)),
            Event::Submitted { id, summary, .. } => self.show_start(id, &format!("The job has {summary}.")),
            Event::Attached { id, key, .. } => {
                self.show_start(id, &format!("Attached to the job with the key {key:?}."))
            }
            Event::Advice(text) => log::info(RYARN, text),
            Event::Detached(_) => log::info(STREAM_JOB, "Job is running in background."),
            Event::Progress { map, reduce } => log::info(JOB, &format!(" map {map}% reduce {reduce}%")),
            Event::AttemptFailed { attempt, cause } => {
                log::info(JOB, &format!("Task Id : {attempt}, Status : FAILED\nError: {}", quoted(cause)));
            }
            Event::Ended(job) => {
                self.has_ended = true;
                show_end(job);
            }
            Event::Output(url) => log::info(STREAM_JOB, &format!("Output directory: {url}")),
            Event::Error(_) if self.has_ended => log::record("ERROR", STREAM_JOB, "Job not successful!"),
            Event::Error(text) => {
                let preface =
                    if self.is_submitted { "Job not successful! " } else { "Error Launching job : " };
                log::record("ERROR", STREAM_JOB, &format!("{preface}{}", quoted(text)));
            }
        }
    }
}

fn show_end(job: &Application) {
    let id = job_id(job.id.unwrap_or_default());
    let report = job.report.clone().unwrap_or_default();
    let failure = |state| {
        // A failed attempt's stderr has just been shown.
        let cause = job.diagnostics.trim_end();
        let is_shown = report.notices.iter().any(|notice| cause.ends_with(notice.trim_end()));
        let cause = if is_shown { cause.lines().next().unwrap_or_default() } else { cause };
        format!("Job {id} failed with state {state} due to: {}", quoted(cause))
    };
    let end = match job.final_status() {
        FinalStatus::Succeeded => format!("Job {id} completed successfully"),
        FinalStatus::Killed => failure("KILLED"),
        _ => failure("FAILED"),
    };
    log::info(JOB, &end);
    log::info(JOB, &quoted(&counters_text(&report.counters)));
}
