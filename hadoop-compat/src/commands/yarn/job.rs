//! `mapred job`.

use ryarn_client::{Client, counters_text, one_line};
use ryarn_proto::{Application, ApplicationState, FinalStatus};

use super::{Options, counter_names, find, parse_id, row};
use crate::commands::output::{Outcome, REFUSED, Stdout};
use crate::vocabulary::{LIVE_STATES, NOT_AVAILABLE, job_id, tracking_url};

pub const USAGE: &str = "\
usage: mapred job -list [all]
       mapred job -status JOB
       mapred job -kill JOB
       mapred job -counter JOB GROUP COUNTER";
pub const OPTIONS: &[&str] = &["list", "status", "kill", "counter"];

const TYPE: &str = "MAPREDUCE";
const NAME_WIDTH: usize = 40;
const WIDTHS: [usize; 13] = [23, NAME_WIDTH, 10, 14, 12, 12, 10, 15, 15, 8, 8, 10, 10];

pub async fn run(client: &Client, options: &Options, out: &mut Stdout) -> Outcome {
    let (action, id) = match options.action(OPTIONS)? {
        "list" => return list(client, options, out).await,
        action @ "counter" => (action, &options.values::<3>(action)?[0]),
        action => (action, &options.values::<1>(action)?[0]),
    };
    let Some(job) = find(client, parse_id(id)?).await?.filter(|found| found.r#type == TYPE) else {
        out.line(format!("Could not find job {id}"));
        return Ok(REFUSED);
    };
    let counters = job.report.as_ref().map_or(&[][..], |report| &report.counters);
    match action {
        "kill" => return kill(client, job, out).await,
        "counter" => {
            let [_, group, name] = options.values(action)?;
            let counter = counters.iter().find(|counter| counter_names::denote(group, name, counter));
            out.line(counter.map_or(0, |counter| counter.value));
        }
        _ => {
            out.line(format!("\nJob: {}", job_id(job.id.unwrap_or_default())));
            out.line(format!("Job Tracking URL : {}\nUber job : false", one_line(tracking_url(&job))));
            for name in ["map", "reduce"] {
                out.line(format!("{name}() completion: {:?}", phase(&job, name)));
            }
            let reason = if state(&job) == "FAILED" { job.diagnostics.trim_end() } else { "" };
            out.line(format!("Job state: {}\nretired: false", state(&job)));
            out.line(format!("reason for failure: {}", reason.replace('\n', "\n\t")));
            out.line(counters_text(counters));
        }
    }
    Ok(0)
}

async fn list(client: &Client, options: &Options, out: &mut Stdout) -> Outcome {
    let states: &[_] = match options.list("list")[..] {
        [] => &LIVE_STATES,
        ["all"] => &[],
        _ => return Err(options.misuse("-list takes `all` or nothing")),
    };
    let mut jobs = client.applications(states).await?;
    jobs.retain(|job| job.r#type == TYPE);
    out.line(format!("Total jobs:{}", jobs.len()));
    let header = [
        "JobId",
        "JobName",
        "State",
        "StartTime",
        "UserName",
        "Queue",
        "Priority",
        "UsedContainers",
        "RsvdContainers",
        "UsedMem",
        "RsvdMem",
        "NeededMem",
        "AM info",
    ];
    out.line(row(WIDTHS, header));
    for job in &jobs {
        let cells = [
            &job_id(job.id.unwrap_or_default()),
            &String::from_iter(job.name.chars().take(NAME_WIDTH)),
            state(job),
            &job.submitted_at.to_string(),
            &job.user,
            &job.queue,
            NOT_AVAILABLE,
            &job.running_containers.to_string(),
            NOT_AVAILABLE,
            &format!("{}M", job.allocated.as_ref().map_or(0, |used| used.memory_mib)),
            NOT_AVAILABLE,
            NOT_AVAILABLE,
            NOT_AVAILABLE,
        ];
        out.line(row(WIDTHS, cells));
    }
    Ok(0)
}

async fn kill(client: &Client, mut job: Application, out: &mut Stdout) -> Outcome {
    let (application, was_alive) = (job.id.unwrap_or_default(), !job.state().is_final());
    if was_alive {
        client.kill(application).await?;
        job = client.until_final(application, drop).await?;
    }
    let id = job_id(application);
    out.line(match state(&job) {
        "KILLED" if was_alive => format!("Killed job {id}"),
        "KILLED" => format!("The job {id} has already been killed."),
        "FAILED" => format!("Could not mark the job {id} as killed, as it has already failed."),
        _ => format!("Could not kill the job {id}, as it has already succeeded."),
    });
    Ok(if was_alive && state(&job) == "KILLED" { 0 } else { REFUSED })
}

/// How far a phase has come, from 0 to 1.
fn phase(job: &Application, name: &str) -> f32 {
    let mut phases = job.report.iter().flat_map(|report| &report.phases);
    phases.find(|phase| phase.name == name).map_or(0.0, |phase| phase.progress.clamp(0.0, 1.0))
}

fn state(job: &Application) -> &'static str {
    match (job.state(), job.final_status()) {
        (ApplicationState::Running, _) => "RUNNING",
        (state, _) if !state.is_final() => "PREP",
        (_, FinalStatus::Succeeded) => "SUCCEEDED",
        (_, FinalStatus::Killed) => "KILLED",
        _ => "FAILED",
    }
}
