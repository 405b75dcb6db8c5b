// SPDX-License-Identifier: GPL-2.0

//! Lists the fabric's ports and the dependencies between its cables, for `/dev/softib`.

use kernel::{prelude::*, sync::atomic::Relaxed, task::might_sleep};

use super::{cable::Cable, Name, Port, Subnet};
use crate::{
    proto::{
        fabric::PortId,
        wire::{
            performance::PmaCounter,
            subnet::port_info::{state, STATE},
        },
    },
    sys::{plain::flag, uapi},
};

fn describe(
    id: PortId,
    name: &Name,
    is_switch: bool,
    port: &Port,
    cable: Option<&Cable>,
) -> uapi::PortInfo {
    let (occupancy, count) = (cable.map(Cable::occupancy).unwrap_or_default(), |counter| {
        port.counters.get(counter)
    });
    uapi::PortInfo {
        node: id.node.0,
        port: id.number.into(),
        peer_node: port.peer().map_or(0, |peer| peer.node.0),
        peer_port: port.peer().map_or(0, |peer| peer.number.into()),
        flags: flag(is_switch, uapi::PORT_SWITCH)
            | flag(port.get(STATE) == state::ACTIVE, uapi::PORT_ACTIVE)
            | flag(port.is_tunnel(), uapi::PORT_TUNNEL),
        stalled_vls: occupancy.stalled.0.into(),
        rate: occupancy.shape.rate,
        delay_ns: occupancy.shape.delay_ns,
        queued_bytes: occupancy.bytes,
        sent_bytes: count(PmaCounter::XmitData).wrapping_mul(4),
        sent_packets: count(PmaCounter::XmitPkts),
        wait_us: count(PmaCounter::XmitWait).min(u32::MAX.into()),
        discards: count(PmaCounter::XmitDiscards),
        name: name.to_bytes(),
    }
}

impl Subnet {
    /// Describes each port that has a cable or a tunnel.
    pub(crate) fn describe_ports(&self) -> Result<KVVec<uapi::PortInfo>> {
        let (catalog, mut infos) = (self.catalog.lock(), KVVec::new());
        for (node, name) in catalog.names() {
            let (datapath, numbers) =
                self.view(node, |node| (node.datapath(), node.cable_ports()))?;
            for id in numbers.map(|number| node.port(number)) {
                if let Some(port) = datapath.port(id.number).filter(|port| port.is_cabled()) {
                    let cable = catalog.fittings.outbound(id);
                    let info = describe(id, name, datapath.is_switch(), port, cable);
                    infos.push(info, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
                }
            }
            might_sleep();
        }
        Ok(infos)
    }

    /// Lists the dependencies that packets have shown under the present routes.
    pub(crate) fn describe_dependencies(&self) -> Result<KVVec<uapi::Dependency>> {
        let (routes, mut infos) = (self.forwarding.routes.load(Relaxed), KVVec::new());
        for cable in self.forwarding.cables.each(|cable| cable.get()) {
            for ((from, from_vl), to_vl) in
                (0..usize::MAX).map_while(|index| cable.dependency(routes, index))
            {
                let info = uapi::Dependency {
                    from_node: from.node.0,
                    from_port: from.number.into(),
                    from_vl: from_vl.into(),
                    to_node: cable.port.node.0,
                    to_port: cable.port.number.into(),
                    to_vl: to_vl.into(),
                };
                infos.push(info, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
            }
            might_sleep();
        }
        Ok(infos)
    }
}
