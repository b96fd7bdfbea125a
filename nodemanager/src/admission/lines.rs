//! The connections to the node: how many anyone may hold, and hanging one up.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Instant;

use nix::sys::socket::{Shutdown, shutdown};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tonic::transport::server::Connected;

/// For each user, and for all who have shown no token. Clients reconnect by themselves.
const CONNECTIONS: usize = 2048;

/// What calls know of their connection.
pub struct Line {
    /// Absent once it is hung up, or before it is closed.
    socket: Mutex<Option<RawFd>>,
    active_at: Mutex<Instant>,
    has_user: AtomicBool,
}

impl Line {
    /// Notes that the peer has been served something.
    pub fn touch(&self) {
        *self.active_at.lock() = Instant::now();
    }

    pub fn active_at(&self) -> Instant {
        *self.active_at.lock()
    }

    pub fn is_open(&self) -> bool {
        self.socket.lock().is_some()
    }

    /// Ends the connection, which alone frees what the transport holds for a peer that does not read.
    pub fn hang_up(&self) {
        // The lock is kept meanwhile, so that the descriptor cannot be closed and reused.
        let mut socket = self.socket.lock();
        if let Some(socket) = socket.take() {
            let _ = shutdown(socket, Shutdown::Both);
        }
    }
}

/// The open connections, by the user whose token they showed first.
#[derive(Default)]
pub struct Lines(Mutex<HashMap<Option<String>, Vec<Weak<Line>>>>);

impl Lines {
    pub fn accept(&self, stream: TcpStream) -> Connection {
        let (socket, active_at) = (Some(stream.as_raw_fd()).into(), Instant::now().into());
        let line = Arc::new(Line { socket, active_at, has_user: false.into() });
        self.add(None, &line);
        Connection { stream, line }
    }

    pub fn identify(&self, line: &Arc<Line>, user: &str) {
        if !line.has_user.swap(true, Ordering::Relaxed) {
            self.add(Some(user.into()), line);
        }
    }

    /// The connection that has been idle longest makes room, so a flood cannot shut newcomers out.
    fn add(&self, user: Option<String>, line: &Arc<Line>) {
        let has_user = user.is_some();
        let belongs = |line: Arc<Line>| line.has_user.load(Ordering::Relaxed) == has_user && line.is_open();
        let mut crowds = self.0.lock();
        let crowd = crowds.entry(user).or_default();
        if crowd.len() >= CONNECTIONS {
            crowd.retain(|line| line.upgrade().is_some_and(belongs));
        }
        if crowd.len() >= CONNECTIONS
            && let Some(idlest) = crowd.iter().filter_map(Weak::upgrade).min_by_key(|line| line.active_at())
        {
            idlest.hang_up();
        }
        crowd.push(Arc::downgrade(line));
    }
}

/// A socket whose calls can reach its [`Line`].
pub struct Connection {
    stream: TcpStream,
    line: Arc<Line>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.line.socket.lock().take();
    }
}

impl Connected for Connection {
    type ConnectInfo = Arc<Line>;

    fn connect_info(&self) -> Arc<Line> {
        self.line.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(task, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(task, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
