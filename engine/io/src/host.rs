//! A server's name and port.

use std::fmt;
use std::net::{IpAddr, ToSocketAddrs};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl Host {
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let text = text.trim();
        let (name, port) = match text.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let port = if port.is_empty() {
            default_port
        } else {
            port.strip_prefix(':')?.parse().ok()?
        };
        (!name.is_empty() && port != 0).then(|| Self {
            name: name.to_owned(),
            port,
        })
    }

    /// Whether every address of it is a loopback one. This may wait for a name lookup.
    pub fn is_loopback(&self) -> bool {
        let addresses = (self.name.as_str(), self.port).to_socket_addrs();
        addresses
            .is_ok_and(|mut all| all.all(|it| is_loopback(it.ip()) || it.ip().is_unspecified()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') {
            write!(f, "[{name}]:{port}")
        } else {
            write!(f, "{name}:{port}")
        }
    }
}

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}
