//! The keeper's own loop: it hands containers to supervisors, and passes their news to the daemon.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, dup2_stdin, fork, setsid};
use ryarn_proto::exit_status::{ABORTED, KILLED_BY_RESOURCEMANAGER};
use ryarn_proto::{ApplicationId, Completion};
use ryarn_storage::failed_to;

use super::protocol::{Greeting, News, Order, Peer, Run, SOCKET, Tenant, VERSION, as_path};
use super::{exits, process_tree, supervisor, wait_for_input};
use crate::cgroup;
use crate::layout::{Layout, has_entries};
use crate::lifecycle::completion;

/// How many supervisors are kept waiting for a container.
const SPARE_SUPERVISORS: usize = 4;

/// The hidden subcommand `ryarn keeper STATE_DIR`, which a NodeManager starts with a socket as its standard
/// input. It forks, so call it before any thread exists.
pub fn keeper_main(args: Vec<OsString>) -> ExitCode {
    let (Ok([root]), Ok(socket)) = (<[OsString; 1]>::try_from(args), take_socket()) else {
        eprintln!("`ryarn keeper` is started by a NodeManager; run `ryarn nodemanager` instead");
        return ExitCode::FAILURE;
    };
    let layout = Layout { root: root.into() };
    let mut daemon = Peer::new(socket);
    let (_lock, listener) = match settle_in(&layout) {
        Ok(settled) => settled,
        Err(error) => {
            daemon.send(&Greeting {
                version: VERSION,
                failure: Some(error.to_string()),
                tenants: Vec::new(),
            });
            return ExitCode::FAILURE;
        }
    };
    let mut keeper = Keeper {
        layout,
        listener: Some(listener),
        daemon: None,
        grace: Duration::ZERO,
        abandon_at: None,
        supervisors: Vec::new(),
    };
    keeper.greet(daemon);
    if keeper.serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Takes the socket off standard input, which containers then inherit as `/dev/null`, and closes whatever
/// else the daemon's own parent let leak.
fn take_socket() -> io::Result<UnixStream> {
    // SAFETY: nothing in this process has opened a descriptor yet. Old kernels lack the call, harmlessly.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr()?;
    dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket)
}

fn settle_in(layout: &Layout) -> io::Result<(File, UnixListener)> {
    // Its own session keeps the terminal's Ctrl-C and hang-up away.
    setsid()?;
    prctl::set_child_subreaper(true)?;
    prctl::set_name(c"ryarn-keeper")?;
    for inherited in Signal::iterator().filter(|&inherited| inherited != Signal::SIGPIPE) {
        // SAFETY: the default action runs none of our code. SIGKILL and SIGSTOP refuse, and need no reset.
        let _ = unsafe { signal(inherited, SigHandler::SigDfl) };
    }
    // Relative names, because a socket's path must be short.
    let private = layout.private();
    std::env::set_current_dir(&private).map_err(failed_to("enter", &private))?;
    // Supervisors share the lock, so this waits until a dead keeper's containers are all gone.
    let lock = File::create("keeper.lock").and_then(|lock| lock.lock().map(|()| lock));
    let lock = lock.map_err(failed_to("take the keeper's lock in", &private))?;
    let _ = fs::remove_file(SOCKET);
    let listener = UnixListener::bind(Path::new(SOCKET)).map_err(failed_to("listen in", &private))?;
    Ok((lock, listener))
}

/// A session keyring survives a change of account, so the daemon's would show its keys to every user, and
/// each user's to the others. Where the kernel refuses this call, it refuses a container's too.
fn leave_keyring() {
    // SAFETY: a null name asks for a new keyring, and the kernel reads nothing else.
    unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<u8>()) };
}

enum Duty {
    Spare,
    Busy(Box<Tenant>),
    Leaving,
}

struct Supervisor {
    pid: Pid,
    peer: Peer,
    duty: Duty,
    /// It serves one account only, so that nothing that a container can change of it reaches another user.
    uid: Option<u32>,
    /// The application that it is set up for.
    last: Option<ApplicationId>,
}

impl Supervisor {
    fn tenant(&self) -> Option<&Tenant> {
        if let Duty::Busy(tenant) = &self.duty { Some(tenant) } else { None }
    }

    fn is_spare(&self) -> bool {
        matches!(self.duty, Duty::Spare)
    }

    fn stop(&mut self, verdict: Completion) {
        // Its container may have frozen it.
        let _ = kill(self.pid, Signal::SIGCONT);
        self.peer.send(&Order { stop: Some(verdict), ..Order::default() });
    }

    fn dismiss(&mut self) {
        let _ = self.peer.socket.shutdown(Shutdown::Write);
        self.duty = Duty::Leaving;
    }
}

struct Keeper {
    layout: Layout,
    /// Absent once the keeper is winding down.
    listener: Option<UnixListener>,
    daemon: Option<Peer>,
    grace: Duration,
    abandon_at: Option<Instant>,
    supervisors: Vec<Supervisor>,
}

impl Keeper {
    fn serve(&mut self) -> io::Result<()> {
        while self.listener.is_some() || !self.supervisors.is_empty() {
            // The next daemon is let in only when all of the last one's orders have been read.
            let daemon = self.daemon.as_ref().map(|daemon| daemon.socket.as_fd());
            let door = daemon.or(self.listener.as_ref().map(AsFd::as_fd));
            let supervisors = self.supervisors.iter().map(|supervisor| supervisor.peer.socket.as_fd());
            let mut ready = wait_for_input(supervisors.chain(door), self.abandon_at)?;
            let door_is_ready = ready.drain(self.supervisors.len()..).any(|ready| ready);

            for index in (0..ready.len()).rev().filter(|&index| ready[index]) {
                if self.hear_supervisor(index).is_err() {
                    self.bury(index);
                }
            }
            if door_is_ready {
                self.answer_door();
            }
            let expired = self.abandon_at.is_some_and(|deadline| deadline <= Instant::now());
            if self.daemon.is_none() && (expired || self.tenants().next().is_none()) {
                self.wind_down("its NodeManager was gone for longer than `restart_grace`");
            }
        }
        Ok(())
    }

    fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.supervisors.iter().filter_map(Supervisor::tenant)
    }

    fn greet(&mut self, mut daemon: Peer) {
        daemon.send(&Greeting {
            version: VERSION,
            tenants: self.tenants().cloned().collect(),
            failure: None,
        });
        self.daemon = Some(daemon);
        self.abandon_at = None;
    }

    fn answer_door(&mut self) {
        if self.daemon.is_none() {
            if let Some(Ok((socket, _))) = self.listener.as_ref().map(UnixListener::accept) {
                self.greet(Peer::new(socket));
            }
        } else if self.hear_daemon().is_err() {
            self.daemon = None;
            self.abandon_at = Instant::now().checked_add(self.grace);
        }
    }

    fn hear_daemon(&mut self) -> io::Result<()> {
        self.daemon.as_mut().map_or(Ok(()), Peer::read)?;
        while let Some(daemon) = &mut self.daemon
            && let Some(order) = daemon.inbox.take::<Order>()?
        {
            self.grace = order.grace_millis.map_or(self.grace, Duration::from_millis);
            if let (Some(soft), Ok((_, hard))) = (order.open_files, getrlimit(Resource::RLIMIT_NOFILE)) {
                let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.min(hard), hard);
            }
            if let Some(run) = order.run {
                self.run(run);
            }
            if let Some(verdict) = order.stop {
                let runs_it = |tenant: &Tenant| Some(tenant.container) == verdict.container;
                // With none, the container's exit has crossed the order.
                if let Some(its) = self.supervisors.iter_mut().find(|one| one.tenant().is_some_and(runs_it)) {
                    its.stop(verdict);
                }
            }
            if order.retire {
                self.wind_down("its NodeManager was shut down");
            }
        }
        Ok(())
    }

    fn run(&mut self, run: Run) {
        let uid = run.account.credentials.as_ref().map(|credentials| credentials.uid);
        let application = Some(run.tenant.container.application_id());
        let spares = self.supervisors.iter().enumerate().filter(|(_, one)| one.is_spare() && one.uid == uid);
        let best = spares.max_by_key(|(_, one)| one.last == application).map(|(index, _)| index);
        match best.map_or_else(|| self.fork_supervisor(uid), Ok) {
            Ok(index) => {
                let supervisor = &mut self.supervisors[index];
                supervisor.duty = Duty::Busy(Box::new(run.tenant.clone()));
                supervisor.last = Some(run.tenant.container.application_id());
                supervisor.peer.send(&Order { run: Some(run), ..Order::default() });
            }
            Err(error) => self.abort(&run.tenant, format!("cannot fork its supervisor: {error}")),
        }
    }

    fn fork_supervisor(&mut self, uid: Option<u32>) -> io::Result<usize> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the keeper has one thread, so the child may do anything.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => {
                self.supervisors.push(Supervisor {
                    pid: child,
                    peer: Peer::new(ours),
                    duty: Duty::Spare,
                    uid,
                    last: None,
                });
                Ok(self.supervisors.len() - 1)
            }
            ForkResult::Child => {
                // Copies of these sockets would hide the keeper's death from those at their other ends.
                drop((ours, self.listener.take(), self.daemon.take(), std::mem::take(&mut self.supervisors)));
                if uid.is_some() {
                    leave_keyring();
                }
                supervisor::serve(&self.layout, Peer::new(theirs));
                std::process::exit(0)
            }
        }
    }

    fn hear_supervisor(&mut self, index: usize) -> io::Result<()> {
        self.supervisors[index].peer.read()?;
        while let Some(news) = self.supervisors[index].peer.inbox.take::<News>()? {
            self.tell(&news);
            if news.exit.is_some() {
                self.rest(index);
            }
        }
        Ok(())
    }

    /// Keeps a supervisor whose container is gone. If there are too many, another account's goes first.
    fn rest(&mut self, index: usize) {
        if self.listener.is_none() {
            return self.supervisors[index].dismiss();
        }
        self.supervisors[index].duty = Duty::Spare;
        let uid = self.supervisors[index].uid;
        if self.supervisors.iter().filter(|one| one.is_spare()).count() > SPARE_SUPERVISORS {
            let other = self.supervisors.iter().position(|one| one.is_spare() && one.uid != uid);
            self.supervisors[other.unwrap_or(index)].dismiss();
        }
    }

    /// Reaps a supervisor that has closed its socket. If it had a container, those processes are now ours.
    fn bury(&mut self, index: usize) {
        let Supervisor { pid, peer, duty, .. } = self.supervisors.swap_remove(index);
        drop(peer);
        let _ = waitpid(pid, None);
        if let Duty::Busy(tenant) = duty {
            let _ = tenant.cgroup.as_deref().map(as_path).map(cgroup::destroy);
            process_tree::kill_descendants(&Vec::from_iter(self.supervisors.iter().map(|other| other.pid)));
            self.abort(&tenant, "its supervisor process was killed".into());
        }
    }

    fn abort(&mut self, tenant: &Tenant, cause: String) {
        let exit = completion(tenant.container, ABORTED, cause);
        exits::record(&self.layout, &exit);
        let published = tenant.place.shared().any(has_entries);
        self.tell(&News { exit: Some(exit), published, ..News::default() });
    }

    fn tell(&mut self, news: &News) {
        if let Some(daemon) = &mut self.daemon {
            daemon.send(news);
        }
    }

    fn wind_down(&mut self, why: &str) {
        self.abandon_at = None;
        if self.listener.take().is_none() {
            return;
        }
        for supervisor in &mut self.supervisors {
            match supervisor.tenant().map(|tenant| tenant.container) {
                Some(id) => supervisor.stop(completion(
                    id,
                    KILLED_BY_RESOURCEMANAGER,
                    format!("stopped because {why}"),
                )),
                None => supervisor.dismiss(),
            }
        }
    }
}
