// SPDX-License-Identifier: GPL-2.0

//! `fabric tunnel`.

mod peer;
mod token;

use std::{
    fs,
    io::Write,
    net::{IpAddr, SocketAddr},
};

use anyhow::Result;
use crc::{Crc, CRC_64_XZ};
use serde::Serialize;
use softibctl::topology::PortName;

pub use self::peer::Peer;
use self::peer::DEFAULT_PORT;
use crate::{
    cli::TunnelArgs,
    control,
    fabric::{self, Fabric, NewTunnel, TunnelCounters, TunnelStatus},
    write_json,
};

#[derive(Serialize)]
struct Made<'a> {
    port: &'a PortName,
    to: SocketAddr,
    local_port: u16,
    /// The far end of the cable whose place the tunnel has taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    replaced: Option<PortName>,
    /// These two are left out if the token is the user's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer_command: Option<String>,
}

/// Returns a number that is the same each time, so that OpenSM's files stay valid. Clones of one image
/// may share their machine id and their name, but not their address.
fn salt(source: IpAddr) -> u64 {
    let files = ["/etc/machine-id", "/proc/sys/kernel/hostname"];
    let [id, name] = files.map(|path| fs::read_to_string(path).unwrap_or_default());
    let identity = format!("{} {} {source}", id.trim(), name.trim());
    Crc::<u64>::new(&CRC_64_XZ).checksum(identity.as_bytes())
}

/// Returns the command that makes the far end of a tunnel from `own` to the UDP port `far_port`.
fn peer_command(end: &PortName, own: SocketAddr, far_port: u16, token: &str) -> Result<String> {
    let to = match own.port() {
        DEFAULT_PORT => own.ip().to_string(),
        _ => own.to_string(),
    };
    let (end, port) = (end.to_string(), far_port.to_string());
    let mut words = vec!["softibctl", "fabric", "tunnel", &end, "--to", &to];
    if far_port != own.port() {
        words.extend(["--port", &port]);
    }
    words.extend(["--token", token]);
    Ok(shlex::try_join(words)?)
}

fn add(
    end: &PortName,
    peer: &Peer,
    args: &TunnelArgs,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let (token, is_new) = match (&args.token, &args.token_file) {
        (Some(token), _) => (token::check(token)?, false),
        (None, Some(path)) => (token::read(path)?, false),
        (None, None) => (token::generate()?, true),
    };
    let (source, to) = peer.route()?;
    let local_port = args.port.unwrap_or(to.port());
    let command = peer_command(end, SocketAddr::new(source, local_port), to.port(), &token)?;
    let new = NewTunnel {
        to,
        local_port,
        token: &token,
        salt: salt(source),
        replaces: args.replace,
    };
    let made = Made {
        port: end,
        to,
        local_port,
        replaced: Fabric::open()?.add_tunnel(end, &new)?,
        token: is_new.then_some(&token),
        peer_command: is_new.then_some(command),
    };
    if json {
        return write_json(out, &made);
    }
    let instead = made
        .replaced
        .map(|old| format!(", instead of its cable to {old}"));
    writeln!(
        out,
        "{end} has a tunnel to {to}{}.",
        instead.unwrap_or_default()
    )?;
    if let Some(command) = made.peer_command {
        writeln!(
            out,
            "On the other machine, with a port of its own in place of {end}, run:"
        )?;
        writeln!(out, "  {command}")?;
    }
    Ok(())
}

fn write_status(status: &TunnelStatus, out: &mut impl Write) -> Result<()> {
    let TunnelStatus { port, tunnel, .. } = status;
    let state = match (tunnel.settings.plugged, tunnel.up) {
        (false, _) => "unplugged",
        (true, false) => "down",
        (true, true) => "up",
    };
    write!(
        out,
        "{port}: {state}, to {} from UDP port {}",
        tunnel.to, tunnel.local_port
    )?;
    if !tunnel.settings.shape.is_plain() {
        write!(out, ", {}", tunnel.settings.shape)?;
    }
    let TunnelCounters {
        sent_pkts,
        rcvd_pkts,
        send_err,
        malformed_pkts,
        foreign_pkts,
    } = status.counters;
    Ok(writeln!(
        out,
        "\n  {sent_pkts} sent, {rcvd_pkts} received, {send_err} not sent; on the UDP port, {malformed_pkts} malformed and {foreign_pkts} foreign"
    )?)
}

fn list(json: bool, out: &mut impl Write) -> Result<()> {
    control::require_module()?;
    let all = fabric::tunnels()?;
    if json {
        return write_json(out, &all);
    }
    if all.is_empty() {
        writeln!(out, "There is no tunnel.")?;
    }
    all.iter().try_for_each(|status| write_status(status, out))
}

pub fn run(args: &TunnelArgs, json: bool, out: &mut impl Write) -> Result<()> {
    match (&args.end, &args.to) {
        (None, _) => list(json, out),
        (Some(end), Some(peer)) => add(end, peer, args, json, out),
        (Some(end), None) if args.remove => Fabric::open()?.remove_tunnel(end),
        (Some(end), None) => {
            let status = Fabric::open()?.tunnel(end)?;
            match json {
                true => write_json(out, &status),
                false => write_status(&status, out),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_far_end_gets_the_ports_the_other_way_round() {
        let end = "default/64".parse().unwrap();
        for (own, far_port, options) in [
            ("192.0.2.1:14791", 14791, "--to 192.0.2.1"),
            ("192.0.2.1:14791", 5000, "--to 192.0.2.1 --port 5000"),
            ("[2001:db8::1]:5000", 5000, "--to '[2001:db8::1]:5000'"),
        ] {
            let command = peer_command(&end, own.parse().unwrap(), far_port, "12345678").unwrap();
            assert_eq!(
                command,
                format!("softibctl fabric tunnel default/64 {options} --token 12345678")
            );
        }
    }

    #[test]
    fn clones_differ_in_their_salt() {
        let [one, again, other] =
            ["192.0.2.1", "192.0.2.1", "192.0.2.2"].map(|text| salt(text.parse().unwrap()));
        assert!(one == again && one != other);
    }
}
