//! `hadoop jar` and `hadoop classpath`, where the home names Hadoop's jars.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ryarn_storage::{NO_SETTINGS, Storage, expand, read_configuration};

use super::home::java::{CLASSPATH_KEY, TOKEN_FILE};
use super::output::Stop;
use crate::container::{OPEN_MODULES, TOKEN_VARIABLE};

pub const HOW_TO_CONFIGURE: &str =
    "Hadoop's own jars are not configured: name them with `ryarn hadoop-home DIR --classpath 'JARS/*'`";

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The configuration's folder, Hadoop's jars and the user's own, unless the jars are not configured.
pub fn classpath() -> Result<Option<String>, Stop> {
    let folder = Storage::from_environment(NO_SETTINGS).site_folder();
    let Some(folder) = folder.filter(|folder| folder.join("yarn-site.xml").exists()) else { return Ok(None) };
    let keys = read_configuration(&folder.join("yarn-site.xml")).map_err(Stop::refused)?;
    let Some(listed) = keys.get(CLASSPATH_KEY).filter(|listed| !listed.trim().is_empty()) else {
        return Ok(None);
    };
    let listed = expand(listed, |name| keys.get(name).cloned());
    let entries = [folder.display().to_string()]
        .into_iter()
        .chain(listed.split(',').map(str::trim).filter(|entry| !entry.starts_with('$')).map(String::from));
    Ok(Some(Vec::from_iter(entries.chain(variable("HADOOP_CLASSPATH"))).join(":")))
}

/// Becomes Hadoop's own `RunJar`, or says why not.
pub fn run_jar(classpath: &str, words: &[String]) -> Stop {
    let java = variable("JAVA_HOME").map_or(PathBuf::from("java"), |home| Path::new(&home).join("bin/java"));
    let options = [Some(OPEN_MODULES.into()), variable("HADOOP_OPTS"), variable("HADOOP_CLIENT_OPTS")];
    let mut command = Command::new(&java);
    command.args(options.iter().flatten().flat_map(|options| options.split_whitespace()));
    command.args(["-cp", classpath, "org.apache.hadoop.util.RunJar"]).args(words);
    if let (None, Some(home)) = (variable(TOKEN_VARIABLE), variable("HADOOP_HOME")) {
        command.env(TOKEN_VARIABLE, Path::new(&home).join(TOKEN_FILE));
    }
    let cause = command.exec();
    Stop::refused(format!("cannot run {}: {cause}; install Java, or set JAVA_HOME", java.display()))
}
