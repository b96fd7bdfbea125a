//! `ryarn hadoop-home`: a folder that stands in for a Hadoop installation.

pub(super) mod java;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ryarn_client::{Cluster, note};
use ryarn_storage::{DEFAULT_FS, NO_SETTINGS, Storage, failed_to, read_configuration};

use self::java::{Access, CLASSPATH_KEY, LOOPBACK_FILE, Properties, TOKEN_FILE};
use super::{PROGRAMS, SUBCOMMAND};
use crate::HADOOP_VERSION;
use crate::container::TOKEN_VARIABLE;

pub(crate) const CONFIGURATION: &str = "etc/hadoop";
const CORE_SITE: &str = "core-site.xml";
/// A link to the `client.toml` of the home's cluster, where clients look for one.
const CLUSTER_LINK: &str = "etc/ryarn/client.toml";
const DATA: &str = "data";
const PROPERTY_START: &str = "  <property>\n";
const SITE_END: &str = "</configuration>\n";

/// The arguments of `ryarn hadoop-home`.
#[derive(clap::Args)]
pub struct Options {
    /// The folder to write
    dir: PathBuf,
    /// What hdfs:///path, and a path without a scheme, refer to: a URL or a folder
    ///
    /// Without it, the home uses fs.defaultFS of the $HADOOP_CONF_DIR in force, or else DIR/data.
    #[arg(long, value_name = "URL")]
    default_fs: Option<String>,
    /// Hadoop's own jars, for `hadoop jar` and for Java applications that do not bring them
    ///
    /// A class path, such as 'JARS/*' or what a Hadoop installation's `hadoop classpath` prints. Every node must
    /// have the jars at the same path.
    #[arg(long, value_name = "PATH")]
    classpath: Option<String>,
}

struct File {
    path: PathBuf,
    text: String,
    mode: u32,
    /// The user may have edited it, and that version is as good.
    may_differ: bool,
}

/// Writes what the home lacks, and changes no setting that is there. `cluster` is the one in force.
pub fn write(options: &Options, cluster: Option<Cluster>) -> Result<()> {
    let home = absolute(&options.dir)?;
    ensure!(!home.contains(':'), "{home} has a colon, so it cannot be on a PATH; choose another folder");
    let configuration = Path::new(&home).join(CONFIGURATION);
    let storage = Storage::from_environment(NO_SETTINGS);
    let site = site_in_force(&storage)?.filter(|site| !is_same(site.as_ref(), &configuration));
    let default_fs = choose_default_fs(options, &home, site.is_some().then_some(&storage))?;

    let mut files = programs(&home)?;
    let access = Access::ask(cluster.as_ref());
    let core_site = Vec::from_iter(default_fs.clone().map(|url| (DEFAULT_FS.into(), url)));
    let mut yarn_site = access.as_ref().map(Access::yarn_site).unwrap_or_default();
    let mut mapred_site = access.as_ref().map(|it| it.mapred_site(default_fs.as_deref())).unwrap_or_default();
    if let Some(classpath) = options.classpath.as_deref().map(java::classpath).transpose()? {
        yarn_site.push((CLASSPATH_KEY.into(), classpath.clone()));
        mapred_site.push(("mapreduce.application.classpath".into(), classpath));
        let (path, text) = (configuration.join("log4j.properties"), java::LOGGING.into());
        files.push(File { path, text, mode: 0o644, may_differ: true });
    }
    if access.as_ref().is_ok_and(Access::is_on_loopback) {
        let text = java::loopback_script();
        files.push(File { path: Path::new(&home).join(LOOPBACK_FILE), text, mode: 0o644, may_differ: true });
    }
    // A file must be as ryarn would write it if an option has a say in it.
    for (name, properties, may_differ) in [
        (CORE_SITE, core_site, options.default_fs.is_none()),
        ("hdfs-site.xml", Vec::new(), true),
        ("mapred-site.xml", mapred_site, options.classpath.is_none()),
        ("yarn-site.xml", yarn_site, options.classpath.is_none()),
    ] {
        let included =
            site.as_ref().map(|site| format!("{site}/{name}")).filter(|file| Path::new(file).exists());
        let text = site_file(included.as_deref(), properties);
        files.push(File { path: configuration.join(name), text, mode: 0o644, may_differ });
    }
    let link = Path::new(&home).join(CLUSTER_LINK);
    let cluster = cluster.map(|Cluster { config_path, .. }| {
        config_path.canonicalize().map_err(failed_to("read", &config_path))
    });
    let cluster = cluster.transpose()?.filter(|cluster| !is_same(cluster, &link));
    let conflicts = files.iter().filter(|file| file.conflicts()).map(|file| &file.path);
    if let Some(path) = conflicts.chain(cluster.as_ref().and(Some(&link)).filter(|link| exists(link))).next()
    {
        bail!(
            "{} exists and is not what ryarn would write; remove it, or choose another folder",
            path.display()
        );
    }

    files.iter().try_for_each(File::complete)?;
    if let Some(cluster) = cluster {
        make_parent(&link)?;
        std::os::unix::fs::symlink(cluster, &link).map_err(failed_to("create", &link))?;
    }
    if let Err(why) = access.and_then(|access| access.grant(&home).map_err(|cause| format!("{cause:#}"))) {
        note(&format!("Spark and Java jobs cannot use this home: {why}"));
    }
    prepare_and_describe(&home, &configuration)
}

/// `None` if the site that the home includes has one already.
fn choose_default_fs(options: &Options, home: &str, site: Option<&Storage>) -> Result<Option<String>> {
    let url = match &options.default_fs {
        Some(url) if url.contains(":/") => url.clone(),
        Some(folder) => format!("file://{}", absolute(folder.as_ref())?),
        None if site.map(Storage::default_fs).transpose()?.flatten().is_some() => return Ok(None),
        None => format!("file://{home}/{DATA}"),
    };
    let is_literal = !url.contains("${") && !url.contains(char::is_control) && url.trim() == url;
    ensure!(is_literal, "{url:?} would not survive in {CORE_SITE}; choose another folder with --default-fs");
    let storage = Storage::from_environment([(DEFAULT_FS, &url)]);
    ensure!(storage.default_fs()?.is_some(), "hdfs:/// cannot be this machine's root; name a folder");
    storage.locate("hdfs:///")?;
    Ok(Some(url))
}

impl File {
    fn conflicts(&self) -> bool {
        exists(&self.path)
            && !self.may_differ
            && fs::read(&self.path).ok().as_deref() != Some(self.text.as_bytes())
            && !self.only_adds()
    }

    /// Whether the file that is there merely lacks some settings, as after a run with no cluster or no jars.
    /// Never the core site, where one more setting would change what paths mean.
    fn only_adds(&self) -> bool {
        let Ok(old) = fs::read_to_string(&self.path) else { return false };
        let (Some(old), Some(new)) = (old.strip_suffix(SITE_END), self.text.strip_suffix(SITE_END)) else {
            return false;
        };
        let is_kept = |part| new.split(PROPERTY_START).any(|kept| kept == part);
        !self.path.ends_with(CORE_SITE) && old != new && old.split(PROPERTY_START).all(is_kept)
    }

    fn complete(&self) -> Result<()> {
        if self.only_adds() {
            return Ok(fs::write(&self.path, &self.text).map_err(failed_to("write", &self.path))?);
        }
        if exists(&self.path) {
            return Ok(());
        }
        make_parent(&self.path)?;
        let file = OpenOptions::new().write(true).create_new(true).mode(self.mode).open(&self.path);
        Ok(file
            .and_then(|mut file| file.write_all(self.text.as_bytes()))
            .map_err(failed_to("write", &self.path))?)
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn make_parent(file: &Path) -> Result<()> {
    let folder = file.parent().unwrap_or(file);
    Ok(fs::create_dir_all(folder).map_err(failed_to("create", folder))?)
}

fn absolute(path: &Path) -> Result<String> {
    let absolute: PathBuf = std::path::absolute(path).map_err(failed_to("use", path))?.components().collect();
    absolute
        .to_str()
        .map(String::from)
        .with_context(|| format!("{absolute:?} is not UTF-8; choose another path"))
}

fn site_in_force(storage: &Storage) -> Result<Option<String>> {
    let Some(site) = storage.site_folder() else { return Ok(None) };
    site.metadata().map_err(failed_to("read HADOOP_CONF_DIR,", &site))?;
    absolute(&site).map(Some)
}

/// The commands, `env.sh`, and the jar that tools look for.
fn programs(home: &str) -> Result<Vec<File>> {
    let ryarn = absolute(&std::env::current_exe()?)?;
    let (quoted_home, quoted_ryarn) = (quote(home), quote(&ryarn));
    let file =
        |name: &str, text, mode| File { path: Path::new(home).join(name), text, mode, may_differ: false };
    let launcher = |program: &str| {
        let script = format!(
            r#"#!/bin/sh
# Hadoop's `{program}` command, answered by ryarn. It needs nothing of env.sh, so tasks can run it too.
export HADOOP_HOME={quoted_home}
ryarn={quoted_ryarn}
[ -x "$ryarn" ] || ryarn=ryarn
if [ "$1" = --config ] && [ $# -ge 2 ]; then HADOOP_CONF_DIR=$2; shift 2; fi
# Tools read the output from a pseudo-terminal, so it must be plain there too.
export HADOOP_CONF_DIR="${{HADOOP_CONF_DIR:-$HADOOP_HOME/{CONFIGURATION}}}" TERM=dumb
exec "$ryarn" {SUBCOMMAND} {program} "$@"
"#
        );
        file(&format!("bin/{program}"), script, 0o755)
    };
    let environment = format!(
        r#"# Source this file, and Hadoop's commands and the tools that call them use ryarn.
export HADOOP_HOME={quoted_home}
export HADOOP_CONF_DIR="$HADOOP_HOME/{CONFIGURATION}"
if [ -e "$HADOOP_HOME/{TOKEN_FILE}" ]; then export {TOKEN_VARIABLE}="$HADOOP_HOME/{TOKEN_FILE}"; fi
if [ -e "$HADOOP_HOME/{LOOPBACK_FILE}" ]; then . "$HADOOP_HOME/{LOOPBACK_FILE}"; fi
# Tools look there first.
unset HADOOP_PREFIX
case "$PATH:" in "$HADOOP_HOME/bin:"*) ;; *) export PATH="$HADOOP_HOME/bin${{PATH:+:$PATH}}" ;; esac
"#
    );
    let jar = format!("share/hadoop/tools/lib/hadoop-streaming-{HADOOP_VERSION}.jar");
    let placeholder = "ryarn has Hadoop Streaming built in. This file is for tools that look for its jar.\n";
    let others = [
        file("env.sh", environment, 0o644),
        File { may_differ: true, ..file(&jar, placeholder.into(), 0o644) },
    ];
    Ok(PROGRAMS.into_iter().map(launcher).chain(others).collect())
}

/// One word for a shell, whatever is in it.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The site's file is included rather than copied: it may hold secrets, and it may change.
fn site_file(included: Option<&str>, properties: Properties) -> String {
    let escape = |text: &str| {
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
    };
    let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<configuration>\n");
    if let Some(file) = included.map(escape) {
        text += &format!("  <include xmlns=\"http://www.w3.org/2001/XInclude\" href=\"{file}\"/>\n");
    }
    for (key, value) in properties {
        text += &format!(
            "{PROPERTY_START}    <name>{key}</name>\n    <value>{}</value>\n  </property>\n",
            escape(&value)
        );
    }
    text + SITE_END
}

/// Goes by what the files say now, since some may be the user's.
fn prepare_and_describe(home: &str, configuration: &Path) -> Result<()> {
    let keys = read_configuration(&configuration.join(CORE_SITE))?;
    let storage = Storage::from_environment(keys);
    let default_fs = storage.default_fs()?.unwrap_or("not configured".into());
    let is_local = default_fs.to_lowercase().starts_with("file:");
    if is_local {
        // Where relative paths lead.
        storage.locate_as_hadoop(".")?.make_folders()?;
    }
    let cluster = Path::new(home).join(CLUSTER_LINK).canonicalize().ok();
    let sharing = if is_local && cluster.is_some() { ", which every node must see" } else { "" };
    let cluster = cluster.map_or("the cluster that is configured then, or an embedded one".into(), |file| {
        format!("the cluster of {}", file.display())
    });
    note(&format!(
        "Jobs will run on {cluster}.\nhdfs:/// is {default_fs}{sharing}.\nTo use this home:\n  . {}",
        quote(&format!("{home}/env.sh"))
    ));
    Ok(())
}
