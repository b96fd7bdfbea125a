//! Catching Ctrl-C and SIGTERM for a while.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{SigId, flag, low_level};
use tokio::io::AsyncReadExt;

const SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

/// A handler cannot be taken away safely, so one stays that acts the default while nobody listens.
struct Fallback {
    listeners: usize,
    active: Arc<AtomicBool>,
}

static FALLBACK: Mutex<Option<Fallback>> = Mutex::new(None);

/// Catches SIGINT and SIGTERM until it is dropped. After that they end the process again.
pub struct Interrupts {
    /// Holds a byte for each signal that was caught.
    caught: UnixStream,
    /// The same for SIGINT alone.
    ctrl_c: UnixStream,
    handlers: Vec<SigId>,
}

impl Interrupts {
    /// Starts to catch the signals. It needs no runtime.
    pub fn listen() -> io::Result<Self> {
        let (caught, catcher) = UnixStream::pair()?;
        let (ctrl_c, ctrl_c_catcher) = UnixStream::pair()?;
        caught.set_nonblocking(true)?;
        ctrl_c.set_nonblocking(true)?;
        let mut fallback = FALLBACK.lock().unwrap_or_else(PoisonError::into_inner);
        let fallback = match &mut *fallback {
            Some(installed) => installed,
            absent => absent.insert(Fallback::install()?),
        };
        let register = |&signal| low_level::pipe::register(signal, catcher.try_clone()?);
        let ctrl_c_handler = low_level::pipe::register(SIGINT, ctrl_c_catcher);
        let handlers = SIGNALS.iter().map(register).chain([ctrl_c_handler]).collect::<io::Result<_>>()?;
        fallback.listeners += 1;
        fallback.active.store(false, Ordering::SeqCst);
        Ok(Self { caught, ctrl_c, handlers })
    }

    /// Waits for a signal, or returns at once if one came since the last call.
    pub async fn next(&mut self) -> io::Result<()> {
        tokio::net::UnixStream::from_std(self.caught.try_clone()?)?.read_u8().await.map(drop)
    }

    /// Waits until Ctrl-C has been pressed twice. SIGTERM does not count, since a parent process may pass
    /// the first Ctrl-C on as one.
    pub(crate) async fn second_ctrl_c(&mut self) -> io::Result<()> {
        tokio::net::UnixStream::from_std(self.ctrl_c.try_clone()?)?.read_u16().await.map(drop)
    }
}

impl Fallback {
    fn install() -> io::Result<Self> {
        let active = Arc::new(AtomicBool::new(true));
        for signal in SIGNALS {
            flag::register_conditional_default(signal, active.clone())?;
        }
        Ok(Self { listeners: 0, active })
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        if let Some(fallback) = &mut *FALLBACK.lock().unwrap_or_else(PoisonError::into_inner) {
            fallback.listeners -= 1;
            fallback.active.store(fallback.listeners == 0, Ordering::SeqCst);
        }
        for &handler in &self.handlers {
            low_level::unregister(handler);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    const IN_CHILD: &str = "RYARN_TEST_CHILD";

    #[tokio::test]
    async fn signals_are_caught_only_while_somebody_listens() {
        if std::env::var_os(IN_CHILD).is_none() {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let ended = child.arg("signals_are_caught").env(IN_CHILD, "1").output().unwrap().status;
            return assert_eq!(ended.signal(), Some(SIGTERM));
        }
        for _job in 0..2 {
            let mut interrupts = Interrupts::listen().unwrap();
            low_level::raise(SIGINT).unwrap();
            interrupts.next().await.unwrap();
        }
        low_level::raise(SIGTERM).unwrap();
    }
}
