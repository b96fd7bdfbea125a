//! Telling systemd that a service of `Type=notify` has started.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Does nothing unless a service manager listens.
pub fn notify() {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let send = || -> io::Result<usize> {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&name),
        };
        UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address?)
    };
    if let Err(cause) = send() {
        tracing::warn!("cannot tell the service manager that the daemon is ready: {cause}");
    }
}
