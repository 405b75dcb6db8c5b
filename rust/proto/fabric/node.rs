// SPDX-License-Identifier: GPL-2.0

//! Adapters, switches and routers.

use core::ops::RangeInclusive;

use super::{switch::Switching, HostPort, Port, Preset};
use crate::proto::{
    fifo::Storage,
    wire::{mad::Attribute, subnet::node_info},
};

/// The most ports on a node: a switch's table marks a missing route with the next number.
pub const MAX_PORTS: u8 = 254;

/// What a node does with packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It sends and receives them. Without software behind it, it only answers management.
    Adapter,
    /// It forwards them.
    Switch,
    /// It answers management, and passes nothing on to another subnet.
    Router,
}

/// What a node says of its maker and its machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    /// An OUI.
    pub vendor: u32,
    /// The maker's number for the model.
    pub device: u16,
    /// The GUID that the nodes of one machine share. Zero stands for the node's own.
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

/// A node. A new one is off.
pub struct Node<S: Storage> {
    /// Text of up to 64 bytes, padded with zeros.
    pub description: Attribute,
    /// They change only while it is off.
    pub ids: Ids,
    kind: Kind,
    guid: u64,
    pub(super) powered: bool,
    pub(super) host: Option<u32>,
    /// A switch's start with number 0, and an adapter's with 1.
    pub(super) ports: S::Array<Port>,
    pub(super) switching: Option<Switching<S>>,
}

impl<S: Storage> Node<S> {
    /// Allocates a node with that many ports for cables, at most [`MAX_PORTS`].
    pub fn new(kind: Kind, ports: u8, guid: u64) -> Result<Self, S::Error> {
        let switching = (kind == Kind::Switch).then(Switching::new).transpose()?;
        let len = usize::from(ports.min(MAX_PORTS)).saturating_add(switching.is_some().into());
        let mut node = Self {
            description: [0; 64],
            ids: Ids::default(),
            kind,
            guid,
            powered: false,
            host: None,
            ports: S::array(Port::new(), len)?,
            switching,
        };
        node.set_guids(guid, &[]);
        node.reset();
        Ok(node)
    }

    /// What it is.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Whether it is on.
    pub fn is_powered(&self) -> bool {
        self.powered
    }

    /// The number of its ports for cables.
    pub fn port_count(&self) -> u8 {
        (self.ports.len() as u8).saturating_sub(self.switching.is_some().into())
    }

    /// The numbers of its ports for cables.
    pub fn cable_ports(&self) -> RangeInclusive<u8> {
        1..=self.port_count()
    }

    /// Its own GUID.
    pub fn guid(&self) -> u64 {
        self.guid
    }

    /// The GUID of its machine.
    pub fn system_guid(&self) -> u64 {
        match self.ids.system_guid {
            0 => self.guid,
            shared => shared,
        }
    }

    /// The ports that have addresses: port 0 of a switch, and all of any other node's.
    pub fn end_ports(&self) -> impl ExactSizeIterator<Item = &Port> {
        let count = self.switching.as_ref().map_or(self.ports.len(), |_| 1);
        self.ports.iter().take(count)
    }

    /// Their GUIDs.
    pub fn port_guids(&self) -> impl Iterator<Item = u64> + '_ {
        self.end_ports().map(|port| port.guid)
    }

    /// Gives the first of them these LIDs, and the others none. The node is off.
    pub fn set_presets(&mut self, presets: &[Preset]) {
        let count = self.end_ports().len();
        for (index, port) in self.ports.iter_mut().take(count).enumerate() {
            port.set_preset(presets.get(index).copied().unwrap_or_default());
        }
    }

    /// Sets its own GUID and those of an adapter's first ports. Each other port gets the sum of `guid`
    /// and its number.
    pub fn set_guids(&mut self, guid: u64, ports: &[u64]) {
        let first = self.first_port();
        self.guid = guid;
        for (index, port) in self.ports.iter_mut().enumerate() {
            let usual = guid.wrapping_add(index as u64).wrapping_add(first.into());
            port.guid = ports
                .get(index)
                .copied()
                .filter(|_| first == 1)
                .unwrap_or(usual);
        }
    }

    /// A port, if it exists.
    #[inline]
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports
            .get(usize::from(number.checked_sub(self.first_port())?))
    }

    #[inline]
    pub(super) fn port_mut(&mut self, number: u8) -> Option<&mut Port> {
        let index = number.checked_sub(self.first_port())?;
        self.ports.get_mut(usize::from(index))
    }

    /// The port whose address the node has, for a packet that came in by `entered`.
    pub(super) fn end_port(&self, entered: u8) -> u8 {
        self.switching.as_ref().map_or(entered, |_| 0)
    }

    pub(super) fn host_port(&self, number: u8) -> Option<HostPort> {
        self.host.map(|host| HostPort { host, number })
    }

    pub(super) fn type_code(&self) -> u8 {
        match self.kind {
            Kind::Adapter => node_info::ADAPTER,
            Kind::Switch => node_info::SWITCH,
            Kind::Router => node_info::ROUTER,
        }
    }

    /// Forgets all that a subnet manager has set, and all that was counted.
    pub(super) fn reset(&mut self) {
        let is_adapter = self.switching.is_none();
        self.ports
            .iter_mut()
            .for_each(|port| port.reset(is_adapter));
        if let Some((switching, own)) = self.switching.as_mut().zip(self.ports.first_mut()) {
            switching.reset();
            own.reset_as_internal();
        }
    }

    #[inline]
    fn first_port(&self) -> u8 {
        self.switching.is_none().into()
    }
}
