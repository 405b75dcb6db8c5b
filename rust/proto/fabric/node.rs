// SPDX-License-Identifier: GPL-2.0

//! Nodes: channel adapters, switches and routers.

use core::ops::{Deref, RangeInclusive};

use super::{port::own, sharing::Sharing, switch::SwitchState, Datapath, Port, Preset};
use crate::proto::wire::{mad::Attribute, subnet::node_info};

/// The most ports on a node. An LFT uses the next number, 255, for a missing route.
pub const MAX_PORTS: u8 = 254;

/// A node's type, as in NodeInfo:NodeType.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A channel adapter (CA). Without a host, it only answers MADs.
    Adapter,
    /// A switch, which forwards packets by its LFT and MFT.
    Switch,
    /// A router, which only answers MADs: softib passes nothing on to another subnet.
    Router,
}

/// The components of NodeInfo that identify a node's maker and its machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    /// NodeInfo:VendorID, an OUI.
    pub vendor: u32,
    /// NodeInfo:DeviceID, the maker's number for the model.
    pub device: u16,
    /// NodeInfo:SystemImageGUID, which the nodes of one machine share. Zero stands for the
    /// NodeGUID.
    pub system_guid: u64,
}

impl Default for Ids {
    fn default() -> Self {
        Self {
            vendor: node_info::NO_VENDOR,
            device: 0,
            system_guid: 0,
        }
    }
}

/// A node of the fabric. A new node is powered off.
pub struct Node<S: Sharing> {
    /// NodeDescription: text of up to 64 bytes, padded with zeros.
    pub description: Attribute,
    /// The vendor, device and system image, which change only while the node is off.
    pub ids: Ids,
    kind: Kind,
    guid: u64,
    pub(super) powered: bool,
    pub(super) switch: SwitchState,
    datapath: S::Shared<Datapath<S>>,
}

impl<S: Sharing> Deref for Node<S> {
    type Target = Datapath<S>;

    fn deref(&self) -> &Datapath<S> {
        &self.datapath
    }
}

impl<S: Sharing> Node<S> {
    /// Allocates a node with `ports` external ports, at most [`MAX_PORTS`].
    pub fn new(kind: Kind, ports: u8, guid: u64) -> Result<Self, S::Error> {
        let mut node = Self {
            description: [0; 64],
            ids: Ids::default(),
            kind,
            guid,
            powered: false,
            switch: SwitchState::default(),
            datapath: S::share(Datapath::new(kind == Kind::Switch, ports.min(MAX_PORTS))?)?,
        };
        node.set_guids(guid, &[]);
        node.reset();
        Ok(node)
    }

    /// Returns a reference to the node's datapath, for use with no lock.
    pub fn datapath(&self) -> S::Shared<Datapath<S>> {
        self.datapath.clone()
    }

    /// Returns the node's type.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Returns whether the node is powered on.
    pub fn is_powered(&self) -> bool {
        self.powered
    }

    /// Returns the numbers of the ports that take a cable.
    pub fn cable_ports(&self) -> RangeInclusive<u8> {
        1..=self.port_count()
    }

    /// Returns the NodeGUID.
    pub fn guid(&self) -> u64 {
        self.guid
    }

    /// Returns the SystemImageGUID.
    pub fn system_guid(&self) -> u64 {
        match self.ids.system_guid {
            0 => self.guid,
            shared => shared,
        }
    }

    /// Returns the end ports, which have a LID and a GUID: port 0 of a switch, and every port of
    /// any other node.
    pub fn end_ports(&self) -> impl ExactSizeIterator<Item = &Port<S::Register>> {
        let count = if self.is_switch() {
            1
        } else {
            self.ports.len()
        };
        self.ports.iter().take(count)
    }

    /// Returns the PortGUID of each end port.
    pub fn port_guids(&self) -> impl Iterator<Item = u64> + '_ {
        self.end_ports().map(Port::guid)
    }

    /// Returns whether each PortGUID is the sum of the NodeGUID and the port's number.
    pub fn has_usual_port_guids(&self) -> bool {
        let mut guids = self
            .port_guids()
            .zip(u64::from(self.first_port())..=MAX_PORTS.into());
        guids.all(|(guid, number)| guid == self.guid.wrapping_add(number))
    }

    /// Gives the first end ports the LIDs in `presets`, and the others none. The node must be off.
    pub fn set_presets(&mut self, presets: &[Preset]) {
        for (index, port) in self.end_ports().enumerate() {
            port.set_preset(presets.get(index).copied().unwrap_or_default());
        }
    }

    /// Sets the NodeGUID and, unless the node is a switch, the PortGUIDs of its first ports. Each
    /// other port gets the sum of `guid` and its number.
    pub fn set_guids(&mut self, guid: u64, ports: &[u64]) {
        let first = self.first_port();
        self.guid = guid;
        for (index, port) in self.ports.iter().enumerate() {
            let usual = guid.wrapping_add(index as u64).wrapping_add(first.into());
            let given = ports.get(index).copied().filter(|_| first == 1);
            port.own.set(own::GUID, given.unwrap_or(usual));
        }
    }

    pub(super) fn type_code(&self) -> u8 {
        match self.kind {
            Kind::Adapter => node_info::ADAPTER,
            Kind::Switch => node_info::SWITCH,
            Kind::Router => node_info::ROUTER,
        }
    }

    /// Forgets all that an SM has set, and clears the counters.
    pub(super) fn reset(&mut self) {
        self.switch = SwitchState::default();
        self.ports
            .iter()
            .for_each(|port| port.reset(!self.is_switch()));
        if let Some((tables, own)) = self.tables.as_ref().zip(self.ports.first()) {
            tables.reset();
            own.reset_as_internal();
        }
    }
}
