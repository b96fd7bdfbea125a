//! Starting a container's first process.
//!
//! `std::process::Command` falls back to a full fork to change account or signal mask. Here the
//! child borrows the supervisor's memory until it execs, as `posix_spawn`'s does. A child that is
//! created in a cgroup gets a copy instead, since the C library offers no call for both.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, c_char};
use std::io;
use std::num::NonZero;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::ptr::NonNull;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, clone};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, chdir, dup2_stderr, dup2_stdout, setgid, setpgid, setuid};
use ryarn_proto::exit_status::ABORTED;

use super::protocol::Run;
use crate::account::Credentials;

const STACK_BYTES: usize = 128 << 10;
/// The statuses that shells give to a program that they cannot run, or cannot find.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;
/// A program that the daemon has just cached is "busy" while a child that another of its threads forked
/// still holds the descriptor that wrote it. That ends when the child execs.
const BUSY_RETRIES: u32 = 1000;
const BUSY_PAUSE: Duration = Duration::from_millis(2);

/// Why a container never ran.
pub struct SpawnError {
    pub exit_status: i32,
    pub cause: String,
}

impl From<io::Error> for SpawnError {
    fn from(error: io::Error) -> Self {
        Self { exit_status: ABORTED, cause: error.to_string() }
    }
}

pub struct Spawner {
    /// What children run on until they exec.
    stack: Vec<u8>,
    /// Where a child says why it could not exec. The page is shared, so a forked child reaches it too.
    failure: NonNull<Option<Failure>>,
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        let length = const { NonZero::new(size_of::<Option<Failure>>()).unwrap() };
        let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at no fixed address replaces nothing. It lasts as long as the supervisor.
        let page = unsafe { mmap_anonymous(None, length, rights, MapFlags::MAP_SHARED) }?;
        Ok(Self { stack: vec![0; STACK_BYTES], failure: page.cast() })
    }

    /// Starts the program in a new process group, in `work`, writing to `outputs`. The caller has one thread.
    pub fn spawn(
        &mut self,
        run: &Run,
        work: &Path,
        outputs: [BorrowedFd; 2],
        cgroup: Option<BorrowedFd>,
    ) -> Result<Pid, SpawnError> {
        let program = run.argv.first().map_or("", String::as_str);
        let search_path = OsStr::from_bytes(run.env.get("PATH").map_or(&[], Vec::as_slice));
        let is_searched = !program.contains('/');
        let places = if is_searched {
            c_strings(
                std::env::split_paths(search_path)
                    .map(|folder| folder.join(program).into_os_string().into_vec()),
            )?
        } else {
            c_strings([program])?
        };
        let argv = c_strings(run.argv.iter().map(String::as_str))?;
        let env = c_strings(run.env.iter().map(|(name, value)| [name.as_bytes(), b"=", value].concat()))?;
        let child = Child {
            credentials: run.account.credentials.as_ref(),
            work: CString::new(work.as_os_str().as_bytes()).map_err(io::Error::from)?,
            outputs,
            places,
            argv: pointers(&argv),
            env: pointers(&env),
        };
        let mut retries = 0;
        let errno = loop {
            match self.attempt(&child, cgroup) {
                Ok(pid) => return Ok(pid),
                Err(Failure::Exec(Errno::ETXTBSY)) if retries < BUSY_RETRIES => {
                    std::thread::sleep(BUSY_PAUSE)
                }
                Err(Failure::Exec(errno)) => break errno,
                Err(Failure::Setup(step, errno)) => {
                    return Err(io::Error::other(format!("cannot {step}: {}", errno.desc())).into());
                }
            }
            retries += 1;
        };
        let (exit_status, hint) = match errno {
            Errno::ENOENT if is_searched => {
                (NOT_FOUND, format!("; the node's PATH is {}", search_path.display()))
            }
            Errno::ENOENT => (NOT_FOUND, "; it, or the interpreter that it names, is not on the node".into()),
            Errno::ENOEXEC => (CANNOT_RUN, "; build it for this node, or give a script a #! line".into()),
            Errno::EACCES => (CANNOT_RUN, "; check its mode, and that its disk is not mounted noexec".into()),
            _ => (CANNOT_RUN, String::new()),
        };
        Err(SpawnError { exit_status, cause: format!("cannot run {program:?}: {}{hint}", errno.desc()) })
    }

    fn attempt(&mut self, child: &Child, cgroup: Option<BorrowedFd>) -> Result<Pid, Failure> {
        let slot = self.failure;
        // SAFETY: the page is mapped and aligned, and this process is suspended while its child uses it.
        let note = |failure| unsafe { slot.write_volatile(failure) };
        note(None);
        let become_program = || {
            note(child.exec().err());
            1
        };
        let pid = match cgroup {
            Some(cgroup) => fork_into(cgroup, become_program)
                .map_err(|errno| Failure::Setup("create a process in its cgroup with clone3", errno))?,
            None => {
                let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
                // SAFETY: this process has one thread and no signal handler, and is suspended until the child
                // execs or exits, so nothing else touches their memory. The child makes only system calls, on
                // its own stack.
                unsafe { clone(Box::new(become_program), &mut self.stack, flags, Some(libc::SIGCHLD)) }
                    .map_err(|errno| Failure::Setup("create a process", errno))?
            }
        };
        // SAFETY: it was written above, and the child is done with it.
        unsafe { slot.read_volatile() }.map_or(Ok(pid), |failure| {
            let _ = waitpid(pid, None);
            Err(failure)
        })
    }
}

/// Runs `child` in a new process in `cgroup`, and returns when that has execed or exited. Moving a process
/// into a cgroup afterwards would take a lock of the whole machine, for milliseconds.
fn fork_into(cgroup: BorrowedFd, child: impl FnOnce() -> isize) -> nix::Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    /// The kernel's `clone_args`, which `libc` has for only some targets.
    #[repr(C)]
    struct Arguments {
        flags: u64,
        ids: [u64; 3],
        exit_signal: u64,
        memory: [u64; 5],
        cgroup: u64,
    }
    let arguments = Arguments {
        flags: CLONE_INTO_CGROUP | libc::CLONE_VFORK as u64,
        ids: [0; 3],
        exit_signal: libc::SIGCHLD as u64,
        memory: [0; 5],
        cgroup: cgroup.as_raw_fd() as u64,
    };
    // SAFETY: without CLONE_VM this is a fork, of a process with one thread. The child never returns.
    unsafe {
        match Errno::result(libc::syscall(libc::SYS_clone3, &raw const arguments, size_of::<Arguments>()))? {
            0 => libc::_exit(child() as i32),
            pid => Ok(Pid::from_raw(pid as i32)),
        }
    }
}

#[derive(Clone, Copy)]
enum Failure {
    Setup(&'static str, Errno),
    Exec(Errno),
}

/// All that the child needs, made beforehand: what it allocated would never be freed.
struct Child<'a> {
    credentials: Option<&'a Credentials>,
    work: CString,
    outputs: [BorrowedFd<'a>; 2],
    places: Vec<CString>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
}

impl Child<'_> {
    fn exec(&self) -> Result<Infallible, Failure> {
        let step = |name| move |errno| Failure::Setup(name, errno);
        setpgid(Pid::from_raw(0), Pid::from_raw(0)).map_err(step("start a process group"))?;
        dup2_stdout(self.outputs[0])
            .and_then(|()| dup2_stderr(self.outputs[1]))
            .map_err(step("attach the logs"))?;
        if let Some(credentials) = self.credentials {
            (credentials.assume_groups())
                .and_then(|()| setgid(credentials.gid.into()))
                .and_then(|()| setuid(credentials.uid.into()))
                .map_err(step("switch to the user's account"))?;
        }
        chdir(self.work.as_c_str()).map_err(step("enter the working folder"))?;
        // SAFETY: the default action runs none of our code.
        unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) }
            .and_then(|_| SigSet::empty().thread_set_mask())
            .map_err(step("reset signals"))?;

        let mut most_telling = Errno::ENOENT;
        for place in &self.places {
            // SAFETY: both arrays end with a null pointer, and the caller keeps their strings alive.
            unsafe { libc::execve(place.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) };
            match Errno::last() {
                Errno::ENOENT | Errno::ENOTDIR => {}
                Errno::EACCES => most_telling = Errno::EACCES,
                errno => return Err(Failure::Exec(errno)),
            }
        }
        Err(Failure::Exec(most_telling))
    }
}

fn c_strings(texts: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> io::Result<Vec<CString>> {
    let strings: Result<_, _> = texts.into_iter().map(CString::new).collect();
    strings.map_err(|_| io::Error::other("the launch's arguments or environment hold a NUL byte; remove it"))
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
