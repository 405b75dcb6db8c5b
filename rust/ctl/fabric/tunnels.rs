// SPDX-License-Identifier: GPL-2.0

//! The files `tunnel` and `tunnel_status` of a port.

use std::net::SocketAddr;

use anyhow::{anyhow, bail, ensure, Context, Error, Result};
use nix::errno::Errno;
use serde::Serialize;
use softibctl::topology::{Cable, PortName, Role, Settings, Tunnel};

use super::{errno_of, Fabric, Folder, DEFAULT_SWITCH, NEWER_MODULE};

pub struct NewTunnel<'a> {
    pub to: SocketAddr,
    pub local_port: u16,
    pub token: &'a str,
    /// What the kernel mixes into its default GUIDs.
    pub salt: u64,
    /// Whether it may take the place of any cable.
    pub replaces: bool,
}

#[derive(Serialize)]
pub struct TunnelStatus {
    pub port: PortName,
    #[serde(flatten)]
    pub tunnel: Tunnel,
    #[serde(flatten)]
    pub counters: TunnelCounters,
    #[serde(skip)]
    pub is_node_enabled: bool,
}

/// The last two count for all tunnels on the UDP port.
#[derive(Clone, Copy, Default, Serialize)]
pub struct TunnelCounters {
    pub sent_pkts: u64,
    pub rcvd_pkts: u64,
    pub send_err: u64,
    pub malformed_pkts: u64,
    pub foreign_pkts: u64,
}

/// What follows `key` in the first of `items` that starts with it.
fn value<'a>(mut items: impl Iterator<Item = &'a str>, key: &str) -> Result<&'a str> {
    items
        .find_map(|item| item.strip_prefix(key))
        .context(NEWER_MODULE)
}

impl Folder {
    pub(super) fn tunnel(&self) -> Result<Option<(Tunnel, TunnelCounters)>> {
        let ends = self.read_if_present("tunnel")?;
        if ends.is_empty() {
            return Ok(None);
        }
        let status = self.read("tunnel_status")?;
        let count = |name: &str| anyhow::Ok(value(status.lines(), name)?.trim().parse()?);
        let tunnel = Tunnel {
            to: value(ends.split(' '), "to=")?.parse()?,
            local_port: value(ends.split(' '), "port=")?.parse()?,
            up: value(status.lines(), "state ")? == "up",
            settings: self.settings()?,
        };
        let counters = TunnelCounters {
            sent_pkts: count("sent_pkts")?,
            rcvd_pkts: count("rcvd_pkts")?,
            send_err: count("send_err")?,
            malformed_pkts: count("malformed_pkts")?,
            foreign_pkts: count("foreign_pkts")?,
        };
        Ok(Some((tunnel, counters)))
    }

    /// That of a port in this node's folder.
    fn tunnel_status(&self, port: PortName) -> Result<Option<TunnelStatus>> {
        let Some((tunnel, counters)) = self.child(port.number).tunnel()? else {
            return Ok(None);
        };
        Ok(Some(TunnelStatus {
            port,
            tunnel,
            counters,
            is_node_enabled: self.is_set("enable")?,
        }))
    }
}

/// All tunnels. Each has a folder, so this changes nothing and needs no root.
pub fn tunnels() -> Result<Vec<TunnelStatus>> {
    let root = Folder::root();
    let mut all = Vec::new();
    if !root.0.exists() {
        return Ok(all);
    }
    for node in root.children()? {
        let folder = root.child(&node);
        if folder.is_stale() {
            continue;
        }
        for number in folder.children()?.iter().flat_map(|name| name.parse()) {
            let node = node.clone();
            match folder.tunnel_status(PortName { node, number }) {
                // Another `softibctl` has ended a visit, or the node has fewer ports than it had.
                Err(error) if matches!(errno_of(&error), Some(Errno::ENOENT | Errno::ERANGE)) => {}
                status => all.extend(status?),
            }
        }
    }
    all.sort_by(|one, other| one.port.cmp(&other.port));
    Ok(all)
}

fn explain(error: Error, NewTunnel { to, local_port, .. }: &NewTunnel<'_>) -> Error {
    match errno_of(&error) {
        Some(Errno::EBUSY) => anyhow!(
            "the first tunnel changes this machine's default GUIDs, but a subnet manager runs on one of them: stop OpenSM, make the tunnel, and start it again"
        ),
        Some(Errno::EADDRINUSE) => anyhow!(
            "UDP port {local_port} is taken, or another tunnel to {to} has the same token: use another --port, or another token"
        ),
        _ => error,
    }
}

fn no_tunnel(name: &PortName) -> String {
    format!("{name} has no tunnel: \"softibctl fabric tunnel\" lists them")
}

impl Fabric {
    /// Returns the far end of the cable whose place the tunnel has taken.
    pub fn add_tunnel(&self, name: &PortName, new: &NewTunnel<'_>) -> Result<Option<PortName>> {
        let mut visit = self.visit_port(name)?;
        let port = visit.port.folder.clone();
        port.require("tunnel", "tunnels")?;
        if let Some((Tunnel { to, .. }, _)) = port.tunnel()? {
            bail!("{name} has a tunnel to {to} already: run \"softibctl fabric tunnel {name} --remove\" first");
        }
        let cable = port.cable()?;
        if let Some(Cable { peer, .. }) = &cable {
            // Nobody has asked for the cable that `rdma link add` lays.
            let is_implied =
                peer.node == DEFAULT_SWITCH && visit.node.folder.read("type")? == Role::Hca.name();
            ensure!(
                new.replaces || is_implied,
                "{name} is cabled to {peer}: name a free port, or give --replace"
            );
            port.write("peer", "")?;
        }

        let NewTunnel {
            to,
            local_port,
            token,
            salt,
            ..
        } = new;
        let made = port.write(
            "tunnel",
            format!("to={to} token={token} port={local_port} salt={salt:x}"),
        );
        match (made, cable) {
            (Ok(()), cable) => {
                visit.keep();
                Ok(cable.map(|cable| cable.peer))
            }
            (Err(error), cable) => {
                if let Some(Cable { peer, settings }) = cable {
                    visit.keep();
                    port.write("peer", peer)?;
                    port.change_settings(Settings::default(), settings)?;
                }
                Err(explain(error, new))
            }
        }
    }

    pub fn remove_tunnel(&self, name: &PortName) -> Result<()> {
        let visit = self.visit_port(name)?;
        ensure!(visit.port.folder.tunnel()?.is_some(), no_tunnel(name));
        visit.port.folder.remove()
    }

    pub fn tunnel(&self, name: &PortName) -> Result<TunnelStatus> {
        let visit = self.visit_port(name)?;
        let status = visit.node.folder.tunnel_status(name.clone())?;
        status.with_context(|| no_tunnel(name))
    }
}
