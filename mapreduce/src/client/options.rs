//! The options that every job takes.

use std::ffi::OsString;

use clap::{Args, Parser};
use ryarn_client::Key;

use super::rerun::{Debugger, Target};
use crate::Settings;
use crate::settings::{QUEUE, REDUCES};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Job options")]
pub(crate) struct JobOptions {
    /// How many reducers to run [default: chosen from the size of the input]
    #[arg(long, value_name = "N", overrides_with = "reducers")]
    pub reducers: Option<u32>,
    /// The queue to run in
    #[arg(long, value_name = "QUEUE", overrides_with = "queue")]
    pub queue: Option<String>,
    /// A setting, by Hadoop's name or one of the job's own
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = parse_setting)]
    pub settings: Vec<(String, String)>,
    /// Print the application's id, and leave it running
    #[arg(long, overrides_with = "detach")]
    pub detach: bool,
    /// If your job with this key runs or has succeeded, follow that one instead of submitting another
    #[arg(long, overrides_with = "key")]
    pub key: Option<Key>,
    /// Run only this attempt's task, on this machine, and discard its output
    #[arg(long, value_name = "ATTEMPT", overrides_with = "rerun")]
    pub rerun: Option<Target>,
    /// Rerun it under gdb, lldb, pdb, or any command such as 'strace -f'
    #[arg(long, value_name = "COMMAND", overrides_with = "debugger")]
    pub debugger: Option<Debugger>,
}

/// The long options that take a value.
const WITH_VALUE: [&str; 5] = ["--reducers", "--queue", "--key", "--rerun", "--debugger"];

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("write it as key=value")?;
    Ok((key.trim().into(), value.into()))
}

impl JobOptions {
    /// Takes the options out of a program's arguments, and leaves the program its own, whatever they are.
    pub fn extract(
        mut arguments: impl Iterator<Item = OsString>,
    ) -> Result<(Self, Vec<OsString>), clap::Error> {
        #[derive(Parser)]
        #[command(name = "ryarn mr exec PROGRAM", no_binary_name = true)]
        struct Extracted {
            #[command(flatten)]
            options: JobOptions,
        }

        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        while let Some(argument) = arguments.next() {
            let text = argument.to_string_lossy().into_owned();
            let has_value = text.split_once('=').is_some_and(|(name, _)| WITH_VALUE.contains(&name));
            match &*text {
                "--" => theirs.extend(&mut arguments),
                name if name == "-D" || WITH_VALUE.contains(&name) => {
                    ours.extend([argument].into_iter().chain(arguments.next()))
                }
                text if text == "--detach" || text.starts_with("-D") || has_value => ours.push(argument),
                _ => theirs.push(argument),
            }
        }
        Ok((Extracted::try_parse_from(ours)?.options, theirs))
    }

    /// What [`Self::extract`] reads as these options.
    pub fn to_arguments(&self) -> Vec<String> {
        let mut arguments: Vec<_> =
            self.settings.iter().map(|(key, value)| format!("-D{key}={value}")).collect();
        arguments.extend(self.reducers.map(|reducers| format!("--reducers={reducers}")));
        arguments.extend(self.queue.iter().map(|queue| format!("--queue={queue}")));
        arguments.extend(self.key.iter().map(|key| format!("--key={key}")));
        arguments.extend(self.rerun.iter().map(|target| format!("--rerun={target}")));
        arguments.extend(self.debugger.iter().map(|debugger| format!("--debugger={debugger}")));
        arguments.extend(self.detach.then(|| "--detach".into()));
        arguments
    }

    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        self.settings.iter().for_each(|(key, value)| settings.set(key, value));
        self.reducers.iter().for_each(|reducers| settings.set(REDUCES, reducers));
        self.queue.iter().for_each(|queue| settings.set(QUEUE, queue));
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_keeps_the_arguments_that_are_not_job_options() {
        let arguments = "--top 3 in -Da=b=c --reducers 2 out -D mapred.reduce.tasks=9 -- --detach";
        let (options, own) = JobOptions::extract(arguments.split(' ').map(OsString::from)).unwrap();
        assert_eq!(own, ["--top", "3", "in", "out", "--detach"]);
        let (again, _) = JobOptions::extract(options.to_arguments().into_iter().map(OsString::from)).unwrap();
        let settings = again.settings();
        assert_eq!(
            (settings.text("a"), settings.text(REDUCES), again.detach),
            (Some("b=c"), Some("2"), false)
        );
    }
}
