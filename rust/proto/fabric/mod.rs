// SPDX-License-Identifier: GPL-2.0

//! An InfiniBand fabric: channel adapters (CAs) and switches, the cables between them, and their
//! SMAs and PMAs.
//!
//! Packets go hop by hop, by the tables that a subnet manager (SM) has programmed, and take no lock.
//! They cross plain cables within one call, and wait in a queue for a timed cable or a tunnel. A host
//! is the software behind a CA; a node without one only answers MADs.
//!
//! "IBA" cites volume 1 of the InfiniBand Architecture specification.

mod agent;
mod cabling;
mod counters;
mod datapath;
mod directed;
mod forward;
mod hop;
pub mod lanes;
mod mailbox;
mod management;
mod node;
mod port;
mod port_control;
mod port_tables;
mod shape;
pub mod sharing;
mod switch;
pub mod timed;
mod trap;
pub mod tunnel;
pub(super) mod window;

pub use agent::MadResult;
pub use cabling::CablingError;
pub use counters::SharedCounters;
pub use datapath::{Datapath, Datapaths};
pub use forward::{Arrival, Start, Stop};
pub use hop::{Load, Queue, TrainSize};
pub use mailbox::{Alerts, Changes, Mailbox, TRANSACTION_MARK};
pub use management::Dropped;
pub use node::{Ids, Kind, Node, MAX_PORTS};
pub use port::{Offer, Port, Preset, Queues, PKEYS};
pub use shape::{Shape, ShapeError};
pub use window::MadCounts;

use self::sharing::Sharing;
use super::{reason::Reason, time::Instant, wire::mad::Datagram};

/// A node's number, which is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub u32);

/// The name of a port in the fabric. Port 0 of a switch is its management port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortId {
    /// The node that has the port.
    pub node: NodeId,
    /// The port's number on that node.
    pub number: u8,
}

/// A port of a CA that has a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// The driver's number for the HCA.
    pub host: u32,
    /// The port's number.
    pub number: u8,
}

/// A change to a port that its host must hear of, numbered as the asynchronous events of verbs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortEvent {
    /// `IB_EVENT_PORT_ACTIVE`: PortState has become Active.
    Active = 9,
    /// `IB_EVENT_PORT_ERR`: PortState has left Active.
    Inactive = 10,
    /// `IB_EVENT_LID_CHANGE`: the LID or the LMC has changed.
    Lid = 11,
    /// `IB_EVENT_PKEY_CHANGE`: the P_Key table has changed.
    Pkeys = 12,
    /// `IB_EVENT_SM_CHANGE`: MasterSMLID or MasterSMSL has changed.
    Manager = 13,
    /// `IB_EVENT_CLIENT_REREGISTER`: the SM has set ClientReregister, because the SA has lost its
    /// clients' registrations.
    Reregister = 17,
    /// `IB_EVENT_GID_CHANGE`: GIDPrefix has changed.
    Gid = 18,
}

/// The environment's collection of nodes.
pub trait Nodes {
    /// The allocator of the nodes' ports and forwarding tables.
    type Storage: Sharing;

    /// Returns the node with this number.
    fn get(&self, id: NodeId) -> Option<&Node<Self::Storage>>;

    /// Returns the node with this number, for changing.
    fn get_mut(&mut self, id: NodeId) -> Option<&mut Node<Self::Storage>>;
}

/// A port of one of the nodes `N`.
pub type PortOf<N> = Port<<<N as Nodes>::Storage as Sharing>::Register>;

/// The software behind the CAs, and the queues of the ports. These methods must not call back into the fabric.
pub trait Hosts {
    /// Returns the current time.
    fn now(&self) -> Instant;

    /// Reports an event, after the change that it is about.
    fn raise(&mut self, at: HostPort, event: PortEvent);

    /// Shows a MAD for the embedded SM to the port's taps, and returns false if a fault rule keeps
    /// it from the SM.
    fn screen(&self, at: HostPort, datagram: &Datagram) -> bool;

    /// Hands over a MAD that has arrived, and returns whether there was room for it.
    fn deliver(&mut self, at: HostPort, path_bits: u8, datagram: &Datagram) -> bool;

    /// Hands over a MAD that has reached a queue or a tunnel, and returns whether there was room.
    fn enqueue(&mut self, queue: Queue, datagram: &Datagram) -> bool;

    /// Records the drop of a trap, of a MAD of the embedded SM, or of the response to one.
    fn lose(&mut self, datagram: &Datagram, reason: Reason);

    /// Tells the queues of a port that its link may have changed.
    fn wake(&mut self, queues: Queues);

    /// Notes that packets may take other links or VLs from now on.
    fn rerouted(&mut self);
}

/// The whole fabric, which may consist of several subnets with no link between them.
pub struct Fabric<N: Nodes> {
    /// The nodes. One may be added at any time, and removed once it is [isolated](Self::isolate).
    pub nodes: N,
    /// The mailbox of the embedded SM, if there is one.
    pub mailbox: Option<Mailbox<N::Storage>>,
    /// How many ports have a tunnel.
    tunnels: usize,
    traps: trap::Traps,
}

impl NodeId {
    /// Returns the name of this node's port `number`.
    pub fn port(self, number: u8) -> PortId {
        PortId { node: self, number }
    }
}

impl PortId {
    /// Packs the node's number and the port's into a word.
    pub fn to_bits(self) -> u64 {
        (u64::from(self.node.0) << 8) | u64::from(self.number)
    }
}

impl<N: Nodes> Datapaths for Fabric<N> {
    type Storage = N::Storage;

    fn datapath(&self, id: NodeId) -> Option<&Datapath<N::Storage>> {
        self.nodes.get(id).map(|node| &**node)
    }
}

impl<N: Nodes> Fabric<N> {
    /// Makes a fabric of `nodes`, which has an embedded SM if it is given a `mailbox`.
    pub fn new(nodes: N, mailbox: Option<Mailbox<N::Storage>>) -> Self {
        Self {
            nodes,
            mailbox,
            tunnels: 0,
            traps: trap::Traps::new(),
        }
    }

    /// Returns a port, if it exists.
    pub fn port(&self, id: PortId) -> Option<&PortOf<N>> {
        self.nodes.get(id.node)?.port(id.number)
    }

    /// Gives `events` to the port's host, if it has one.
    fn report(
        &self,
        id: PortId,
        events: impl IntoIterator<Item = PortEvent>,
        hosts: &mut impl Hosts,
    ) {
        if let Some(at) = self
            .nodes
            .get(id.node)
            .and_then(|node| node.host_port(id.number))
        {
            events.into_iter().for_each(|event| hosts.raise(at, event));
        }
    }
}
