// SPDX-License-Identifier: GPL-2.0

//! The SM's map of the fabric: the subnets, end ports and links that one sweep has found.

use core::ops::{Range, RangeInclusive};

use super::{
    election::{Outcome, Role},
    index::Index,
};
use crate::proto::{
    fabric::PortId,
    list::{List, Lists, NoMemory},
    wire::{
        mad::Attribute,
        subnet::{
            node_info,
            port_info::{self, state, DEFAULT_PREFIX},
            switch_info,
        },
        Field, Gid, Lid, Scalar,
    },
};

/// An end port, which has a LID: a switch, by its port 0, or one port of a CA or a router.
#[derive(Clone, Copy)]
pub(super) struct EndPort {
    /// The NodeInfo by which the end port was discovered.
    pub(super) info: Attribute,
    pub(super) description: Attribute,
    pub(super) pkeys: Option<Attribute>,
    /// The SwitchInfo with which a switch answered the last Set.
    pub(super) switch_info: [u8; switch_info::LEN],
    /// The port from which this end port was discovered. An SM port has none.
    pub(super) parent: Option<CableEnd>,
    /// The number of hops from the SM port.
    pub(super) depth: u8,
    /// A managed switch's place in [`Map::ranking`].
    pub(super) rank: Option<usize>,
    /// The port by which a managed switch hangs in the spanning tree. The root has none.
    pub(super) uplink: Option<u8>,
    pub(super) subnet: usize,
    first_port: usize,
    /// The base LID, or zero.
    pub(super) lid: Lid,
    pub(super) lmc: u8,
    /// The port belongs to an HCA of this kernel.
    pub(super) is_local: bool,
    /// The port belongs to an HCA of a kernel whose embedded SM is on.
    pub(super) is_candidate: bool,
    /// Another SM may have managed the port since the embedded SM last did, so it needs
    /// ClientReregister.
    pub(super) needs_reregister: bool,
    /// The same goes for its SL-to-VL and VL arbitration tables, which have to be reset.
    pub(super) needs_lanes: bool,
    /// A bit for each block of a switch's MFT that may have entries.
    pub(super) blocks: u32,
}

/// A physical port in the map: the index of its end port, and its port number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CableEnd {
    pub(super) end_port: usize,
    pub(super) number: u8,
}

/// A physical port's PortInfo, which is all zeros until it has been read, and the far end of its
/// link.
#[derive(Clone, Copy)]
pub(super) struct Port {
    pub(super) info: Attribute,
    pub(super) peer: Option<CableEnd>,
}

/// The end ports that are connected to one SM port, which is the first of them.
#[derive(Clone, Copy)]
pub(super) struct Subnet {
    pub(super) sm_port: PortId,
    first: usize,
    end: usize,
    pub(super) outcome: Outcome,
}

pub(super) struct Map<L: Lists> {
    /// The mailbox's count of handovers when the sweep began. The map is void once that count has
    /// changed.
    pub(super) handovers: u64,
    /// The end ports in the order of discovery, so that each comes after its parent.
    pub(super) end_ports: L::List<EndPort>,
    /// The index of the end port that has each LID, up to the highest LID assigned.
    pub(super) owners: L::List<Option<usize>>,
    /// The indices of the managed switches, from the top down.
    pub(super) ranking: L::List<usize>,
    ports: L::List<Port>,
    pub(super) subnets: L::List<Subnet>,
    by_guid: Index<L>,
}

impl EndPort {
    pub(super) fn guid(&self) -> u64 {
        node_info::PORT_GUID.get(&self.info)
    }

    pub(super) fn is_switch(&self) -> bool {
        node_info::TYPE.get(&self.info) == node_info::SWITCH
    }

    /// Returns NodeInfo:LocalPortNum: the port by which the end port was discovered.
    pub(super) fn entered(&self) -> u8 {
        node_info::LOCAL_PORT.get(&self.info)
    }

    /// Returns the numbers of the physical ports: all of a switch's, or else the end port's own.
    /// The first of them has the LID.
    pub(super) fn numbers(&self) -> RangeInclusive<u8> {
        match self.is_switch() {
            true => 0..=node_info::PORTS.get(&self.info),
            false => self.entered()..=self.entered(),
        }
    }

    pub(super) fn lids(&self) -> Range<u16> {
        let count = u16::from(self.lid.is_unicast()).wrapping_shl(self.lmc.into());
        self.lid.0..self.lid.0.saturating_add(count)
    }

    /// Returns the P_Keys in the port's table, without the empty entries.
    pub(super) fn partitions(&self) -> impl Iterator<Item = u16> + '_ {
        let words = self.pkeys.iter().flat_map(|table| table.chunks_exact(2));
        words
            .filter_map(|word| word.try_into().ok().map(u16::from_be_bytes))
            .filter(|pkey| pkey << 1 != 0)
    }
}

impl Port {
    pub(super) fn get<T: Scalar>(&self, field: Field<T>) -> T {
        field.get(&self.info)
    }

    pub(super) fn is_up(&self) -> bool {
        self.get(port_info::STATE) > state::DOWN
    }
}

impl Subnet {
    pub(super) fn end_ports(self) -> Range<usize> {
        self.first..self.end
    }

    fn is_managed(&self) -> bool {
        self.outcome.role == Role::Master
    }
}

impl<L: Lists> Map<L> {
    pub(super) fn new(handovers: u64) -> Self {
        Self {
            handovers,
            end_ports: Default::default(),
            owners: Default::default(),
            ranking: Default::default(),
            ports: Default::default(),
            subnets: Default::default(),
            by_guid: Index::new(),
        }
    }

    /// Starts a subnet, to which the end ports that are added next belong.
    pub(super) fn add_subnet(&mut self, sm_port: PortId) -> Result<(), NoMemory> {
        self.subnets.add(Subnet {
            sm_port,
            first: self.end_ports.len(),
            end: self.end_ports.len(),
            outcome: Outcome::NONE,
        })
    }

    /// Enters the NodeInfo that has come from beyond `parent`, with that link, or else from the SM
    /// port.
    pub(super) fn add_node_info(
        &mut self,
        parent: Option<CableEnd>,
        info: &Attribute,
    ) -> Result<(), NoMemory> {
        let end_port = match self.find(node_info::PORT_GUID.get(info)) {
            Some(known) => known,
            None => self.add_end_port(parent, info)?,
        };
        let far = CableEnd {
            end_port,
            number: node_info::LOCAL_PORT.get(info),
        };
        // A port that is linked already, or is in another subnet, means that cables have moved
        // during the sweep. Another sweep will follow.
        let is_free = |end: CableEnd| {
            self.subnets
                .last()
                .is_some_and(|subnet| subnet.end_ports().contains(&end.end_port))
                && self.port(end).is_some_and(|port| port.peer.is_none())
        };
        if let Some(near) = parent.filter(|&near| is_free(near) && is_free(far)) {
            for (end, peer) in [(near, far), (far, near)] {
                if let Some(port) = self.port_mut(end) {
                    port.peer = Some(peer);
                }
            }
        }
        Ok(())
    }

    fn add_end_port(
        &mut self,
        parent: Option<CableEnd>,
        info: &Attribute,
    ) -> Result<usize, NoMemory> {
        let above = parent.and_then(|parent| self.end_ports.get(parent.end_port));
        let end_port = EndPort {
            info: *info,
            description: [0; 64],
            pkeys: None,
            switch_info: [0; switch_info::LEN],
            parent,
            depth: above.map_or(0, |above| above.depth.saturating_add(1)),
            rank: None,
            uplink: None,
            subnet: self.subnets.len().saturating_sub(1),
            first_port: self.ports.len(),
            lid: Lid(0),
            lmc: 0,
            is_local: false,
            is_candidate: false,
            needs_reregister: false,
            needs_lanes: false,
            blocks: 0,
        };
        let (index, unread) = (
            self.end_ports.len(),
            Port {
                info: [0; 64],
                peer: None,
            },
        );
        end_port
            .numbers()
            .try_for_each(|_| self.ports.add(unread))?;
        self.end_ports.add(end_port)?;
        self.by_guid.insert(end_port.guid(), index)?;
        if let Some(subnet) = self.subnets.last_mut() {
            subnet.end = self.end_ports.len();
        }
        Ok(index)
    }

    /// Carries over what only the map `before` can tell, and finds the end ports that another SM
    /// may have managed since then.
    pub(super) fn inherit(&mut self, before: &Self) {
        // An SM that has come and gone may have left no trace in any PortInfo.
        let is_unbroken = self.handovers == before.handovers;
        for index in 0..self.end_ports.len() {
            let own_port = self.own_port(index);
            let sm_lid = own_port.map_or(Lid(0), |port| port.get(port_info::SM_LID));
            let Some(end_port) = self.end_ports.get_mut(index) else {
                continue;
            };
            let ours = before.find_addressed(end_port.guid()).filter(|(_, ours)| {
                let sm_port = before.subnet_of(ours).and_then(|it| before.sm_port_of(it));
                sm_lid == Lid(0) || (is_unbroken && sm_port.is_some_and(|it| it.lid == sm_lid))
            });
            (
                end_port.needs_reregister,
                end_port.needs_lanes,
                end_port.blocks,
            ) = match ours {
                Some((_, ours)) => (ours.needs_reregister, ours.needs_lanes, ours.blocks),
                None if sm_lid != Lid(0) => (true, true, u32::MAX),
                None => (false, false, 0),
            };
        }
    }

    pub(super) fn find(&self, guid: u64) -> Option<usize> {
        self.by_guid.get(guid)
    }

    /// Returns the end port with this GUID, if it has been given a LID.
    pub(super) fn find_addressed(&self, guid: u64) -> Option<(usize, &EndPort)> {
        let index = self.find(guid)?;
        Some((
            index,
            self.end_ports
                .get(index)
                .filter(|end_port| end_port.lid.is_unicast())?,
        ))
    }

    /// Returns the index of the end port of `subnet` that has this LID.
    pub(super) fn by_lid(&self, subnet: Subnet, lid: Lid) -> Option<usize> {
        self.owners
            .get(usize::from(lid.0))?
            .filter(|owner| subnet.end_ports().contains(owner))
    }

    /// Returns the index of the end port of `subnet` that has this GID, under the subnet's prefix
    /// or the default one.
    pub(super) fn by_gid(&self, subnet: Subnet, gid: Gid) -> Option<usize> {
        let (index, _) = self.find_addressed(gid.to_bits() as u64)?;
        let prefix = (gid.to_bits() >> 64) as u64;
        (subnet.end_ports().contains(&index)
            && [DEFAULT_PREFIX, self.prefix(subnet)].contains(&prefix))
        .then_some(index)
    }

    pub(super) fn gid(&self, end_port: &EndPort) -> Gid {
        let prefix = self
            .subnet_of(end_port)
            .map_or(DEFAULT_PREFIX, |subnet| self.prefix(subnet));
        Gid::from_bits((u128::from(prefix) << 64) | u128::from(end_port.guid()))
    }

    /// Returns the subnet prefix: the SM port's GIDPrefix, which an earlier SM may have set.
    pub(super) fn prefix(&self, subnet: Subnet) -> u64 {
        self.own_port(subnet.first)
            .map_or(DEFAULT_PREFIX, |port| port.get(port_info::GID_PREFIX))
    }

    pub(super) fn capabilities(&self, end_port: usize) -> u32 {
        self.own_port(end_port)
            .map_or(0, |port| port.get(port_info::CAPABILITIES))
    }

    pub(super) fn last_subnet(&self) -> Option<Subnet> {
        self.subnets.last().copied()
    }

    pub(super) fn subnets(&self) -> impl Iterator<Item = Subnet> + '_ {
        self.subnets.iter().copied()
    }

    pub(super) fn managed_subnets(&self) -> impl Iterator<Item = Subnet> + '_ {
        self.subnets().filter(Subnet::is_managed)
    }

    /// Returns the managed subnet that has this SM port.
    pub(super) fn subnet_at(&self, sm_port: PortId) -> Option<Subnet> {
        self.managed_subnets()
            .find(|subnet| subnet.sm_port == sm_port)
    }

    pub(super) fn subnet_of(&self, end_port: &EndPort) -> Option<Subnet> {
        self.subnets.get(end_port.subnet).copied()
    }

    /// Returns the end port at `index`, if the embedded SM manages its subnet.
    pub(super) fn managed(&self, index: usize) -> Option<&EndPort> {
        self.end_ports.get(index).filter(|end_port| {
            self.subnet_of(end_port)
                .is_some_and(|subnet| subnet.is_managed())
        })
    }

    pub(super) fn sm_port_of(&self, subnet: Subnet) -> Option<&EndPort> {
        self.end_ports.get(subnet.first)
    }

    pub(super) fn end_ports_of(
        &self,
        subnet: Subnet,
    ) -> impl Iterator<Item = (usize, &EndPort)> + Clone {
        subnet
            .end_ports()
            .zip(self.end_ports.get(subnet.end_ports()).unwrap_or_default())
    }

    /// Returns the physical ports of an end port, with their numbers.
    pub(super) fn ports_of<'a>(
        &'a self,
        end_port: &EndPort,
    ) -> impl Iterator<Item = (u8, &'a Port)> {
        end_port
            .numbers()
            .zip(self.ports.get(end_port.first_port..).unwrap_or_default())
    }

    /// Returns the physical port whose PortInfo has an end port's LID: port 0, for a switch.
    pub(super) fn own_port(&self, end_port: usize) -> Option<&Port> {
        self.ports.get(self.end_ports.get(end_port)?.first_port)
    }

    pub(super) fn port(&self, end: CableEnd) -> Option<&Port> {
        self.ports.get(self.port_index(end)?)
    }

    pub(super) fn peer(&self, end: CableEnd) -> Option<CableEnd> {
        self.port(end)?.peer
    }

    pub(super) fn port_mut(&mut self, end: CableEnd) -> Option<&mut Port> {
        let index = self.port_index(end)?;
        self.ports.get_mut(index)
    }

    fn port_index(&self, end: CableEnd) -> Option<usize> {
        let end_port = self.end_ports.get(end.end_port)?;
        let numbers = Some(end_port.numbers()).filter(|numbers| numbers.contains(&end.number))?;
        end_port
            .first_port
            .checked_add(end.number.wrapping_sub(*numbers.start()).into())
    }
}
