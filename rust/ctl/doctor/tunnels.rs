// SPDX-License-Identifier: GPL-2.0

//! Whether each tunnel is up, and else why not.

use std::{thread, time::Duration};

use anyhow::Result;

use super::{firewall, Check, Finding, Level};
use crate::fabric::{self, TunnelCounters, TunnelStatus};

pub const CHECK: Check = Check("tunnel");
/// Both ends of a tunnel send something within this time, even while it is down.
const WATCH: Duration = Duration::from_millis(1500);

pub fn findings() -> Result<Vec<Finding>> {
    let earlier = fabric::tunnels()?;
    // Only the counters that are rising now say what is wrong now.
    if earlier.iter().any(|status| !status.tunnel.up) {
        thread::sleep(WATCH);
    }
    let finding = |status: TunnelStatus| {
        let old = earlier.iter().find(|old| old.port == status.port);
        Finding {
            port: Some(status.port.to_string()),
            ..diagnose(&status, old.map(|old| old.counters).unwrap_or_default())
        }
    };
    Ok(fabric::tunnels()?.into_iter().map(finding).collect())
}

fn diagnose(status: &TunnelStatus, earlier: TunnelCounters) -> Finding {
    let TunnelStatus {
        port,
        tunnel,
        counters,
        ..
    } = status;
    let (to, address, udp_port) = (tunnel.to, tunnel.to.ip(), tunnel.local_port);
    let has_risen = |of: fn(&TunnelCounters) -> u64| of(counters) > of(&earlier);
    let down = |cause: &str, cure: &str| {
        CHECK.problem(format!("the tunnel to {to} is down: {cause}"), cure)
    };

    if !tunnel.settings.plugged {
        return CHECK.warning(
            format!("the tunnel to {to} is unplugged"),
            format!("run \"softibctl fabric plug {port}\""),
        );
    }
    if !status.is_node_enabled {
        return CHECK.warning(
            format!(
                "the tunnel to {to} is down, because {} is disabled",
                port.node
            ),
            format!("write 1 to /sys/kernel/config/softib/{}/enable", port.node),
        );
    }
    if tunnel.up {
        return CHECK.ok(format!("the tunnel to {to} is up"));
    }
    let is_closed = |finding: &Finding| finding.level == Level::Problem;
    if let Some(Finding { text, cure, .. }) =
        firewall::check(CHECK, udp_port).ok().filter(is_closed)
    {
        down(&text, &cure.unwrap_or_default())
    } else if has_risen(|it| it.send_err) {
        down(
            "its packets cannot be sent",
            &format!("see what \"ip route get {address}\" says in the network namespace where the tunnel was made"),
        )
    } else if has_risen(|it| it.rcvd_pkts) {
        down(
            "the peer is heard, but its end is not ready or does not hear this one",
            "run \"softibctl doctor\" on the other machine",
        )
    } else if has_risen(|it| it.foreign_pkts) {
        down(
            &format!("UDP port {udp_port} gets packets with another token, or from another address than {address}"),
            "make both ends with the same token, and give --to the address from which the other machine sends",
        )
    } else if has_risen(|it| it.malformed_pkts) {
        down(
            &format!(
                "what arrives at UDP port {udp_port} is not softib's, or is from another release"
            ),
            "run the same release on both machines, and use a --port to which nothing else sends",
        )
    } else {
        down(
            "nothing arrives from the peer",
            &format!("make the other end, with this machine's address and UDP port {udp_port}; if it exists, run \"softibctl doctor\" there, and open the port in the firewalls between"),
        )
    }
}
