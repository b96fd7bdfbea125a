//! The hosts and ports that `init` and `join` write into new files.

use std::fs;
use std::net::{IpAddr, TcpListener};

use anyhow::ensure;

use crate::layout::LOOPBACK;

/// With `--host`, the ResourceManager's port. Node N gets this plus N.
pub const FIRST_PORT: u16 = 8130;
/// With `--host`, the port of the pages, as in Hadoop.
pub const WEB_PORT: u16 = 8088;

pub fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let is_host = text.parse::<IpAddr>().is_ok_and(|address| !address.is_unspecified())
        || (text.parse::<IpAddr>().is_err() && text.split('.').all(is_label));
    is_host
        .then(|| text.into())
        .ok_or("give a host name or address that other machines can reach, with no port")
}

/// Where a daemon listens that others reach at `host`.
pub fn listen_address(host: &str) -> &str {
    match host {
        "localhost" => LOOPBACK,
        _ if ryarn_proto::channel::is_loopback(host) => host,
        _ if host.contains(':') => "::",
        _ => "0.0.0.0",
    }
}

pub fn on_loopback(port: u16) -> std::net::SocketAddr {
    (std::net::Ipv4Addr::LOCALHOST, port).into()
}

/// Loopback ports that are free now, and that the kernel will not hand to an outgoing connection while the
/// daemons are down. They are random, so that clusters made at the same time rarely clash.
pub fn free_ports(count: usize) -> anyhow::Result<Vec<u16>> {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = range.split_whitespace().filter_map(|bound| bound.parse::<u16>().ok());
    let ephemeral = bounds.next().unwrap_or(32_768)..=bounds.next().unwrap_or(60_999);
    let mut candidates: Vec<u16> = (10_000..=u16::MAX).collect();
    fastrand::shuffle(&mut candidates);
    // Where the ephemeral range leaves too few, its ports are better than none.
    candidates.sort_by_key(|port| ephemeral.contains(port));
    let is_free = |&port: &u16| TcpListener::bind((LOOPBACK, port)).is_ok();
    let ports: Vec<u16> = candidates.into_iter().filter(is_free).take(count).collect();
    ensure!(
        ports.len() == count,
        "cannot find {count} free ports on {LOOPBACK}; is the loopback interface up?"
    );
    Ok(ports)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_daemon_that_is_reached_on_loopback_listens_nowhere_else() {
        let hosts = ["localhost", "127.0.0.2", "::1", "rm.example.org", "fd00::1"];
        assert_eq!(hosts.map(super::listen_address), ["127.0.0.1", "127.0.0.2", "::1", "0.0.0.0", "::"]);
    }
}
