// SPDX-License-Identifier: GPL-2.0

//! Whether each tunnel is up, and else why not.

use std::{thread, time::Duration};

use anyhow::Result;

use super::{firewall, Check, Finding, Level};
use crate::{
    control::Control,
    fabric::{self, TunnelCounters, TunnelStatus},
};

pub const CHECK: Check = Check("tunnel");
/// Both ends of a tunnel send something within this time, even while it is down.
const WATCH: Duration = Duration::from_secs(1);

pub fn findings() -> Result<Vec<Finding>> {
    let earlier = fabric::tunnels()?;
    if earlier.is_empty() {
        return Ok(Vec::new());
    }
    // Only the counters that are rising now say what is wrong now.
    if earlier.iter().any(|status| !status.tunnel.up) {
        thread::sleep(WATCH);
    }
    // Without an HCA, nothing tells the state of a port.
    let ports = Control::open()?.map(|control| control.cabled_ports());
    let ports = ports.transpose()?.unwrap_or_default();
    let finding = |status: TunnelStatus| {
        let old = earlier.iter().find(|old| old.port == status.port);
        let is_idle = ports
            .iter()
            .any(|port| port.name == status.port && !port.is_active);
        Finding {
            port: Some(status.port.to_string()),
            ..diagnose(
                &status,
                old.map(|old| old.counters).unwrap_or_default(),
                is_idle,
            )
        }
    };
    Ok(fabric::tunnels()?.into_iter().map(finding).collect())
}

fn diagnose(status: &TunnelStatus, earlier: TunnelCounters, is_idle: bool) -> Finding {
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
    if tunnel.up && is_idle {
        return CHECK.warning(
            format!("{to} answers, but the link is not active: the far port is unplugged or disabled, or no subnet manager has brought it up"),
            "run \"softibctl doctor\" on the other machine, and \"softibctl sm status\" on both",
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
            "the peer does not answer",
            &format!("make the other end, with this machine's address and UDP port {udp_port}; if it exists, run \"softibctl doctor\" there, and open the port in the firewalls between"),
        )
    }
}
