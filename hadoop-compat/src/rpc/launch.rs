//! From Hadoop's launch context to a native launch.
//!
//! The node localizes the files as for any container. All else is left to [`crate::container`], which runs
//! first in the container, with its user's rights and no more.

use std::collections::BTreeMap;
use std::path::Path;

use prost::Message;
use ryarn_hadoop_wire::credentials::Credentials;
use ryarn_hadoop_wire::{ContainerPlan, LocalResource, NamedResource, Pair, Url};
use ryarn_proto::launch_file::Source;
use ryarn_proto::{ArchiveFormat, Launch, LaunchFile, container_env};

use super::fault::Fault;
use super::tokens::DELEGATION_KIND;
use crate::container::{OWN_FOLDER, PLAN_SECRET, SUBCOMMAND};

/// To a container that is starting, the node's own executable.
const NODES_RYARN: &str = "/proc/self/exe";
// Hadoop's types of resource.
pub const ARCHIVE: i32 = 1;
pub const FILE: i32 = 2;
pub const PATTERN: i32 = 3;

/// The plan still has the launch's files.
pub fn native(mut plan: ContainerPlan, user: &str) -> Result<Launch, Fault> {
    // Frameworks pass on all the tokens that they find.
    let mut credentials = Credentials::parse(&plan.launch.tokens)?;
    credentials.tokens.retain(|(_, token)| token.kind != DELEGATION_KIND);
    plan.launch.tokens = credentials.to_bytes();

    let mut files = Vec::new();
    for resource in std::mem::take(&mut plan.launch.resources) {
        add_files(resource, &mut files, &mut plan.spread);
    }
    let mut storage = plan.site.hdfs.clone();
    storage.insert("user.name".into(), user.into());
    let storage = serde_json::Value::from_iter(storage).to_string();
    Ok(Launch {
        argv: vec![NODES_RYARN.into(), SUBCOMMAND.into()],
        env: BTreeMap::from([(container_env::HADOOP_PORT.into(), String::new())]),
        files,
        secrets: BTreeMap::from([
            (PLAN_SECRET.into(), plan.encode_to_vec()),
            (ryarn_storage::SECRET.into(), storage.into()),
        ]),
    })
}

fn add_files(resource: NamedResource, files: &mut Vec<LaunchFile>, spread: &mut Vec<Pair>) {
    let LocalResource { url, timestamp, r#type } = resource.resource;
    let name = Vec::from_iter(resource.name.split('/').filter(|part| !matches!(*part, "" | "."))).join("/");
    // As in Hadoop, an archive with a strange suffix is a plain file.
    let format =
        ryarn_client::archive_format(url.file.as_ref()).ok().filter(|_| matches!(r#type, ARCHIVE | PATTERN));
    let mut add = |name, format: Option<ArchiveFormat>| {
        files.push(LaunchFile {
            name,
            source: Some(Source::Url(text(&url))),
            archive: format.unwrap_or_default().into(),
            modified_at: timestamp.try_into().unwrap_or(0),
        })
    };
    let aside = format!("{OWN_FOLDER}/{}", spread.len());
    if name.rsplit('/').next() == Some("*") {
        add(aside.clone(), format);
        spread.push(Pair { key: aside, value: ".".into() });
    } else if r#type == PATTERN && url.file.to_lowercase().ends_with(".jar") {
        // A folder with the jar, and what is in it.
        add(format!("{name}/{}", Path::new(&url.file).file_name().unwrap_or_default().display()), None);
        add(aside.clone(), format);
        spread.push(Pair { key: aside, value: name });
    } else {
        add(name, format);
    }
}

fn text(Url { scheme, host, port, file }: &Url) -> String {
    match (&**scheme, port) {
        ("" | "file", _) => file.clone(),
        (_, 1..) => format!("{scheme}://{host}:{port}{file}"),
        _ => format!("{scheme}://{host}{file}"),
    }
}

#[cfg(test)]
mod tests {
    use ryarn_hadoop_wire::{LaunchContext, Token};

    use super::*;

    fn translate(launch: LaunchContext) -> (Launch, ContainerPlan) {
        let launch = native(ContainerPlan { launch, ..ContainerPlan::default() }, "ann").unwrap();
        let plan = ContainerPlan::decode(&*launch.secrets[PLAN_SECRET]).unwrap();
        (launch, plan)
    }

    #[test]
    fn the_users_token_stays_behind_and_others_go_on() {
        let token = |kind: &str| (kind.into(), Token { kind: kind.into(), ..Token::default() });
        let tokens =
            Credentials { tokens: vec![token(DELEGATION_KIND), token("mapreduce.job")], secrets: vec![] }
                .to_bytes();
        let (_, plan) = translate(LaunchContext { tokens, ..LaunchContext::default() });
        assert_eq!(Credentials::parse(&plan.launch.tokens).unwrap().tokens, [token("mapreduce.job")]);
    }

    #[test]
    fn each_kind_of_resource_gets_hadoops_place() {
        let resource = |name: &str, file: &str, r#type| {
            let url = Url { scheme: "hdfs".into(), host: "ns".into(), port: -1, file: file.into() };
            NamedResource { name: name.into(), resource: LocalResource { url, timestamp: 0, r#type } }
        };
        let resources = vec![
            resource("./a", "/a.zip", FILE),
            resource("b", "/b.TGZ", ARCHIVE),
            resource("c", "/c.7z", ARCHIVE),
            resource("libjars/*", "/libjars", FILE),
            resource("job.jar", "/job.jar", PATTERN),
        ];
        let (launch, plan) = translate(LaunchContext { resources, ..LaunchContext::default() });
        let places = Vec::from_iter(launch.files.iter().map(|file| (&*file.name, file.archive)));
        assert_eq!(
            places,
            [("a", 0), ("b", 3), ("c", 0), (".hadoop/0", 0), ("job.jar/job.jar", 0), (".hadoop/1", 1)]
        );
        assert_eq!(launch.files[0].source, Some(Source::Url("hdfs://ns/a.zip".into())));
        let spread = Vec::from_iter(plan.spread.iter().map(|pair| (&*pair.key, &*pair.value)));
        assert_eq!(spread, [(".hadoop/0", "."), (".hadoop/1", "job.jar")]);
    }
}
