//! `ryarn app`.

use std::time::{Duration, SystemTime};

use clap::Subcommand;
use ryarn_proto::time::now_millis;
use ryarn_proto::{Application, ApplicationId, ApplicationState};
use serde_json::{Value, json};

use super::{Format, resources_json, table};
use crate::follow::succeeded;
use crate::progress::{counters_text, phases_text};
use crate::terminal::one_line;
use crate::{Client, Error, note, printable};

/// A command about applications.
#[derive(Debug, Subcommand)]
pub enum AppCommand {
    /// List applications, finished ones too, oldest first
    List {
        /// List only those in these states: ACCEPTED, RUNNING, FINISHED, FAILED, KILLED
        #[arg(long = "state", value_name = "STATE,...", value_delimiter = ',', value_parser = parse_state)]
        states: Vec<ApplicationState>,
        /// How to print.
        #[command(flatten)]
        format: Format,
    },
    /// Show an application's state, progress and counters, and why it waits or failed
    Status(Target),
    /// Follow an application to its end; exit with 0 if it succeeded, 1 if it failed, 3 if it was killed
    Wait(Target),
    /// Kill an application, and wait until it has been cleaned up
    Kill(Target),
    /// Take an application, with its containers, to another queue
    Move {
        /// The application, and how to print it.
        #[command(flatten)]
        target: Target,
        /// The queue's name
        queue: String,
    },
}

/// The application that a command is about.
#[derive(Debug, clap::Args)]
pub struct Target {
    /// The application's id, such as application_1700000000000_0001
    app: ApplicationId,
    #[command(flatten)]
    format: Format,
}

fn parse_state(text: &str) -> Result<ApplicationState, &'static str> {
    ApplicationState::from_name(text)
        .filter(|&state| state != ApplicationState::Unspecified)
        .ok_or("the states are NEW, NEW_SAVING, SUBMITTED, ACCEPTED, RUNNING, FINISHED, FAILED and KILLED")
}

pub(super) async fn run(client: &Client, command: AppCommand) -> Result<(), Error> {
    match command {
        AppCommand::List { states, format } => {
            let applications = client.applications(&states).await?;
            format.print(applications.iter().map(summary_json).collect(), listing(&applications))
        }
        AppCommand::Status(Target { app, format }) => {
            let application = client.application(app).await?;
            format.print(full_json(&application), details(&application))
        }
        AppCommand::Wait(Target { app, format }) => {
            let application = client.show_until_final(app, None).await?;
            format.print(full_json(&application), format!("{app} {}", final_status(&application)))?;
            succeeded(application).map(drop)
        }
        AppCommand::Move { target: Target { app, format }, queue } => {
            client.move_to(app, &queue).await?;
            let application = client.application(app).await?;
            format.print(full_json(&application), format!("{app} is in the queue {}", application.queue))
        }
        AppCommand::Kill(Target { app, format }) => {
            client.kill(app).await?;
            let application = client.until_final(app, drop).await?;
            if application.state() != ApplicationState::Killed {
                note(&format!("{app} ended before it could be killed."));
            }
            format.print(full_json(&application), format!("{app} {}", final_status(&application)))
        }
    }
}

fn state(application: &Application) -> &'static str {
    application.state().name()
}

fn final_status(application: &Application) -> &'static str {
    application.final_status().name()
}

fn time_text(unix_millis: u64) -> String {
    /// RFC 3339 has no form for later times.
    const YEAR_10000: u64 = 253_402_300_800_000;
    match unix_millis {
        1..YEAR_10000 => {
            let time = SystemTime::UNIX_EPOCH + Duration::from_millis(unix_millis);
            humantime::format_rfc3339_seconds(time).to_string()
        }
        _ => String::new(),
    }
}

fn elapsed_text(application: &Application) -> String {
    let end = match application.finished_at {
        0 => now_millis(),
        millis => millis,
    };
    match Duration::from_millis(end.saturating_sub(application.submitted_at)) {
        short if short.as_secs() < 60 => format!("{:.2}s", short.as_secs_f64()),
        long => humantime::format_duration(Duration::from_secs(long.as_secs())).to_string(),
    }
}

fn listing(applications: &[Application]) -> String {
    let rows = applications.iter().map(|application| {
        [
            application.id.unwrap_or_default().to_string(),
            application.name.clone(),
            application.user.clone(),
            application.queue.clone(),
            state(application).into(),
            final_status(application).into(),
            elapsed_text(application),
            phases_text(application.report.as_ref()),
        ]
    });
    table(["ID", "NAME", "USER", "QUEUE", "STATE", "FINAL-STATUS", "ELAPSED", "PROGRESS"], rows)
}

fn details(application: &Application) -> String {
    let report = application.report.clone().unwrap_or_default();
    let containers = match (application.running_containers, &application.allocated) {
        (count @ 1.., Some(allocated)) => format!("{count} ({allocated})"),
        _ => String::new(),
    };
    let fields = [
        ("Application", application.id.unwrap_or_default().to_string()),
        ("Name", one_line(&application.name)),
        ("Type", one_line(&application.r#type)),
        ("User", application.user.clone()),
        ("Queue", application.queue.clone()),
        ("State", state(application).into()),
        ("Final status", final_status(application).into()),
        ("Progress", phases_text(Some(&report))),
        ("Attempt", application.attempt.to_string()),
        ("Containers", containers),
        ("Submitted", time_text(application.submitted_at)),
        ("Finished", time_text(application.finished_at)),
        ("Elapsed", elapsed_text(application)),
        ("Notices", report.notices.join("\n")),
        ("Own pages", report.tracking_url.clone()),
        ("Diagnostics", application.diagnostics.clone()),
    ];
    const INDENT: usize = 14;
    let next_line = format!("\n{:INDENT$}", "");
    let mut lines: Vec<String> = (fields.iter().filter(|(_, value)| !value.is_empty()))
        .map(|(name, value)| {
            format!("{:INDENT$}{}", format!("{name}:"), value.trim_end().replace('\n', &next_line))
        })
        .collect();
    if !report.counters.is_empty() {
        lines.push(counters_text(&report.counters));
    }
    printable(&lines.join("\n"))
}

fn summary_json(application: &Application) -> Value {
    let phases = application.report.iter().flat_map(|report| &report.phases);
    let phases = phases.map(|phase| json!({ "name": phase.name, "progress": phase.progress }));
    json!({
        "id": application.id.unwrap_or_default().to_string(),
        "name": application.name,
        "type": application.r#type,
        "user": application.user,
        "queue": application.queue,
        "state": state(application),
        "final_status": final_status(application),
        "diagnostics": application.diagnostics,
        "submitted_at": application.submitted_at,
        "finished_at": Some(application.finished_at).filter(|&millis| millis > 0),
        "attempt": application.attempt,
        "running_containers": application.running_containers,
        "allocated": resources_json(application.allocated.as_ref()),
        "phases": phases.collect::<Value>(),
    })
}

fn full_json(application: &Application) -> Value {
    let report = application.report.clone().unwrap_or_default();
    let mut full = summary_json(application);
    full["tracking_url"] = json!(Some(report.tracking_url).filter(|url| !url.is_empty()));
    full["notices"] = json!(report.notices);
    full["counters"] = json!({});
    for counter in report.counters {
        full["counters"][counter.group][counter.name] = counter.value.into();
    }
    full
}

#[cfg(test)]
mod tests {
    use ryarn_proto::{Counter, Report};

    use super::*;

    #[test]
    fn json_has_hadoops_state_names_and_counters_by_group() {
        let counters = vec![Counter { group: "G".into(), name: "n".into(), value: 7 }];
        let json = full_json(&Application {
            state: parse_state("running").unwrap().into(),
            report: Some(Report { counters, ..Report::default() }),
            ..Application::default()
        });
        assert_eq!((&json["state"], &json["counters"]["G"]["n"]), (&json!("RUNNING"), &json!(7)));
    }

    #[test]
    fn hostile_fields_neither_panic_nor_reach_the_terminal() {
        let application = Application {
            name: "\x1b[2J".into(),
            diagnostics: "\x07".into(),
            state: 99,
            submitted_at: u64::MAX,
            ..Application::default()
        };
        assert!(!(details(&application) + &listing(&[application])).contains(['\x1b', '\x07']));
    }
}
