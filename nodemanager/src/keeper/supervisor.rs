//! A supervisor: runs one container at a time, as its parent and subreaper, until nothing is left of it.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, setsid};
use ryarn_proto::exit_status::ABORTED;
use ryarn_proto::{Completion, ContainerId};

use super::fixtures::Fixtures;
use super::limits::Limits;
use super::log_sink::LogSink;
use super::protocol::{News, Order, Peer, Run};
use super::spawn::{SpawnError, Spawner};
use super::work_folder::WorkFolder;
use super::{exits, process_tree, wait_for_input};
use crate::layout::Layout;
use crate::lifecycle::completion;
use crate::logs::STREAMS;

/// How long a container has between SIGTERM and SIGKILL.
const TERMINATION_GRACE: Duration = Duration::from_secs(1);
/// The daemon hears of new output at once, but no more often than this.
const OUTPUT_NEWS_INTERVAL: Duration = Duration::from_millis(50);
/// An idle supervisor then closes its last application's files, which may have been removed.
const FIXTURES_KEPT: Duration = Duration::from_secs(1);
const OUTPUT_BUFFER_BYTES: usize = 64 << 10;
/// Enough reads to empty the largest pipe, in case a process outside the container holds it and writes on.
const FINAL_READS: usize = 16;

/// Runs the containers that the keeper sends, until it hangs up.
pub fn serve(layout: &Layout, keeper: Peer) {
    if let Ok(mut supervisor) = Supervisor::new(layout, keeper) {
        while let Ok(run) = supervisor.next_run() {
            supervisor.supervise(&run);
        }
    }
}

struct Supervisor<'a> {
    layout: &'a Layout,
    keeper: Peer,
    child_signals: SignalFd,
    spawner: Spawner,
    fixtures: Option<Fixtures>,
    buffer: Vec<u8>,
}

impl<'a> Supervisor<'a> {
    fn new(layout: &'a Layout, keeper: Peer) -> io::Result<Self> {
        // Its containers take turns in one `setsid` group. One for each would cost a scheduling group too.
        setsid()?;
        prctl::set_child_subreaper(true)?;
        prctl::set_name(c"ryarn-container")?;
        // A signal meant for all of ryarn ends the keeper. The supervisor stays to end its container.
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP])
            .thread_block()?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let child_signals = SignalFd::with_flags(&Signal::SIGCHLD.into(), flags)?;
        Ok(Self {
            layout,
            keeper,
            child_signals,
            spawner: Spawner::new()?,
            fixtures: None,
            buffer: vec![0; OUTPUT_BUFFER_BYTES],
        })
    }

    fn next_run(&mut self) -> io::Result<Run> {
        loop {
            match self.keeper.inbox.take::<Order>()? {
                Some(Order { run: Some(run), .. }) => return Ok(run),
                Some(_) => {} // A stop that crossed the last container's exit.
                None => {
                    let deadline = self.fixtures.is_some().then(|| Instant::now() + FIXTURES_KEPT);
                    // A plain read would also be woken when the keeper takes the last news.
                    if wait_for_input([self.keeper.socket.as_fd()], deadline)?[0] {
                        self.keeper.read()?;
                    } else {
                        self.fixtures = None;
                    }
                }
            }
        }
    }

    fn supervise(&mut self, run: &Run) {
        let news = self.run_to_end(run).unwrap_or_else(|SpawnError { exit_status, cause }| {
            let exit = completion(run.tenant.container, exit_status, cause);
            exits::record(self.layout, &exit);
            News { exit: Some(exit), ..News::default() }
        });
        self.keeper.send(&news);
    }

    fn run_to_end(&mut self, run: &Run) -> Result<News, SpawnError> {
        let id = run.tenant.container;
        let mut fixtures = Fixtures::prepare(self.fixtures.take(), self.layout, run)?;
        let work = WorkFolder::prepare(run)?;
        let log = |index: usize| LogSink::new(self.layout.log(id, STREAMS[index]), &fixtures.pipes[index]);
        let (logs, limits) = ([log(0)?, log(1)?], Limits::new(run)?);
        let cgroup = limits.cgroup.as_ref().map(|cgroup| cgroup.folder());
        let mut container = Container {
            id,
            leader: self.spawner.spawn(run, work.path, logs.each_ref().map(LogSink::inlet), cgroup)?,
            logs,
            limits,
            wait_status: None,
            has_processes: true,
            verdict: None,
            kill_at: None,
            has_untold_output: false,
            tell_output_at: Instant::now(),
        };
        self.see_out(&mut container);
        let are_pipes_empty = self.drain(&mut container);
        let (exit, wrote) = (container.completion(), container.has_untold_output.then_some(id));
        drop(container);

        exits::append(&fixtures.exits, &exit);
        let published = fixtures.has_published();
        // A failure may come of a folder that was removed, so the next container has them made anew.
        self.fixtures = (are_pipes_empty && exit.exit_status == 0).then_some(fixtures);
        Ok(News { wrote, exit: Some(exit), untouched: work.is_untouched(), published })
    }

    /// Returns when none of the container's processes is left.
    fn see_out(&mut self, container: &mut Container) {
        if let Err(error) = self.watch(container) {
            container.condemn(ABORTED, format!("its supervisor failed: {error}"));
        }
        if container.has_processes {
            container.limits.cgroup.iter().for_each(|cgroup| cgroup.kill());
            process_tree::kill_descendants(&[]);
        }
    }

    /// Copies the last of the output, and says whether that was all.
    fn drain(&mut self, container: &mut Container) -> bool {
        (0..FINAL_READS).any(|_| {
            let ready = wait_for_input(container.logs.each_ref().map(LogSink::outlet), Some(Instant::now()));
            ready.is_ok_and(|ready| !container.copy_output(&ready, &mut self.buffer))
        })
    }

    fn watch(&mut self, container: &mut Container) -> io::Result<()> {
        let mut keeper_lives = true;
        loop {
            while let Some(order) = self.keeper.inbox.take::<Order>()? {
                if let Some(verdict) = order.stop {
                    container.terminate(verdict.exit_status, verdict.diagnostics);
                }
            }
            let [stdout, stderr] = container.logs.each_ref().map(LogSink::outlet);
            let keeper = keeper_lives.then(|| self.keeper.socket.as_fd());
            let sources = [stdout, stderr, self.child_signals.as_fd()].into_iter().chain(keeper);
            let ready = wait_for_input(sources, container.next_deadline())?;
            let now = Instant::now();

            container.copy_output(&ready, &mut self.buffer);
            if ready[2] {
                self.child_signals.read_signal()?;
                container.reap();
            }
            if container.is_over(now) || container.exceeds_memory(now) {
                return Ok(());
            }
            if container.has_untold_output && container.tell_output_at <= now {
                self.keeper.send(&News { wrote: Some(container.id), ..News::default() });
                container.has_untold_output = false;
                container.tell_output_at = now + OUTPUT_NEWS_INTERVAL;
            }
            if keeper_lives && ready[3] && self.keeper.read().is_err() {
                keeper_lives = false;
                container.terminate(ABORTED, "stopped because the node's keeper process was killed".into());
            }
        }
    }
}

struct Container<'a> {
    id: ContainerId,
    /// The first process, which leads a process group.
    leader: Pid,
    logs: [LogSink<'a>; 2],
    limits: Limits,
    /// The leader's, once it is reaped.
    wait_status: Option<i32>,
    has_processes: bool,
    /// The status and cause to report, if the container did not end by itself.
    verdict: Option<(i32, String)>,
    kill_at: Option<Instant>,
    has_untold_output: bool,
    tell_output_at: Instant,
}

impl Container<'_> {
    fn next_deadline(&self) -> Option<Instant> {
        let tell_at = self.has_untold_output.then_some(self.tell_output_at);
        [self.kill_at, self.limits.check_at, tell_at].into_iter().flatten().min()
    }

    fn copy_output(&mut self, ready: &[bool], buffer: &mut [u8]) -> bool {
        let mut copied = false;
        for (log, _) in self.logs.iter_mut().zip(ready).filter(|(_, ready)| **ready) {
            log.copy(buffer);
            copied = true;
        }
        self.has_untold_output |= copied;
        copied
    }

    fn reap(&mut self) {
        loop {
            let mut status = 0;
            // SAFETY: `status` outlives the call. nix's wrapper loses a child killed by a real-time signal.
            match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
                pid if pid == self.leader.as_raw() => self.wait_status = self.wait_status.or(Some(status)),
                1.. => {}
                none => break self.has_processes = none == 0,
            }
        }
    }

    /// A container ends with its leader. After SIGTERM, though, a wrapper script is often the first to die,
    /// so the rest of its group gets the grace too.
    fn is_over(&self, now: Instant) -> bool {
        match self.kill_at {
            None => self.wait_status.is_some(),
            Some(_) if !self.has_processes => true,
            Some(deadline) => {
                deadline <= now || (self.wait_status.is_some() && killpg(self.leader, None).is_err())
            }
        }
    }

    fn condemn(&mut self, exit_status: i32, cause: String) {
        self.verdict.get_or_insert((exit_status, cause));
    }

    fn terminate(&mut self, exit_status: i32, cause: String) {
        if self.kill_at.is_none() {
            self.condemn(exit_status, cause);
            self.kill_at = Some(Instant::now() + TERMINATION_GRACE);
            // The leader is not reaped yet, so the group's id is still ours. A frozen process must wake to die.
            let _ = killpg(self.leader, Signal::SIGTERM);
            let _ = killpg(self.leader, Signal::SIGCONT);
        }
    }

    fn exceeds_memory(&mut self, now: Instant) -> bool {
        self.limits.check(now).map(|(exit_status, cause)| self.condemn(exit_status, cause)).is_some()
    }

    fn completion(&mut self) -> Completion {
        let own_end = || self.limits.explain(describe(self.wait_status.unwrap_or(libc::SIGKILL)));
        let (exit_status, mut diagnostics) = self.verdict.take().unwrap_or_else(own_end);
        let tail = self.logs[1].tail();
        if exit_status != 0 && !tail.is_empty() {
            diagnostics = format!("{diagnostics}\nIts stderr ends:\n{tail}");
        }
        let [stdout_bytes, stderr_bytes] = self.logs.each_ref().map(|log| log.bytes);
        Completion { stdout_bytes, stderr_bytes, ..completion(self.id, exit_status, diagnostics) }
    }
}

fn describe(wait_status: i32) -> (i32, String) {
    if libc::WIFSIGNALED(wait_status) {
        let number = libc::WTERMSIG(wait_status);
        let name =
            Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |name| name.to_string());
        return (128 + number, format!("killed by {name}"));
    }
    match libc::WEXITSTATUS(wait_status) {
        0 => (0, String::new()),
        code => (code, format!("exited with code {code}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_adds_128() {
        assert_eq!(describe(libc::SIGKILL), (137, "killed by SIGKILL".into()));
        assert_eq!(describe(40), (168, "killed by signal 40".into()));
        assert_eq!(describe(3 << 8), (3, "exited with code 3".into()));
    }
}
