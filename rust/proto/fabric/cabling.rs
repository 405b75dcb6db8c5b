// SPDX-License-Identifier: GPL-2.0

//! Cables and power, and the links that follow from them.

use super::{
    port::{own, OWN_CAPABILITIES},
    trap::Cause,
    Fabric, Hosts, Node, NodeId, Nodes, Offer, PortEvent, PortId, PortOf, Queues,
};
use crate::proto::wire::{
    mad::Attribute,
    performance::PmaCounter,
    subnet::port_info::{capability, physical, state, *},
    Rate,
};

/// Why a change to the cabling was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CablingError {
    /// There is no such port for a cable, or it is both ends of one.
    NoSuchPort,
    /// The port has a cable already, or the node is on.
    InUse,
    /// The port has no cable.
    NoCable,
}

impl<N: Nodes> Fabric<N> {
    /// Lays a cable between two ports, and trains the link. Succeeds also if that very cable is
    /// there already.
    pub fn connect(
        &mut self,
        one: PortId,
        other: PortId,
        hosts: &mut impl Hosts,
    ) -> Result<(), CablingError> {
        let ends = [(one, other), (other, one)];
        for (end, far) in ends {
            let port = self.port(end).filter(|_| end.number != 0 && end != far);
            let port = port.ok_or(CablingError::NoSuchPort)?;
            if port.is_cabled() && port.peer() != Some(far) {
                return Err(CablingError::InUse);
            }
        }
        for (end, far) in ends {
            if let Some(port) = self.port(end) {
                port.set_peer(Some(far));
            }
        }
        self.train_link(one, hosts);
        Ok(())
    }

    /// Gives a port a tunnel for its cable. The link comes up once [`Self::set_far_end`] has told of
    /// the other end.
    pub fn attach_tunnel(&mut self, id: PortId) -> Result<(), CablingError> {
        let port = self.port(id).filter(|_| id.number != 0);
        match port.ok_or(CablingError::NoSuchPort)? {
            port if port.is_cabled() => return Err(CablingError::InUse),
            port => port.own.set(own::IS_TUNNEL, true),
        }
        self.tunnels = self.tunnels.saturating_add(1);
        Ok(())
    }

    /// Returns how many ports have a tunnel.
    pub fn tunnels(&self) -> usize {
        self.tunnels
    }

    /// Returns what a port offers its peer, unless its node is off or something keeps its link down.
    pub fn offer(&self, id: PortId) -> Option<Offer> {
        let node = self.nodes.get(id.node).filter(|node| node.powered)?;
        node.port(id.number)?.offer()
    }

    /// Returns the offer of a tunnel's other end. The port forgets it when its link goes down.
    pub fn far_end(&self, id: PortId) -> Option<Offer> {
        Offer::from_bits(self.port(id)?.own.get(own::FAR_END))
    }

    /// Tells a port what the other end of its tunnel offers, and trains the link.
    pub fn set_far_end(&mut self, id: PortId, offer: Option<Offer>, hosts: &mut impl Hosts) {
        if let Some(port) = self.port(id).filter(|port| port.is_tunnel()) {
            port.own.set(own::FAR_END, Offer::to_bits(offer));
            self.train_link(id, hosts);
        }
    }

    /// Makes packets stop in `queues` at a port.
    pub fn set_queues(&mut self, id: PortId, queues: Queues) {
        if let Some(port) = self.port(id) {
            port.set_queues(queues);
        }
    }

    /// Takes away the port's cable or tunnel, if it has one.
    pub fn disconnect(&mut self, one: PortId, hosts: &mut impl Hosts) {
        if self.plug(one, false, hosts).is_ok() {
            let was_tunnel = self.port(one).is_some_and(|port| port.is_tunnel());
            self.tunnels = self.tunnels.saturating_sub(was_tunnel.into());
            for port in self.ports_of_cable(one) {
                port.set_peer(None);
                port.set_cable_rate(Rate::default());
                port.own.set(own::IS_PULLED, false);
                port.own.set(own::FAR_END, 0);
                port.own.set(own::IS_TUNNEL, false);
            }
        }
    }

    /// Pulls or restores the port's cable.
    pub fn plug(
        &mut self,
        one: PortId,
        plugged: bool,
        hosts: &mut impl Hosts,
    ) -> Result<(), CablingError> {
        self.cabled_port(one)?;
        for port in self.ports_of_cable(one) {
            port.own.set(own::IS_PULLED, !plugged);
        }
        self.train_link(one, hosts);
        Ok(())
    }

    /// Swaps the port's cable for one of `rate`. If that is another rate, the link retrains.
    pub fn set_cable_rate(
        &mut self,
        one: PortId,
        rate: Rate,
        hosts: &mut impl Hosts,
    ) -> Result<(), CablingError> {
        if self.cabled_port(one)?.cable_rate() != rate {
            for port in self.ports_of_cable(one) {
                port.set_cable_rate(rate);
            }
            self.retrain(one, hosts);
        }
        Ok(())
    }

    /// Begins or ends an outage of a port, which keeps its link down whatever its cable does.
    pub fn set_outage(&mut self, id: PortId, begins: bool, hosts: &mut impl Hosts) {
        if let Some(port) = self.port(id) {
            let outages = port.own.get(own::OUTAGES);
            port.own.set(
                own::OUTAGES,
                outages.saturating_add_signed(if begins { 1 } else { -1 }),
            );
            self.train_link(id, hosts);
        }
    }

    /// Gives a CA that is powered off to `host`, which may then set its CapabilityMask.
    pub fn assign(&mut self, id: NodeId, host: u32) {
        if let Some(node) = self.nodes.get(id) {
            node.set_host(Some(host));
        }
    }

    /// Gives a node another NodeGUID, and PortGUIDs that count up from it. The node may be on.
    pub fn change_guid(&mut self, id: NodeId, guid: u64, hosts: &mut impl Hosts) {
        if let Some(node) = self.nodes.get_mut(id) {
            node.set_guids(guid, &[]);
            for number in node.cable_ports() {
                self.report(id.port(number), Some(PortEvent::Gid), hosts);
            }
            self.note_change(hosts);
        }
    }

    /// Turns a node on.
    pub fn power_on(&mut self, id: NodeId, hosts: &mut impl Hosts) {
        self.set_power(id, true, hosts);
    }

    /// Turns a node off. The node loses its host, and all that an SM has set.
    pub fn power_off(&mut self, id: NodeId, hosts: &mut impl Hosts) {
        self.set_power(id, false, hosts);
        if let Some(node) = self.nodes.get_mut(id) {
            if let Some(mailbox) = &mut self.mailbox {
                let gone = node.end_ports().filter(|port| port.has_manager()).count();
                mailbox.outside_managers = mailbox.outside_managers.saturating_sub(gone);
            }
            node.set_host(None);
            node.reset();
        }
    }

    /// Turns a node off, and takes away its cables.
    pub fn isolate(&mut self, id: NodeId, hosts: &mut impl Hosts) {
        self.power_off(id, hosts);
        let ports = self.nodes.get(id).map(Node::cable_ports);
        for number in ports.into_iter().flatten() {
            self.disconnect(id.port(number), hosts);
        }
    }

    /// Swaps a node that is off for `new`, which takes over its cables.
    pub fn exchange(&mut self, id: NodeId, new: &mut Node<N::Storage>) -> Result<(), CablingError> {
        let old = self.nodes.get_mut(id).ok_or(CablingError::NoSuchPort)?;
        let is_in_use = |port: &PortOf<N>| port.is_cabled() || port.queues() != Queues::default();
        let loses_cable =
            |number| old.port(number).is_some_and(is_in_use) && new.port(number).is_none();
        if old.powered || old.cable_ports().any(loses_cable) {
            return Err(CablingError::InUse);
        }
        for number in old.cable_ports() {
            if let Some((from, to)) = old.port(number).zip(new.port(number)) {
                to.set_peer(from.peer());
                to.set_queues(from.queues());
                to.set_cable_rate(from.cable_rate());
                to.own.set(own::OUTAGES, from.own.get(own::OUTAGES));
                for flag in [own::IS_PULLED, own::IS_TUNNEL] {
                    to.own.set(flag, from.own.get(flag));
                }
            }
        }
        core::mem::swap(old, new);
        Ok(())
    }

    /// Sets and clears the bits of PortInfo:CapabilityMask that stand for the host's services, such
    /// as IsSM. A change raises trap 144 (IBA 14.3.11).
    pub fn change_capabilities(&mut self, id: PortId, set: u32, clear: u32) {
        let Some(port) = self.port(id) else {
            return;
        };
        let old = port.get(CAPABILITIES);
        let new = ((old | set) & !clear) | OWN_CAPABILITIES;
        port.set(CAPABILITIES, new);
        if new != old {
            self.raise_trap(id, Cause::Capabilities);
        }
        if (new ^ old) & capability::IS_SM != 0 {
            self.note_handover(new & capability::IS_SM != 0);
        }
    }

    /// Sets a node's NodeDescription. A change raises trap 144 at each end port (IBA 14.3.13).
    pub fn describe(&mut self, id: NodeId, description: &Attribute) {
        let Some(node) = self
            .nodes
            .get_mut(id)
            .filter(|node| node.description != *description)
        else {
            return;
        };
        node.description = *description;
        let first = node.end_port(1);
        for number in (first..=node.port_count()).take(node.port_guids().count()) {
            self.raise_trap(id.port(number), Cause::Description);
        }
    }

    /// Takes the link of a port down and, if it can, up again.
    pub(super) fn retrain(&mut self, one: PortId, hosts: &mut impl Hosts) {
        self.ends(one)
            .for_each(|end| self.set_link(end, None, hosts));
        self.train_link(one, hosts);
    }

    /// Brings the link of a port up or down, as its cable and its two ends allow. A link comes up
    /// with the best width and speed that both ends have enabled.
    fn train_link(&mut self, one: PortId, hosts: &mut impl Hosts) {
        let far_end = match self.port(one).and_then(|port| port.peer()) {
            Some(peer) => self.offer(peer),
            None => self.far_end(one),
        };
        let common = self
            .offer(one)
            .zip(far_end)
            .and_then(|(near, far)| near.agree(far));
        self.ends(one)
            .for_each(|end| self.set_link(end, common, hosts));
    }

    /// Moves PortState from Down to Init at the rate `common` or, without one, to Down. A switch
    /// also sets SwitchInfo:PortStateChange and raises trap 128.
    fn set_link(&mut self, id: PortId, common: Option<Rate>, hosts: &mut impl Hosts) {
        let Some(port) = self.port(id) else {
            return;
        };
        let (old, queues) = (port.get(STATE), port.queues());
        match common {
            Some(rate) if old == state::DOWN => {
                port.set(STATE, state::INIT);
                port.set(PHYSICAL_STATE, physical::LINK_UP);
                port.edit(|info| rate.activate(info));
            }
            None if old != state::DOWN => {
                port.set(STATE, state::DOWN);
                if port.get(PHYSICAL_STATE) != physical::DISABLED {
                    port.set(PHYSICAL_STATE, physical::POLLING);
                }
                port.own.set(own::FAR_END, 0);
                port.counters.add(PmaCounter::LinkDowned, 1);
            }
            // A tunnel has to tell its far end of a new offer.
            _ => return hosts.wake(queues),
        }
        hosts.wake(queues);
        hosts.rerouted();
        self.note_change(hosts);
        let event = (old == state::ACTIVE).then_some(PortEvent::Inactive);
        self.report(id, event, hosts);
        if let Some(node) = self.nodes.get_mut(id.node).filter(|node| node.is_switch()) {
            node.switch.link_changed = true;
            self.raise_trap(id.node.port(0), Cause::Link);
        }
    }

    fn set_power(&mut self, id: NodeId, powered: bool, hosts: &mut impl Hosts) {
        if let Some(node) = self.nodes.get_mut(id) {
            node.powered = powered;
            node.cable_ports()
                .for_each(|number| self.train_link(id.port(number), hosts));
        }
    }

    /// Returns the ports at the ends of the cable in `one`.
    fn ports_of_cable(&self, one: PortId) -> impl Iterator<Item = &PortOf<N>> {
        self.ends(one).filter_map(|end| self.port(end))
    }

    fn cabled_port(&self, id: PortId) -> Result<&PortOf<N>, CablingError> {
        let port = self.port(id).ok_or(CablingError::NoSuchPort)?;
        port.is_cabled()
            .then_some(port)
            .ok_or(CablingError::NoCable)
    }

    /// Returns a port, and the other end of its cable if it has one.
    fn ends(&self, one: PortId) -> core::iter::Flatten<core::array::IntoIter<Option<PortId>, 2>> {
        [Some(one), self.port(one).and_then(|port| port.peer())]
            .into_iter()
            .flatten()
    }
}
