// SPDX-License-Identifier: GPL-2.0

//! The ports of a native HCA, which are the ports of its node in the fabric.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use super::{FabricRoute, Subnet};
use crate::{
    driver::link::{self, BitRates, Endpoint, Host, Link, LinkAttr, Path},
    proto::{
        counter::Counter,
        fabric::{MadResult, NodeId, Port, PKEYS},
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
        verbs::{AddressVector, LinkLayer, NextHop, NodeDescription, PortStatus, SubnetStatus},
    },
};

pub(crate) const MAX_HCA_PORTS: u8 = 8;

pub(crate) struct FabricPorts {
    pub(super) subnet: Arc<Owner<Subnet>>,
    pub(super) node: NodeId,
    system_guid: u64,
    ports: KVec<PortCache>,
}

/// A copy of the port attributes that each step needs, so that the step need not lock the fabric.
struct PortCache {
    /// The base LID in the low 16 bits, and the LMC above them.
    lids: Atomic<u32>,
    mtu: Atomic<u32>,
    pkeys: [Atomic<u32>; PKEYS],
}

fn mtu_with(code: u32) -> Mtu {
    Mtu::from_code(code).unwrap_or(Mtu::MIN)
}

impl FabricPorts {
    /// Fails with `ERANGE` if the node has too many ports for an HCA.
    pub(crate) fn new(
        subnet: Arc<Owner<Subnet>>,
        node: NodeId,
        system_guid: u64,
        count: u8,
    ) -> Result<Arc<Self>> {
        if count > MAX_HCA_PORTS {
            return Err(ERANGE);
        }
        let mut ports = KVec::new();
        for _ in 0..count {
            let cache = PortCache {
                lids: Atomic::new(0),
                mtu: Atomic::new(0),
                pkeys: [const { Atomic::new(0) }; PKEYS],
            };
            ports.push(cache, GFP_KERNEL)?;
        }
        let link = Self {
            subnet,
            node,
            system_guid,
            ports,
        };
        Ok(Arc::new(link, GFP_KERNEL)?)
    }

    /// Returns the LID of `port` that has as many low bits of `path_bits` as the LMC allows.
    pub(super) fn lid_with(&self, port: u8, path_bits: Lid) -> Lid {
        let lids = self.cache(port).map_or(0, |cache| cache.lids.load(Relaxed));
        let variable = !(u16::MAX << ((lids >> 16) & 7));
        Lid(lids as u16 | (path_bits.0 & variable))
    }

    pub(super) fn update(&self, number: u8, port: &Port) {
        if let Some(cache) = self.cache(number) {
            cache.lids.store(
                u32::from(port.get(LID).0) | (u32::from(port.get(LMC)) << 16),
                Relaxed,
            );
            cache.mtu.store(port.get(NEIGHBOUR_MTU).into(), Relaxed);
            for (copy, &pkey) in cache.pkeys.iter().zip(port.pkeys()) {
                copy.store(pkey.into(), Relaxed);
            }
        }
    }

    fn cache(&self, port: u8) -> Option<&PortCache> {
        self.ports.get(usize::from(port.wrapping_sub(1)))
    }
}

impl Link for FabricPorts {
    type Route = FabricRoute;

    fn attributes(&self) -> LinkAttr {
        LinkAttr {
            ports: link::ports(
                self.ports.len() as u8,
                LinkLayer::InfiniBand,
                1,
                PKEYS as u16,
            ),
            link_type: uapi::LINK_INFINIBAND,
            system_guid: Some(self.system_guid),
            max_pkeys: PKEYS as u16,
            has_qp0: true,
            has_checksum_offload: true,
            is_lossless: true,
            has_path_migration: true,
        }
    }

    fn mtu(&self, port: u8) -> Mtu {
        mtu_with(self.cache(port).map_or(0, |cache| cache.mtu.load(Relaxed)))
    }

    fn bit_rates(&self, port: u8) -> BitRates {
        let state = self.subnet.lock();
        let megabits = state
            .fabric
            .port(self.node.port(port))
            .map_or(0, |port| port.rate().megabits());
        BitRates::unshaped(megabits)
    }

    fn pkey(&self, port: u8, index: u16) -> Option<u16> {
        let pkey = self.cache(port)?.pkeys.get(usize::from(index))?;
        Some(pkey.load(Relaxed) as u16)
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
        match self.subnet.lock().fabric.port_mut(self.node.port(number)) {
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
        Some(FabricRoute {
            headers,
            port: sender.port(),
        })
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
        matches!(*headers, Encapsulation::Fabric(RouteHeaders { slid, .. }) if slid.is_unicast() && self.lid_with(port, slid) == slid)
    }
}
