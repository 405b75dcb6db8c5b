// SPDX-License-Identifier: GPL-2.0

//! The part of a node that packets pass: its ports and, on a switch, its tables.

use super::{
    sharing::{Register, Sharing},
    switch::Tables,
    HostPort, NodeId, Port,
};

/// What a node shares with the packets on every CPU, which take no lock.
pub struct Datapath<S: Sharing> {
    /// The ports, from port 0 on a switch and from port 1 on any other node.
    pub(super) ports: S::Array<Port<S::Register>>,
    pub(super) tables: Option<Tables<S>>,
    /// One more than the host's number, or zero.
    host: S::Register,
}

/// The environment's means of finding a node with no lock.
pub trait Datapaths {
    /// The allocator of the nodes' ports and tables.
    type Storage: Sharing;

    /// Returns the datapath of a node. One that is powered off need not be found.
    fn datapath(&self, id: NodeId) -> Option<&Datapath<Self::Storage>>;
}

impl<S: Sharing> Datapath<S> {
    pub(super) fn new(is_switch: bool, ports: u8) -> Result<Self, S::Error> {
        Ok(Self {
            ports: S::array_of_defaults(usize::from(ports).saturating_add(is_switch.into()))?,
            tables: is_switch.then(|| Tables::new(ports)).transpose()?,
            host: S::Register::zero(),
        })
    }

    /// Returns whether the node is a switch.
    #[inline]
    pub fn is_switch(&self) -> bool {
        self.tables.is_some()
    }

    /// Returns NodeInfo:NumPorts, which does not count port 0 of a switch.
    #[inline]
    pub fn port_count(&self) -> u8 {
        (self.ports.len() as u8).saturating_sub(self.is_switch().into())
    }

    /// Returns the port with this number, if it exists.
    #[inline]
    pub fn port(&self, number: u8) -> Option<&Port<S::Register>> {
        self.ports
            .get(usize::from(number).wrapping_sub(self.first_port().into()))
    }

    /// Returns the end port for a packet that came in by port `entered`: port 0 on a switch, and
    /// `entered` itself on any other node.
    #[inline]
    pub(super) fn end_port(&self, entered: u8) -> u8 {
        if self.is_switch() {
            0
        } else {
            entered
        }
    }

    #[inline]
    pub(super) fn host_port(&self, number: u8) -> Option<HostPort> {
        let host = self.host.get().checked_sub(1)? as u32;
        Some(HostPort { host, number })
    }

    pub(super) fn set_host(&self, host: Option<u32>) {
        self.host
            .set(host.map_or(0, |host| u64::from(host).wrapping_add(1)));
    }

    #[inline]
    pub(super) fn first_port(&self) -> u8 {
        (!self.is_switch()).into()
    }
}
