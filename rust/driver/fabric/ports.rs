// SPDX-License-Identifier: GPL-2.0

//! The ports of a native HCA, which are the ports of its node in the fabric.

use kernel::{prelude::*, sync::Arc};

use super::{subnet::Datapath, FabricRoute, Port, Subnet};
use crate::{
    driver::link::{self, BitRates, Endpoint, Host, Link, LinkAttr, Path},
    proto::{
        counter::Counter,
        fabric::{lanes::EIGHT_VLS, MadResult, NodeId, PKEYS},
        reason::{Attribute, Reason},
        transport::Mtu,
        wire::{
            mad::{Mad, QP0},
            subnet::port_info::*,
            Encapsulation, Grh, Lid, RouteHeaders, VL15,
        },
    },
    sys::{
        net::{NetDevice, Skb},
        owner::Owner,
        uapi,
        verbs::{
            AddressVector, LinkLayer, NextHop, NodeDescription, PortStatus, Ports, SubnetStatus,
        },
    },
};

pub(crate) const MAX_HCA_PORTS: u8 = 8;

pub(crate) struct FabricPorts {
    pub(super) subnet: Arc<Owner<Subnet>>,
    pub(super) node: NodeId,
    system_guid: u64,
    datapath: Arc<Datapath>,
}

fn mtu_with(code: u32) -> Mtu {
    Mtu::from_code(code).unwrap_or(Mtu::MIN)
}

impl FabricPorts {
    /// Fails with `ERANGE` if the node has too many ports for an HCA.
    pub(crate) fn new(subnet: Arc<Owner<Subnet>>, node: NodeId) -> Result<Arc<Self>> {
        let (system_guid, datapath) =
            subnet.view(node, |node| (node.ids.system_guid, node.datapath()))?;
        if datapath.port_count() > MAX_HCA_PORTS {
            return Err(ERANGE);
        }
        let link = Self {
            subnet,
            node,
            system_guid,
            datapath,
        };
        Ok(Arc::new(link, GFP_KERNEL)?)
    }

    #[inline]
    pub(super) fn port(&self, number: u8) -> Option<&Port> {
        self.datapath.port(number)
    }
}

impl Link for FabricPorts {
    type Route = FabricRoute;

    fn attributes(&self) -> LinkAttr {
        let count = self.datapath.port_count();
        LinkAttr {
            ports: Ports {
                max_vls: EIGHT_VLS,
                ..link::ports(count, LinkLayer::InfiniBand, 1, PKEYS as u16)
            },
            link_type: uapi::LINK_INFINIBAND,
            system_guid: Some(self.system_guid).filter(|&guid| guid != 0),
            max_pkeys: PKEYS as u16,
            has_qp0: true,
            has_checksum_offload: true,
            is_lossless: true,
            has_path_migration: true,
        }
    }

    fn mtu(&self, port: u8) -> Mtu {
        mtu_with(
            self.port(port)
                .map_or(0, |port| port.get(NEIGHBOUR_MTU).into()),
        )
    }

    fn bit_rates(&self, port: u8) -> BitRates {
        let port = self.port(port);
        let rates = BitRates::unshaped(port.map_or(0, |port| port.rate().megabits()));
        let cable = port.and_then(|port| self.subnet.forwarding.cable(port.queues().outbound));
        match cable.map_or(0, |cable| cable.occupancy().shape.rate) {
            0 => rates,
            shaped => BitRates { shaped, ..rates },
        }
    }

    #[inline]
    fn pkey(&self, port: u8, index: u16) -> Option<u16> {
        self.port(port)?.pkey(index)
    }

    fn status(&self, _host: &impl Host, number: u8) -> Result<PortStatus> {
        let state = self.subnet.lock();
        let port = state.fabric.port(self.node.port(number)).ok_or(ENODEV)?;
        Ok(PortStatus {
            state: port.get(STATE),
            physical_state: port.get(PHYSICAL_STATE),
            mtu: mtu_with(port.get(NEIGHBOUR_MTU).into()).code(),
            rate: (port.rate().speed.code(), port.rate().width as u8),
            capabilities: port.get(CAPABILITIES),
            pkey_violations: port.get(PKEY_VIOLATIONS),
            qkey_violations: port.get(QKEY_VIOLATIONS),
            subnet: Some(SubnetStatus {
                gid: port.gid(),
                capabilities_2: port.get(CAPABILITIES_2),
                lid: port.get(LID).0,
                lmc: port.get(LMC),
                sm_lid: port.get(SM_LID).0,
                sm_sl: port.get(SM_SL),
                timeout: port.get(SUBNET_TIMEOUT),
            }),
        })
    }

    fn change_capabilities(&self, port: u8, set: u32, clear: u32) {
        self.subnet
            .manage(|fabric, _| fabric.change_capabilities(self.node.port(port), set, clear));
    }

    fn process_mad(&self, _host: &impl Host, port: u8, mad: &mut Mad) -> MadResult {
        self.subnet
            .manage(|fabric, hosts| fabric.answer(self.node.port(port), mad, hosts))
    }

    #[cold]
    fn count_violation(&self, number: u8, counter: Counter) {
        match self.port(number) {
            Some(port) if counter == Counter::PkeyViolations => port.count_pkey_violation(),
            Some(port) if counter == Counter::IcrcErrors => port.count_corruption(),
            Some(port) => port.count_qkey_violation(),
            None => {}
        }
    }

    fn set_outage(&self, _host: &(impl Host + ?Sized), port: u8, begins: bool) {
        self.subnet
            .manage(|fabric, hosts| fabric.set_outage(self.node.port(port), begins, hosts));
    }

    fn describe(&self, description: &NodeDescription) {
        self.subnet
            .manage(|fabric, _| fabric.describe(self.node, description));
    }

    fn rename(&self, name: &[u8]) {
        self.subnet.rename(self.node, name);
    }

    fn detach(&self) {
        self.subnet.detach(self.node);
    }

    fn path(&self, address: &AddressVector, _netdev: Option<&NetDevice>) -> Result<Path, Reason> {
        let (NextHop::Lid { dlid, path_bits }, sl) = (address.next_hop, address.sl) else {
            return Err(Reason::InvalidValue {
                attribute: Attribute::Ah,
                value: 0,
            });
        };
        Attribute::Sl.check(sl.into(), 0..=15)?;
        let headers = RouteHeaders {
            // The route adds the base LID for each train, since the SM may change it.
            slid: Lid(path_bits.into()),
            dlid: Lid(dlid),
            sl,
            vl: 0,
            grh: address.grh.map(|grh| Grh {
                sgid: grh.sgid,
                dgid: grh.dgid,
                flow_label: grh.flow_label,
                traffic_class: grh.traffic_class,
                hop_limit: grh.hop_limit,
            }),
        };
        Ok(Path {
            address: *address,
            interface: None,
            outward: Encapsulation::Fabric(headers),
        })
    }

    fn route(&self, path: &Path, sender: &impl Endpoint, _dest_qp: u32) -> Option<FabricRoute> {
        let Encapsulation::Fabric(mut headers) = path.outward else {
            return None;
        };
        if sender.number() == QP0 {
            headers.vl = VL15;
        }
        Some(FabricRoute::new(headers, sender))
    }

    #[inline(always)]
    fn encapsulation(&self, skb: &Skb) -> Option<Encapsulation> {
        RouteHeaders::parse(skb.head())
            .ok()
            .map(Encapsulation::Fabric)
    }

    fn is_echo(
        &self,
        _host: &(impl Host + ?Sized),
        port: u8,
        headers: &Encapsulation,
        _is_wire: bool,
    ) -> bool {
        let (Encapsulation::Fabric(headers), Some(port)) = (headers, self.port(port)) else {
            return false;
        };
        port.path_bits(headers.slid).is_some()
    }
}
