//! `yarn application`.

use ryarn_client::{Client, one_line};
use ryarn_proto::{Application, ApplicationId, ApplicationState};

use super::{Options, find, parse_id, report, row};
use crate::commands::output::{Outcome, REFUSED, Stdout};
use crate::vocabulary::{ALL_STATES, LIVE_STATES, tracking_url};

pub const USAGE: &str = "\
usage: yarn application -list [-appStates STATE,...|ALL] [-appTypes TYPE,...]
       yarn application -status ID
       yarn application -kill ID...
       yarn application -movetoqueue ID -queue QUEUE
       yarn application -appId ID -changeQueue QUEUE";
pub const OPTIONS: &[&str] =
    &["list", "appStates", "appTypes", "status", "kill", "movetoqueue", "queue", "appId", "changeQueue"];

const WIDTHS: [usize; 9] = [30, 20, 20, 10, 10, 18, 18, 15, 35];

pub async fn run(client: &Client, options: &Options, out: &mut Stdout) -> Outcome {
    match options.action(&["list", "status", "kill", "movetoqueue", "changeQueue"])? {
        "list" => list(client, options, out).await,
        "status" => {
            let [id] = options.values("status")?;
            let Some(application) = find(client, parse_id(id)?).await? else {
                out.line(format!("Application with id '{id}' doesn't exist in RM or Timeline Server."));
                return Ok(REFUSED);
            };
            status(&application, out);
            Ok(0)
        }
        "kill" => {
            let ids = options.list("kill").into_iter().map(parse_id).collect::<Result<Vec<_>, _>>()?;
            if ids.is_empty() {
                return Err(options.misuse("-kill needs an application's id"));
            }
            // As in Hadoop, one application that exists makes it a success.
            let mut status = REFUSED;
            for id in ids {
                status = status.min(kill(client, id, out).await?);
            }
            Ok(status)
        }
        action => {
            let (id, queue) = if action == "changeQueue" { ("appId", action) } else { (action, "queue") };
            let ([id], [queue]) = (options.values(id)?, options.values(queue)?);
            move_to(client, parse_id(id)?, queue, out).await
        }
    }
}

async fn list(client: &Client, options: &Options, out: &mut Stdout) -> Outcome {
    let names = options.list("appStates");
    let parse = |name: &str| {
        ApplicationState::from_name(name)
            .ok_or_else(|| options.misuse(&format!("The application state {name} is invalid.")))
    };
    let mut states = match &names[..] {
        [] => LIVE_STATES.into(),
        names if names.iter().any(|name| name.eq_ignore_ascii_case("ALL")) => ALL_STATES.into(),
        names => names.iter().copied().map(parse).collect::<Result<Vec<_>, _>>()?,
    };
    states.sort();
    states.dedup();
    let types = Vec::from_iter(options.list("appTypes").into_iter().map(str::to_uppercase));
    let mut applications = client.applications(&states).await?;
    applications.retain(|application| types.is_empty() || types.contains(&application.r#type.to_uppercase()));

    out.line(format!(
        "Total number of applications (application-types: [{}], states: [{}] and tags: []):{}",
        types.join(", "),
        Vec::from_iter(states.into_iter().map(|state| state.name())).join(", "),
        applications.len()
    ));
    let header = [
        "Application-Id",
        "Application-Name",
        "Application-Type",
        "User",
        "Queue",
        "State",
        "Final-State",
        "Progress",
        "Tracking-URL",
    ];
    out.line(row(WIDTHS, header));
    for application in &applications {
        let Application { name, r#type, user, queue, .. } = application;
        let (id, progress) = (application.id.unwrap_or_default().to_string(), progress(application));
        let (state, end) = (application.state().name(), application.final_status().name());
        out.line(row(
            WIDTHS,
            [&id, name, r#type, user, queue, state, end, &progress, tracking_url(application)],
        ));
    }
    Ok(0)
}

fn status(application: &Application, out: &mut Stdout) {
    let fields = [
        ("Application-Id", application.id.unwrap_or_default().to_string()),
        ("Application-Name", one_line(&application.name)),
        ("Application-Type", one_line(&application.r#type)),
        ("User", application.user.clone()),
        ("Queue", application.queue.clone()),
        ("Start-Time", application.submitted_at.to_string()),
        ("Finish-Time", application.finished_at.to_string()),
        ("Progress", progress(application)),
        ("State", application.state().name().into()),
        ("Final-State", application.final_status().name().into()),
        ("Tracking-URL", one_line(tracking_url(application))),
        // Its further lines are indented, so that none can pass for a field.
        ("Diagnostics", application.diagnostics.trim_end().replace('\n', "\n\t\t")),
    ];
    report(out, "Application Report", &fields);
}

async fn kill(client: &Client, id: ApplicationId, out: &mut Stdout) -> Outcome {
    match find(client, id).await? {
        None => {
            out.line(format!("Application with id '{id}' doesn't exist in RM."));
            return Ok(REFUSED);
        }
        Some(application) if application.state().is_final() => has_finished(id, out),
        Some(_) => {
            out.line(format!("Killing application {id}"));
            out.flush();
            client.kill(id).await?;
            if client.until_final(id, drop).await?.state() != ApplicationState::Killed {
                has_finished(id, out);
            }
        }
    }
    Ok(0)
}

async fn move_to(client: &Client, id: ApplicationId, queue: &str, out: &mut Stdout) -> Outcome {
    if client.application(id).await?.state().is_final() {
        has_finished(id, out);
    } else {
        out.line(format!("Moving application {id} to queue {queue}"));
        client.move_to(id, queue).await?;
        out.line("Successfully completed move.");
    }
    Ok(0)
}

fn has_finished(id: ApplicationId, out: &mut Stdout) {
    out.line(format!("Application {id} has already finished "));
}

/// The mean of the phases. In Hadoop, whatever has ended is at 100%.
fn progress(application: &Application) -> String {
    format!("{}%", f64::from((application.progress() * 10_000.0) as u16) / 100.0)
}
