// SPDX-License-Identifier: GPL-2.0

//! An InfiniBand fabric, with a record of all that reaches the software behind its adapters.

use std::collections::{BTreeMap, BTreeSet};

use softib::proto::{
    fabric::{
        Arrival, Fabric, HostPort, Hosts, Kind, Load, MadResult, Node, NodeId, Nodes, PortEvent,
        PortId, PortOf, Queue, Queues, Start, Stop, TrainSize,
    },
    reason::Reason,
    time::Instant,
    wire::{
        mad::{self, class, method, Attribute, Datagram, Mad},
        subnet::{port_info, switch_info, LFT, MFT, PORT_INFO, SWITCH_INFO},
        Lid, RouteHeaders, DEFAULT_PKEY,
    },
};

use crate::Heap;

#[derive(Default)]
pub struct NodeMap(BTreeMap<NodeId, Node<Heap>>);

/// The software behind all adapters, each of which has the number of its node.
pub struct Software {
    /// The clock.
    pub now: Instant,
    /// The events of all ports.
    pub events: Vec<(PortId, PortEvent)>,
    /// The MADs that have arrived.
    pub mads: Vec<(PortId, Datagram)>,
    /// Whether it has room for MADs.
    pub listens: bool,
    /// The ports that it has been given.
    pub ports: BTreeSet<PortId>,
    /// The MADs that have reached a queue or a tunnel.
    pub queued: Vec<(Queue, Datagram)>,
    /// Why traps and MADs of the embedded SM have been dropped.
    pub losses: Vec<Reason>,
    /// How often routes have changed.
    pub reroutings: u64,
}

/// A fabric and its software.
pub struct Subnet {
    /// The fabric.
    pub fabric: Fabric<NodeMap>,
    /// The software.
    pub hosts: Software,
}

impl Nodes for NodeMap {
    type Storage = Heap;

    fn get(&self, id: NodeId) -> Option<&Node<Heap>> {
        self.0.get(&id)
    }

    fn get_mut(&mut self, id: NodeId) -> Option<&mut Node<Heap>> {
        self.0.get_mut(&id)
    }
}

impl Hosts for Software {
    fn now(&self) -> Instant {
        self.now
    }

    fn enqueue(&mut self, queue: Queue, datagram: &Datagram) -> bool {
        self.queued.push((queue, *datagram));
        true
    }

    fn lose(&mut self, _: &Datagram, reason: Reason) {
        self.losses.push(reason);
    }

    fn wake(&mut self, _: Queues) {}

    fn rerouted(&mut self) {
        self.reroutings += 1;
    }

    fn raise(&mut self, at: HostPort, event: PortEvent) {
        self.events.push((NodeId(at.host).port(at.number), event));
    }

    fn screen(&self, _: HostPort, _: &Datagram) -> bool {
        true
    }

    fn deliver(&mut self, at: HostPort, _: u8, datagram: &Datagram) -> bool {
        if self.listens {
            self.mads.push((NodeId(at.host).port(at.number), *datagram));
        }
        self.listens
    }
}

impl Default for Subnet {
    fn default() -> Self {
        Self {
            fabric: Fabric::new(NodeMap::default(), None),
            hosts: Software {
                now: Instant(0),
                events: Vec::new(),
                mads: Vec::new(),
                listens: true,
                ports: BTreeSet::new(),
                queued: Vec::new(),
                losses: Vec::new(),
                reroutings: 0,
            },
        }
    }
}

fn arrival(stop: Stop) -> Arrival {
    match stop {
        Stop::Arrived(arrival) => arrival,
        Stop::Queued(queue) => panic!("the packets stop in {queue:?}"),
    }
}

impl Subnet {
    /// Each node with its number.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node<Heap>)> {
        self.fabric.nodes.0.iter().map(|(&id, node)| (id, node))
    }

    /// Adds a node without software, and turns it on. Nodes are numbered from 1.
    pub fn add(&mut self, kind: Kind, ports: u8) -> NodeId {
        let id = NodeId(self.fabric.nodes.0.len() as u32 + 1);
        let Ok(node) = Node::new(kind, ports, u64::from(id.0) << 8);
        self.fabric.nodes.0.insert(id, node);
        self.fabric.power_on(id, &mut self.hosts);
        id
    }

    /// Adds an adapter with software, and cables its one port to `to`.
    pub fn add_host(&mut self, to: PortId) -> PortId {
        let id = self.add(Kind::Adapter, 1);
        self.assign(id);
        self.connect(id.port(1), to);
        id.port(1)
    }

    /// Gives an adapter software.
    pub fn assign(&mut self, id: NodeId) {
        self.fabric.assign(id, id.0);
        let numbers = self.fabric.nodes.0[&id].cable_ports();
        self.hosts
            .ports
            .extend(numbers.map(|number| id.port(number)));
    }

    /// Sends unicast packets of the default partition through a fabric that has no queue.
    pub fn route(
        &self,
        from: PortId,
        headers: &RouteHeaders,
        size: TrainSize,
    ) -> Result<Arrival, Reason> {
        let load = Load {
            headers,
            pkey: Some(DEFAULT_PKEY),
            size,
        };
        load.route(&self.fabric, Start::Sending(from)).map(arrival)
    }

    /// Does the same for multicast packets, and calls `arrive` for each host that gets them.
    pub fn flood(
        &self,
        from: PortId,
        headers: &RouteHeaders,
        size: TrainSize,
        mut arrive: impl FnMut(HostPort),
    ) {
        let load = Load {
            headers,
            pkey: Some(DEFAULT_PKEY),
            size,
        };
        load.flood(&self.fabric, Start::Sending(from), |stop| {
            arrive(arrival(stop).host.unwrap())
        });
    }

    /// Lays a cable.
    pub fn connect(&mut self, one: PortId, other: PortId) {
        self.fabric
            .connect(one, other, &mut self.hosts)
            .expect("both ports are free");
    }

    /// A node that exists.
    pub fn node(&self, id: NodeId) -> &Node<Heap> {
        self.fabric.nodes.get(id).expect("the node exists")
    }

    /// A port that exists.
    pub fn port(&self, id: PortId) -> &PortOf<NodeMap> {
        self.fabric.port(id).expect("the port exists")
    }

    /// Shows `mad` to the agents of a node, as if it had come in by `at`, and returns their answer.
    pub fn ask(&mut self, at: PortId, mut mad: Mad) -> Option<Mad> {
        (self.fabric.answer(at, &mut mad, &mut self.hosts) == MadResult::Answered).then_some(mad)
    }

    /// Reads an attribute, lets `change` alter it, and sets it. Returns the status.
    pub fn update(
        &mut self,
        at: PortId,
        attribute: u16,
        modifier: u32,
        change: impl FnOnce(&mut Attribute),
    ) -> u16 {
        let mut smp = Mad::new(class::SUBNET, method::GET, attribute);
        smp.set(mad::MODIFIER, modifier);
        let mut value = self.ask(at, smp).expect("the Get is answered").attribute();
        if attribute == PORT_INFO {
            port_info::STATE.set(&mut value, 0);
            port_info::PHYSICAL_STATE.set(&mut value, 0);
        }
        change(&mut value);
        smp.set(mad::METHOD, method::SET);
        smp.set_attribute(&value);
        self.ask(at, smp)
            .expect("the Set is answered")
            .get(mad::STATUS)
    }

    /// [`Self::update`] for the PortInfo of `id`.
    pub fn control(&mut self, id: PortId, change: impl FnOnce(&mut Attribute)) -> u16 {
        self.update(id, PORT_INFO, id.number.into(), change)
    }

    /// Gives each node its number as its LID, and activates all links. It programs no route.
    pub fn activate(&mut self, manager: Lid) {
        let nodes = self
            .fabric
            .nodes
            .0
            .iter()
            .map(|(&id, node)| (id, node.kind(), node.cable_ports()));
        for (id, kind, ports) in nodes.collect::<Vec<_>>() {
            let status = self.control(id.port((kind == Kind::Adapter).into()), |info| {
                port_info::LID.set(info, Lid(id.0 as u16));
                port_info::SM_LID.set(info, manager);
            });
            assert_eq!(status, 0);
            for port in ports.map(|number| id.port(number)) {
                for state in [port_info::state::ARMED, port_info::state::ACTIVE] {
                    self.control(port, |info| port_info::STATE.set(info, state));
                }
            }
        }
    }

    /// Has a switch send packets for `lid` out of `exit`.
    pub fn add_route(&mut self, exit: PortId, lid: Lid) {
        let block = u32::from(lid.0 / 64);
        let routed = self.update(exit, LFT, block, |ports| {
            ports[usize::from(lid.0 % 64)] = exit.number
        });
        let raised = self.update(exit, SWITCH_INFO, 0, |info| {
            let top = switch_info::LINEAR_TOP.get(info).max(lid);
            switch_info::LINEAR_TOP.set(info, top);
        });
        assert_eq!((routed, raised), (0, 0));
    }

    /// Has a switch send packets for `group` out of `exit` too.
    pub fn add_member(&mut self, exit: PortId, group: Lid) {
        let index = usize::from(group.0 - Lid::FIRST_MULTICAST.0);
        let modifier = (u32::from(exit.number / 16) << 28) | (index / 32) as u32;
        let status = self.update(exit, MFT, modifier, |masks| {
            let [high, low] = (1u16 << (exit.number % 16)).to_be_bytes();
            masks[index % 32 * 2] |= high;
            masks[index % 32 * 2 + 1] |= low;
        });
        assert_eq!(status, 0);
    }
}
