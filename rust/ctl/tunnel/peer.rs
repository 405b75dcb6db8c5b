// SPDX-License-Identifier: GPL-2.0

//! The machine at the far end of a tunnel.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    str::FromStr,
};

use anyhow::{anyhow, ensure, Context, Error, Result};

pub const DEFAULT_PORT: u16 = 14791;

/// `ADDRESS[:PORT]`, with a name or an address.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    host: String,
    port: u16,
}

impl FromStr for Peer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            // Only brackets tell a port from the end of an IPv6 address.
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
            _ => (text, None),
        };
        let inside = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'));
        let host = inside.unwrap_or(host);
        let is_name = |each: char| each.is_ascii_alphanumeric() || "-_.".contains(each);
        let address = host.split('%').next().unwrap_or(host);
        ensure!(
            address.parse::<Ipv6Addr>().is_ok() || (!host.is_empty() && host.chars().all(is_name)),
            "expected a name or an address, such as node2, 192.0.2.2:5000 or [2001:db8::2]:5000"
        );
        let port = port.map_or(Some(DEFAULT_PORT), |port| port.parse().ok());
        Ok(Self {
            host: host.into(),
            port: port
                .filter(|&port| port != 0)
                .context("a UDP port is a number from 1 to 65535")?,
        })
    }
}

impl Peer {
    /// Returns our own address on the way to the peer, and the first of the peer's that has a route.
    pub fn route(&self) -> Result<(IpAddr, SocketAddr)> {
        let unknown = || format!("cannot find the address of {}", self.host);
        let addresses = (&*self.host, self.port)
            .to_socket_addrs()
            .with_context(unknown)?;
        let mut failure = anyhow!(unknown());
        for address in addresses {
            let to = SocketAddr::new(address.ip().to_canonical(), self.port);
            match source_towards(to) {
                Ok(source) => return Ok((source, to)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// Connecting a UDP socket looks the route up, and sends nothing.
fn source_towards(to: SocketAddr) -> Result<IpAddr> {
    let address = to.ip();
    ensure!(
        !address.is_unspecified() && !address.is_multicast() && address != Ipv4Addr::BROADCAST,
        "{address} is not the address of one machine"
    );
    let any = match address {
        IpAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        IpAddr::V6(address) => {
            ensure!(
                !address.is_unicast_link_local(),
                "{address} is link-local, and a tunnel needs an address that can be routed"
            );
            Ipv6Addr::UNSPECIFIED.into()
        }
    };
    let socket = UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(to).map(|()| socket));
    let socket = socket.with_context(|| format!("there is no route to {address}"))?;
    Ok(socket.local_addr()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_in_each_spelling() {
        for (text, host, port) in [
            ("node2.lab", "node2.lab", DEFAULT_PORT),
            (" node2:5000 ", "node2", 5000),
            ("192.0.2.2", "192.0.2.2", DEFAULT_PORT),
            ("2001:db8::2", "2001:db8::2", DEFAULT_PORT),
            ("[2001:db8::2]", "2001:db8::2", DEFAULT_PORT),
            ("[2001:db8::2]:5000", "2001:db8::2", 5000),
        ] {
            let host = host.into();
            assert_eq!(text.parse::<Peer>().unwrap(), Peer { host, port });
        }
        for bad in [
            "",
            ":5000",
            "node2:",
            "node2:0",
            "node2:65536",
            "a b",
            "[::2",
            "udp://node2",
        ] {
            assert!(bad.parse::<Peer>().is_err(), "{bad}");
        }
    }
}
