//! The Streaming command, from its words to its exit status.

use std::ffi::OsString;
use std::io::Write;

use anyhow::Result;
use ryarn_client::{Cluster, Error};
use ryarn_storage::{Storage, is_secret, read_configuration};

use super::arguments::{Arguments, USAGE};
use super::keys::{self, CACHE_ARCHIVES, CACHE_FILES, INPUT_FOLDERS, OUTPUT_FOLDER, USER};
use super::spec::Spec;
use super::tasks::{NAME, job};
use crate::client::{Console, Event, JobOptions, Programs};
use crate::program::OWN_EXECUTABLE;
use crate::settings::{
    COMPRESS_OUTPUT, JOB_NAME, MAP_MEMORY, OUTPUT_CODEC, QUEUE, REDUCE_MEMORY, REDUCES, TASK_TIMEOUT, Tuning,
};
use crate::{Driver, Request, Settings};

const BAD_USAGE_OR_FAILED: u8 = 1;
/// Hadoop's status for missing input, an existing output, and a cluster that refuses or does not answer.
const NOT_LAUNCHED: u8 = 5;

/// Runs a Streaming command line to its end, and returns the exit status that Hadoop would.
///
/// `cluster` is called once the input and output have been checked. `show` gets all that there is to tell; without
/// it, ryarn's usual lines go to stderr.
/// The running executable must be `ryarn`, since it is shipped as the master and the workers.
pub fn run(
    arguments: Vec<OsString>,
    cluster: impl FnOnce() -> Result<Cluster, Error>,
    show: Option<&mut dyn FnMut(Event)>,
) -> u8 {
    let mut console = Console::new(show.map(|show| show as _));
    let prepared = site_defaults()
        .and_then(|site| Arguments::read(arguments.clone(), site))
        .and_then(|read| read.map(|read| prepare(read, &mut console)).transpose());
    let (request, output, options) = match prepared {
        Ok(Some(prepared)) => prepared,
        Ok(None) => return std::io::stdout().write_all(USAGE.as_bytes()).map_or(BAD_USAGE_OR_FAILED, |()| 0),
        Err(error) => {
            console.tell(Event::Error(&format!("{error:#}")));
            return BAD_USAGE_OR_FAILED;
        }
    };
    let programs = Programs { ryarn: OWN_EXECUTABLE.into(), own: None };
    let mut driver = Driver::new(vec![job()], options, Vec::new(), programs, cluster);
    driver.console = console;
    driver.command = ["mr".into(), "streaming".into()].into_iter().chain(arguments).collect();
    let outcome = driver.conduct(|driver| {
        driver.run(NAME, request, &output)?;
        driver.console.tell(Event::Output(&keys::as_url(&output).to_string_lossy()));
        Ok(())
    });
    outcome.map_or(if driver.has_begun { BAD_USAGE_OR_FAILED } else { NOT_LAUNCHED }, |()| 0)
}

/// The storage layer reads the site's other files itself.
fn site_defaults() -> Result<Vec<(String, String)>> {
    let folder = Storage::from_environment(Settings::default().0).site_folder();
    let file = folder.map(|folder| folder.join("mapred-site.xml")).filter(|file| file.exists());
    Ok(file.as_deref().map(read_configuration).transpose()?.into_iter().flatten().collect())
}

/// The request, the output's URL, and the options that are no settings.
fn prepare(arguments: Arguments, console: &mut Console) -> Result<(Request, OsString, JobOptions)> {
    let Arguments { inputs, output, mut settings, shipped, options, is_verbose, warnings } = arguments;
    warnings.iter().for_each(|warning| console.tell(Event::Warning(warning)));
    // Hadoop's own defaults say -1, for a size that follows from the JVM's heap.
    for key in [MAP_MEMORY, REDUCE_MEMORY] {
        if settings.text(key).is_some_and(|size| size.trim() == "-1") {
            settings.unset(key);
        }
    }
    // Sites often name a codec that few of their jobs use.
    if !settings.flag(COMPRESS_OUTPUT, false)? {
        settings.unset(OUTPUT_CODEC);
    }
    let (tuning, storage) = (Tuning::new(&settings)?, Storage::from_environment(&settings.0));
    let reducers = tuning.reducers.unwrap_or(1);
    Spec::new(&settings, reducers)?;

    let locate =
        |written: &String| storage.locate_as_hadoop(written).map(|location| location.url().into_os_string());
    let (inputs, output) = (inputs.iter().map(locate).collect::<Result<Vec<_>, _>>()?, locate(&output)?);
    let shown = |url: &OsString| keys::as_url(url).to_string_lossy().into_owned();
    let cached = |is_archive: bool| {
        let files = shipped.iter().filter(|file| file.is_archive == is_archive);
        files.map(|file| format!("{}#{}", file.location, file.name)).collect::<Vec<_>>().join(",")
    };
    // Scripts find these in their environment, whether they were given or not.
    let stated = [
        (REDUCES, reducers.to_string()),
        (MAP_MEMORY, tuning.map_size.memory_mib.to_string()),
        (REDUCE_MEMORY, tuning.reduce_size.memory_mib.to_string()),
        (TASK_TIMEOUT, tuning.task_timeout_millis.to_string()),
        (JOB_NAME, settings.text(JOB_NAME).unwrap_or(NAME).into()),
        (QUEUE, settings.text(QUEUE).unwrap_or_default().trim().into()),
        (USER, storage.user()),
        (INPUT_FOLDERS, inputs.iter().map(shown).collect::<Vec<_>>().join(",")),
        (OUTPUT_FOLDER, shown(&output)),
        (CACHE_FILES, cached(false)),
        (CACHE_ARCHIVES, cached(true)),
    ];
    stated.iter().for_each(|(key, value)| keys::set(&mut settings, key, value));
    if is_verbose {
        let public = settings.0.iter().filter(|(key, _)| !is_secret(key));
        public.for_each(|(key, value)| console.tell(Event::Note(&format!("{key}={value}"))));
    }
    let request =
        settings.0.iter().fold(Request::files(inputs), |request, (key, value)| request.set(key, value));
    let request = shipped.iter().try_fold(request, |request, file| file.add_to(request, &storage))?;
    Ok((request, output, options))
}
