//! A supervisor: runs one container at a time, as its parent and subreaper, until nothing is left of it.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use ryarn_proto::exit_status::{ABORTED, OVER_MEMORY};
use ryarn_proto::{Completion, ContainerId};

use super::log_sink::LogSink;
use super::protocol::{News, Order, Peer, Run};
use super::spawn::{SpawnError, Spawner};
use super::{exits, process_tree, wait_for_input, work_folder};
use crate::layout::Layout;
use crate::lifecycle::completion;
use crate::logs::STREAMS;

/// How long a container has between SIGTERM and SIGKILL.
const TERMINATION_GRACE: Duration = Duration::from_secs(1);
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// An excess must be seen twice, since a process that is about to exec shows its parent's memory as well.
const MEMORY_RECHECK_DELAY: Duration = Duration::from_millis(20);
/// The daemon hears of new output at once, but no more often than this.
const OUTPUT_NEWS_INTERVAL: Duration = Duration::from_millis(50);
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
    buffer: Vec<u8>,
}

impl<'a> Supervisor<'a> {
    fn new(layout: &'a Layout, keeper: Peer) -> io::Result<Self> {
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
            spawner: Spawner::new(),
            buffer: vec![0; OUTPUT_BUFFER_BYTES],
        })
    }

    fn next_run(&mut self) -> io::Result<Run> {
        loop {
            match self.keeper.inbox.take::<Order>()? {
                Some(Order { run: Some(run), .. }) => return Ok(run),
                Some(_) => {} // A stop that crossed the last container's exit.
                None => self.keeper.read()?,
            }
        }
    }

    fn supervise(&mut self, run: &Run) {
        let id = run.tenant.container;
        let (exit, wrote) = match self.start(run) {
            Ok(container) => self.see_out(container),
            Err(SpawnError { exit_status, cause }) => (completion(id, exit_status, cause), false),
        };
        exits::record(self.layout, &exit);
        // A folder with files in it may take long to remove, so that is left to the daemon.
        let swept = std::fs::remove_dir(self.layout.work(id)).is_ok();
        let published = self.layout.has_published(id.application_id());
        self.keeper.send(&News { wrote: wrote.then_some(id), exit: Some(exit), swept, published });
    }

    fn start(&mut self, run: &Run) -> Result<Container, SpawnError> {
        let id = run.tenant.container;
        let work = work_folder::create(self.layout, run)?;
        let [stdout, stderr] = STREAMS.map(|stream| LogSink::new(self.layout.log(id, stream), &run.account));
        let logs = [stdout?, stderr?];
        let leader = self.spawner.spawn(run, &work, logs.each_ref().map(LogSink::inlet))?;
        let now = Instant::now();
        Ok(Container {
            id,
            leader,
            logs,
            memory_limit: run.tenant.size.memory_mib.saturating_mul(1 << 20),
            check_memory_at: now + MEMORY_CHECK_INTERVAL,
            was_over_limit: false,
            wait_status: None,
            has_processes: true,
            verdict: None,
            kill_at: None,
            has_untold_output: false,
            tell_output_at: now,
        })
    }

    /// Returns how the container ended, and whether the daemon has yet to hear of some output.
    fn see_out(&mut self, mut container: Container) -> (Completion, bool) {
        if let Err(error) = self.watch(&mut container) {
            container.condemn(ABORTED, format!("its supervisor failed: {error}"));
        }
        if container.has_processes {
            process_tree::kill_descendants(&[]);
        }
        for _ in 0..FINAL_READS {
            let ready = wait_for_input(container.logs.each_ref().map(LogSink::outlet), Some(Instant::now()));
            if !container.copy_output(&ready.unwrap_or_default(), &mut self.buffer) {
                break;
            }
        }
        (container.completion(), container.has_untold_output)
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
            let ready = wait_for_input(sources, Some(container.next_deadline()))?;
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

struct Container {
    id: ContainerId,
    /// The first process, which leads a process group.
    leader: Pid,
    logs: [LogSink; 2],
    memory_limit: u64,
    check_memory_at: Instant,
    was_over_limit: bool,
    /// The leader's, once it is reaped.
    wait_status: Option<i32>,
    has_processes: bool,
    /// The status and cause to report, if the container did not end by itself.
    verdict: Option<(i32, String)>,
    kill_at: Option<Instant>,
    has_untold_output: bool,
    tell_output_at: Instant,
}

impl Container {
    fn next_deadline(&self) -> Instant {
        let others = [self.kill_at, self.has_untold_output.then_some(self.tell_output_at)];
        others.into_iter().flatten().fold(self.check_memory_at, Instant::min)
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
        if now < self.check_memory_at {
            return false;
        }
        let excess = process_tree::memory_if_over(self.memory_limit);
        if let Some(used) = excess.filter(|_| self.was_over_limit) {
            let cause = format!(
                "killed for running beyond its memory limit: {} of {} physical memory used; ask for more memory",
                hadoop_size(used),
                hadoop_size(self.memory_limit)
            );
            self.condemn(OVER_MEMORY, cause);
            return true;
        }
        self.was_over_limit = excess.is_some();
        self.check_memory_at =
            now + if self.was_over_limit { MEMORY_RECHECK_DELAY } else { MEMORY_CHECK_INTERVAL };
        false
    }

    fn completion(&mut self) -> Completion {
        let own_end = || describe(self.wait_status.unwrap_or(libc::SIGKILL));
        let (exit_status, mut diagnostics) = self.verdict.take().unwrap_or_else(own_end);
        let tail = self.logs[1].tail();
        if exit_status != 0 && !tail.is_empty() {
            diagnostics = format!("{diagnostics}\nIts stderr ends:\n{tail}");
        }
        completion(self.id, exit_status, diagnostics)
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

/// Writes a size as Hadoop's memory kills do, since tools and people search for those words.
fn hadoop_size(bytes: u64) -> String {
    let (unit, name) = if bytes >= 1 << 30 { (1u64 << 30, "GB") } else { (1 << 20, "MB") };
    format!("{} {name}", (bytes as f64 / unit as f64 * 10.0).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_in_hadoop() {
        assert_eq!([3 << 29, 1 << 30, 512 << 20].map(hadoop_size), ["1.5 GB", "1 GB", "512 MB"]);
    }

    #[test]
    fn a_signal_adds_128() {
        assert_eq!(describe(libc::SIGKILL), (137, "killed by SIGKILL".into()));
        assert_eq!(describe(40), (168, "killed by signal 40".into()));
        assert_eq!(describe(3 << 8), (3, "exited with code 3".into()));
    }
}
