//! `yarn logs`.

use ryarn_client::{Client, one_line};
use ryarn_proto::{ApplicationId, ContainerId, LogChunk};

use super::{Options, parse_id};
use crate::commands::output::{Outcome, Stdout, Stop};

pub const USAGE: &str = "\
usage: yarn logs -applicationId ID [-containerId ID] [-am ALL|-1|ATTEMPT,...]
                 [-log_files stdout,stderr|ALL] [-size BYTES|-BYTES]";
/// The cluster knows an application's owner, and caps its logs, so the last two have no effect.
pub const OPTIONS: &[&str] =
    &["applicationId", "containerId", "am", "log_files", "logFiles", "size", "appOwner", "size_limit_mb"];

/// Which logs to print.
struct Choice<'a> {
    container: Option<ContainerId>,
    /// If set, only the masters of these attempts, or of all if there are none.
    masters: Option<Vec<u32>>,
    names: Vec<&'a str>,
}

impl Choice<'_> {
    fn includes(&self, container: ContainerId, name: &str) -> bool {
        let is_master = |attempts: &Vec<u32>| {
            container.is_master() && (attempts.is_empty() || attempts.contains(&container.attempt))
        };
        self.container.is_none_or(|wanted| wanted == container)
            && self.masters.as_ref().is_none_or(is_master)
            && (self.names.is_empty()
                || self.names.iter().any(|&wanted| [name, "ALL", ".*"].contains(&wanted)))
    }
}

/// One log, whose length must be known before it is printed.
struct Log {
    container: ContainerId,
    name: String,
    node: String,
    content: Vec<u8>,
}

impl Log {
    /// `size` keeps so many bytes of the start, or of the end if it is negative.
    fn print(&self, size: i64, out: &mut Stdout) {
        let (name, length) = (one_line(&self.name), self.content.len());
        let kept = length.min(size.unsigned_abs().try_into().unwrap_or(usize::MAX));
        let title = format!("Container: {} on {}", self.container, one_line(&self.node));
        out.line(format!("{title}\nLogAggregationType: LOCAL\n{}", "=".repeat(title.len())));
        out.line(format!("LogType:{name}\nLogLength:{length}\nLogContents:"));
        out.text(if size < 0 { &self.content[length - kept..] } else { &self.content[..kept] });
        let end = format!("End of LogType:{name}");
        out.line(format!("\n{end}\n{}\n", "*".repeat(end.len() + 50)));
    }
}

pub async fn run(client: &Client, options: &Options, out: &mut Stdout) -> Outcome {
    let container = options.optional("containerId")?.map(str::parse::<ContainerId>);
    let container = container.transpose().map_err(Stop::refused)?;
    let id = match container {
        Some(container) if !options.has("applicationId") => container.application_id(),
        _ => parse_id(&options.values::<1>("applicationId")?[0])?,
    };
    let size = options.optional("size")?.map_or(Ok(i64::MAX), str::parse);
    let size = size.map_err(|_| options.misuse("-size takes a number of bytes"))?;
    let masters = if options.has("am") { Some(attempts(client, id, options).await?) } else { None };
    let choice =
        Choice { container, masters, names: [options.list("log_files"), options.list("logFiles")].concat() };

    let mut current: Option<Log> = None;
    let take = |node, LogChunk { container, name, data }| {
        let container = container.unwrap_or_default();
        if choice.includes(container, &name) {
            if let Some(whole) = current.take_if(|log| (log.container, &log.name) != (container, &name)) {
                whole.print(size, out);
            }
            current.get_or_insert(Log { container, name, node, content: Vec::new() }).content.extend(data);
        }
    };
    let read = client.read_logs(id, take).await;
    current.iter().for_each(|last| last.print(size, out));
    read?;
    current
        .map(|_| 0)
        .ok_or_else(|| Stop::refused(format!("Can not find any such log for the application: {id}")))
}

async fn attempts(client: &Client, id: ApplicationId, options: &Options) -> Result<Vec<u32>, Stop> {
    let mut attempts = Vec::new();
    for word in options.list("am") {
        attempts.push(match word {
            _ if word.eq_ignore_ascii_case("ALL") => return Ok(Vec::new()),
            "-1" => client.application(id).await?.attempt,
            _ => word
                .parse()
                .map_err(|_| options.misuse("-am takes ALL, -1 for the latest, or attempts' numbers"))?,
        });
    }
    Ok(attempts)
}
