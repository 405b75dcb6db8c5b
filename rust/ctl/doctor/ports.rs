// SPDX-License-Identifier: GPL-2.0

//! Whether each port can carry traffic, and by which address.

use std::{fs, net::Ipv6Addr};

use anyhow::{Context, Result};
use serde::Deserialize;
use softib::proto::wire::{ROCE_OVERHEAD, ROCE_PORT};

use super::{firewall, Check, Finding};
use crate::{
    control::{Hca, Link},
    links::{self, GsoCounters, Port},
    tool,
};

/// That of a peer on ordinary Ethernet.
const USUAL_MTU: u32 = 1024;
const MTUS: [u32; 5] = [4096, 2048, 1024, 512, 256];

pub fn findings(hcas: &[Hca]) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if hcas.is_empty() {
        findings.push(Check("link").warning(
            "softib has no device",
            "run \"rdma link add rxe0 type rxe netdev NETDEV\", or list it in /etc/softib/softib.conf",
        ));
    }
    let mut holds_udp_port = false;
    for port in links::ports()? {
        let Some(hca) = hcas.iter().find(|hca| hca.name == port.device) else {
            continue;
        };
        let of_port = match (hca.link, &port.netdev) {
            (Link::InfiniBand, _) => vec![native(&port)],
            (Link::Roce, None) => {
                vec![Check("link").ok("in another network namespace: run doctor there")]
            }
            (Link::Roce, Some(netdev)) => {
                holds_udp_port = true;
                vec![
                    carrier(&port, netdev),
                    Check("gid").run(|check| gid(check, &port, netdev)),
                    Check("mtu").run(|check| mtu(check, netdev)),
                    Check("offload").run(|check| offload(check, &port)),
                ]
            }
        };
        findings.extend(of_port.into_iter().map(|finding| Finding {
            port: Some(port.name()),
            ..finding
        }));
    }
    findings.push(match holds_udp_port {
        true => Check("firewall").run(|check| firewall::check(check, ROCE_PORT)),
        false => Check("udp-port").run(udp_port),
    });
    Ok(findings)
}

fn native(port: &Port) -> Finding {
    match port.state.as_str() {
        "ACTIVE" => Finding {
            gid_index: Some(0),
            ..Check("link").ok("active; programs need no GID index, or 0")
        },
        "DOWN" => Check("link").warning(
            "no cable, or it is pulled, or its tunnel is down",
            "\"softibctl fabric show\" lists the cables, and \"softibctl fabric plug\" restores one",
        ),
        _ => Check("manager").problem(
            "no subnet manager has brought the port up",
            "start opensm, or load softib without subnet_manager=0; see \"softibctl sm status\"",
        ),
    }
}

fn carrier(port: &Port, netdev: &str) -> Finding {
    match port.state.as_str() {
        "ACTIVE" => Check("link").ok(format!("active, on {netdev}")),
        _ => Check("link").problem(
            format!("{netdev} is down or has no carrier"),
            format!("run \"ip link set {netdev} up\", and see to its other end"),
        ),
    }
}

fn gid(check: Check, port: &Port, netdev: &str) -> Result<Finding> {
    let folder = format!(
        "/sys/class/infiniband/{}/ports/{}/gids",
        port.device, port.number
    );
    let count = fs::read_dir(&folder).context(folder.clone())?.count();
    let entry = |index| {
        let text = fs::read_to_string(format!("{folder}/{index}")).ok()?;
        let gid: Ipv6Addr = text.trim().parse().ok()?;
        (!gid.is_unspecified()).then_some((index, gid))
    };
    let entries: Vec<_> = (0..count).filter_map(entry).collect();
    let is_full = entries.len() == count;
    let routable = entries
        .into_iter()
        .filter(|(_, gid)| !gid.is_unicast_link_local());
    let gids = routable.map(|(index, gid)| (index, gid.to_canonical()));
    Ok(match gids.min_by_key(|(_, address)| address.is_ipv6()) {
        best if is_full => Finding {
            gid_index: best.map(|(index, _)| index),
            ..check.warning(
                format!("all {count} entries of the GID table are taken, so further addresses get no GID"),
                "load softib with a greater max_gids, up to 1024",
            )
        },
        Some((index, address)) => Finding {
            gid_index: Some(index),
            ..check.ok(format!(
                "use GID index {index}, which is {address} (perftest -x {index}, ibv_rc_pingpong -g {index})"
            ))
        },
        None => check.problem(
            format!("no usable GID: {netdev} has no address, or only link-local ones"),
            format!("run \"ip address add ADDRESS/PREFIX dev {netdev}\""),
        ),
    })
}

fn mtu(check: Check, netdev: &str) -> Result<Finding> {
    #[derive(Deserialize)]
    struct Netdev {
        mtu: u32,
    }

    let [Netdev { mtu }] = tool::json("ip", &["-json", "link", "show", "dev", netdev])?;
    let cure = format!(
        "run \"ip link set {netdev} mtu {}\", or more",
        USUAL_MTU + ROCE_OVERHEAD
    );
    Ok(match MTUS.into_iter().find(|payload| payload + ROCE_OVERHEAD <= mtu) {
        Some(payload @ USUAL_MTU..) => check.ok(format!("{payload} bytes a packet, at {netdev}'s MTU of {mtu}")),
        Some(payload) => check.warning(
            format!("only {payload} bytes a packet at {netdev}'s MTU of {mtu}, so a program that asks for {USUAL_MTU} fails"),
            cure,
        ),
        None => check.problem(format!("no full packet fits {netdev}'s MTU of {mtu}"), cure),
    })
}

fn offload(check: Check, port: &Port) -> Result<Finding> {
    let GsoCounters { bypassed, failures } = port.gso_counters()?;
    Ok(match (failures, bypassed) {
        (1.., _) => check.warning(
            "a NIC on the route spoils the packets that it segments, so connections send theirs singly, which is slower",
            "results are right as it is; for more speed use an IPv6 GID, whose ICRC does not depend on segmentation",
        ),
        (0, 1..) => check.ok(format!(
            "{bypassed} packets went singly into a tunnel, where a NIC may spoil the IPv4 packets that it segments"
        )),
        (0, 0) => check.ok("no sign that segmentation offload spoils packets"),
    })
}

/// For a namespace in which softib does not hold it.
fn udp_port(check: Check) -> Result<Finding> {
    let filter = format!("sport = :{ROCE_PORT}");
    let sockets = tool::run(
        "ss",
        &[
            "--no-header",
            "--udp",
            "--all",
            "--numeric",
            "--processes",
            &filter,
        ],
    )?;
    let owner = sockets
        .split('"')
        .nth(1)
        .unwrap_or("another program, or a tunnel");
    Ok(match sockets.is_empty() {
        true => check.ok(format!("UDP port {ROCE_PORT} is free")),
        false => check.problem(
            format!("UDP port {ROCE_PORT} is taken by {owner}, so no RoCE link can be added"),
            "stop that, or move it to another port or namespace",
        ),
    })
}
