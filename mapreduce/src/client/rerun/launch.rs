//! Standing in for a node: the folders, files and environment of a task that is rerun, and its process.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use prost::Message;
use ryarn_client::{Error, Interrupts};
use ryarn_proto::{ArchiveFormat, container_env};
use ryarn_storage::{Location, SECRET};
use tempfile::TempDir;

use super::{Attempt, DEBUGGER_VARIABLE, Debugger, RERUN_VARIABLE};
use crate::client::request::SideFile;
use crate::client::{Console, Event, Planned};
use crate::program::{VERSION_VARIABLE, end_with_parent};
use crate::streaming;
use crate::wire::{PLAN_FILE, Plan, TaskPlan, WORKER_COMMAND};

const SIDE_FILES: &str = "files";
const SECRETS: &str = "secrets";
const SHARED: &str = "shared";
/// What a node gives is executable too.
const PRIVATE: u32 = 0o700;

/// Runs one task of a planned job to its end, and discards what it writes.
pub(in crate::client) fn rerun(
    planned: &Planned,
    output: &Location,
    attempt: &Attempt,
    debugger: Option<&Debugger>,
    console: &mut Console,
) -> Result<()> {
    let (maps, summary) = (planned.splits.len(), planned.summary());
    let tasks = if attempt.is_map { maps } else { planned.tasks.reducers as usize };
    ensure!(
        (attempt.task as usize) < tasks,
        "{attempt} is no task of this job ({summary}); give the input and settings that it failed with"
    );
    console.tell(Event::Note(&format!("Rerunning {attempt} of {}: {summary}.", planned.tasks.job)));
    let mut interrupts = Interrupts::listen()?;
    let node = Node::lay_out(planned, output)?;

    let words = node.worker_words(attempt)?;
    let mut task = match debugger {
        Some(debugger) if planned.tasks.job != streaming::NAME => debugger.around(&words)?,
        _ => command_of(&words),
    };
    task.envs(debugger.map(|debugger| (DEBUGGER_VARIABLE, debugger.to_string())));
    if !attempt.is_map {
        console.tell(Event::Note("Running the maps here first, to make its input."));
        let width = node.maps_at_once()?.min(maps);
        let share = |first: usize| {
            let mut command = command_of(&words);
            command.args([first, width].map(|number| number.to_string()));
            node.contain(command, &format!("maps-{first}"), true)
        };
        let status = run_all((0..width).map(share).collect::<Result<_>>()?, Some(&mut interrupts))?;
        ensure!(
            status.success(),
            Error::Failed(format!("the input of {attempt} could not be made ({status})"))
        );
    }
    // In a debugger, Ctrl-C means something else.
    let interrupts = debugger.is_none().then_some(&mut interrupts);
    let status = run_all(vec![node.contain(task, "task", attempt.is_map)?], interrupts)?;
    ensure!(status.success(), Error::Failed(format!("the rerun of {attempt} ended with {status}")));
    if debugger.is_none() {
        console.tell(Event::Note(&format!("{attempt} has succeeded here. Its output was discarded.")));
    }
    Ok(())
}

fn command_of(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Runs the commands side by side, until all have succeeded or one is seen to fail.
fn run_all(commands: Vec<Command>, mut interrupts: Option<&mut Interrupts>) -> Result<ExitStatus> {
    let interrupted = || Error::Killed("the rerun was interrupted".into());
    let spawn = |command: Command| {
        let program = command.get_program().to_owned();
        tokio::process::Command::from(command).spawn().with_context(|| format!("cannot run {program:?}"))
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut children = commands.into_iter().map(spawn).collect::<Result<Vec<_>>>()?;
        let first_failure = async {
            for child in &mut children {
                let status = child.wait().await?;
                // Ctrl-C reaches the task too, whose end may be seen first.
                ensure!(status.signal() != Some(Signal::SIGINT as i32), interrupted());
                if !status.success() {
                    return Ok(status);
                }
            }
            Ok(ExitStatus::default())
        };
        let end = tokio::select! {
            biased;
            Some(_) = async { interrupts.as_mut()?.next().await.ok() } => Err(interrupted().into()),
            status = first_failure => status,
        };
        for child in &mut children {
            let _ = child.kill().await;
        }
        end
    })
}

/// A temporary folder with all that a node has for a job's containers.
struct Node<'a> {
    planned: &'a Planned,
    root: TempDir,
}

impl<'a> Node<'a> {
    fn lay_out(planned: &'a Planned, output: &Location) -> Result<Self> {
        // `/tmp` is often in memory, and tasks spill.
        let parent = env::var_os("TMPDIR").filter(|folder| !folder.is_empty()).unwrap_or("/var/tmp".into());
        let mut root = tempfile::Builder::new();
        root.prefix("ryarn-rerun-").permissions(Permissions::from_mode(PRIVATE));
        let root = fs::canonicalize(parent).and_then(|parent| root.tempdir_in(parent));
        let node = Self { planned, root: root.context("cannot make a folder for the task; set TMPDIR")? };
        [SECRETS, SHARED].iter().try_for_each(|folder| fs::create_dir(node.path(folder)))?;
        planned.storage.secret().iter().try_for_each(|it| fs::write(node.path(SECRETS).join(SECRET), it))?;
        let tasks = Some(TaskPlan { output: output.to_bytes(), ..planned.tasks.clone() });
        let plan = Plan { tasks, splits: planned.splits.clone(), ..Plan::default() };
        fs::write(node.path(PLAN_FILE), plan.encode_to_vec())?;
        for (name, file) in &planned.side_files {
            let place = with_folders(&node.path(SIDE_FILES), name)?;
            localize(file, &place)
                .with_context(|| format!("cannot give the task {}", file.path.display()))?;
        }
        Ok(node)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn worker_words(&self, attempt: &Attempt) -> Result<[OsString; 4]> {
        let (program, plan) = (env::current_exe()?, self.path(PLAN_FILE));
        Ok([program.into(), WORKER_COMMAND.into(), plan.into(), attempt.to_string().into()])
    }

    fn maps_at_once(&self) -> Result<usize> {
        let by_memory =
            (nix::sys::sysinfo::sysinfo()?.ram_total() >> 21) / self.planned.tuning.map_size.memory_mib;
        Ok(thread::available_parallelism()?.get().min(by_memory as usize).max(1))
    }

    /// Gives a command a working folder, and a container's variables on top of the user's own.
    fn contain(&self, mut command: Command, name: &str, is_map: bool) -> Result<Command> {
        let (folder, tuning) = (self.path(name), &self.planned.tuning);
        fs::create_dir(&folder)?;
        for name in self.planned.side_files.keys() {
            symlink(self.path(SIDE_FILES).join(name), with_folders(&folder, name)?)?;
        }
        let size = if is_map { &tuning.map_size } else { &tuning.reduce_size };
        command
            .current_dir(&folder)
            .envs(["PWD", "TMPDIR"].map(|name| (name, &folder)))
            .envs([container_env::NODE, container_env::HOST].map(|name| (name, "localhost")))
            .env(container_env::MEMORY_MIB, size.memory_mib.to_string())
            .env(container_env::SECRETS_DIR, self.path(SECRETS))
            .env(container_env::SHARED_DIR, self.path(SHARED))
            .env(RERUN_VARIABLE, "1")
            .env_remove(VERSION_VARIABLE);
        end_with_parent(&mut command);
        Ok(command)
    }
}

/// The path of a side file, whose name may have folders.
fn with_folders(root: &Path, name: &str) -> Result<PathBuf> {
    let is_inside = name.split('/').all(|part| !matches!(part, "" | "." | ".."));
    ensure!(is_inside, "the side file {name:?} needs a relative name without . or ..");
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    Ok(path)
}

fn localize(file: &SideFile, place: &Path) -> Result<()> {
    let [program, from, to] = match file.archive {
        ArchiveFormat::None => {
            fs::copy(&file.path, place)?;
            return make_executable(place);
        }
        ArchiveFormat::Zip => ["unzip", "-qo", "-d"],
        ArchiveFormat::Tar => ["tar", "-xf", "-C"],
        ArchiveFormat::TarGzip => ["tar", "-xzf", "-C"],
    };
    fs::create_dir(place)?;
    let status = Command::new(program).arg(from).arg(&file.path).arg(to).arg(place).status();
    let status = status.with_context(|| format!("unpacking it takes `{program}`; install that"))?;
    ensure!(status.success(), "{program} ended with {status}");
    make_executable(place)
}

fn make_executable(path: &Path) -> Result<()> {
    if path.is_symlink() {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(PRIVATE))?;
    fs::read_dir(path).into_iter().flatten().try_for_each(|entry| make_executable(&entry?.path()))
}
