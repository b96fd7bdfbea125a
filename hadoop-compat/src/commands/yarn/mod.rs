//! The commands that look at a cluster: `yarn application`, `yarn node`, `yarn logs` and `mapred job`.

mod application;
mod counter_names;
mod job;
mod logs;
mod node;
pub(crate) mod options;

use ryarn_client::{Client, Cluster, Error, commands, one_line};
use ryarn_proto::{Application, ApplicationId};

use self::options::Options;
use super::output::{Outcome, Stdout, Stop};

#[derive(Clone, Copy)]
pub enum Subject {
    Application,
    Node,
    Logs,
    Job,
}

pub fn run(subject: Subject, words: &[String], cluster: Result<Cluster, Error>, out: &mut Stdout) -> Outcome {
    let (usage, names) = match subject {
        Subject::Application => (application::USAGE, application::OPTIONS),
        Subject::Node => (node::USAGE, node::OPTIONS),
        Subject::Logs => (logs::USAGE, logs::OPTIONS),
        Subject::Job => (job::USAGE, job::OPTIONS),
    };
    if words.iter().any(|word| matches!(&**word, "-help" | "--help" | "-h")) {
        out.line(usage);
        return Ok(0);
    }
    let options = &Options::parse(words, names, usage)?;
    commands::block_on(async {
        let client = &Client::open(&cluster?.config_path)?;
        Ok(match subject {
            Subject::Application => application::run(client, options, out).await,
            Subject::Node => node::run(client, options, out).await,
            Subject::Logs => logs::run(client, options, out).await,
            Subject::Job => job::run(client, options, out).await,
        })
    })?
}

fn parse_id(text: &str) -> Result<ApplicationId, Stop> {
    text.parse().map_err(Stop::refused)
}

/// `None` if the cluster has no such application.
async fn find(client: &Client, id: ApplicationId) -> Result<Option<Application>, Error> {
    match client.application(id).await {
        // Other refusals are about the caller, and they would meet a listing too.
        Err(refusal @ Error::Refused(_)) => {
            let is_listed = client.applications(&[]).await?.iter().any(|listed| listed.id == Some(id));
            if is_listed { Err(refusal) } else { Ok(None) }
        }
        found => found.map(Some),
    }
}

/// A line of one of Hadoop's tables: cells aligned to the right, with tabs between them.
fn row<const N: usize>(widths: [usize; N], cells: [&str; N]) -> String {
    let cells = widths.iter().zip(cells).map(|(&width, cell)| format!("{:>width$}", one_line(cell)));
    cells.collect::<Vec<_>>().join("\t")
}

/// One of Hadoop's reports: a title, and indented fields.
fn report(out: &mut Stdout, title: &str, fields: &[(&str, String)]) {
    out.line(format!("{title} : "));
    for (name, value) in fields {
        out.line(format!("\t{name} : {value}"));
    }
    out.line("");
}
