// SPDX-License-Identifier: GPL-2.0

//! Traps 128 and 144, by which an SMA tells its SM of a change.
//!
//! A trap is repeated with the same TransactionID (IBA o13-5) until a TrapRepress comes. The timing
//! is softib's own: up to four attempts, a second apart, whereas IBA o14-2 paces traps by
//! PortInfo:SubnetTimeOut.

use super::{
    window::{Due, MadWindow, Outcome},
    Fabric, Hosts, MadCounts, NodeId, Nodes, PortId,
};
use crate::proto::{
    time::Instant,
    wire::{
        mad::{class, method, Datagram, Mad, M_KEY, TRANSACTION},
        subnet::{notice::*, port_info, NOTICE},
    },
};

/// The most traps that await a TrapRepress. A further change is not reported: the sweep that the
/// others cause will see it.
const MAX_OUTSTANDING: usize = 32;
const TIMEOUT_NS: u64 = 1_000_000_000;
const MAX_ATTEMPTS: u8 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// Trap 128: a link of a switch has gone up or down.
    Link,
    /// Trap 144 for a changed CapabilityMask.
    Capabilities,
    /// Trap 144 for a changed NodeDescription.
    Description,
}

pub(super) struct Traps(MadWindow<(PortId, Cause), MAX_OUTSTANDING>);

impl Traps {
    pub(super) fn new() -> Self {
        Self(MadWindow::with_patience(TIMEOUT_NS, MAX_ATTEMPTS))
    }
}

impl<N: Nodes> Fabric<N> {
    /// Returns the counts of traps sent, repressed and given up.
    pub fn trap_account(&self) -> MadCounts {
        self.traps.0.account()
    }

    /// Sends the traps that are due, and returns when to do so again. This has to follow each call
    /// that takes [`Hosts`], or that changes a CapabilityMask or a NodeDescription.
    pub fn send_traps(&mut self, hosts: &mut impl Hosts) -> Option<Instant> {
        if self.trap_account().outstanding == 0 {
            return None;
        }
        while let Some(due) = self.traps.0.next(hosts.now()) {
            let Due::Send(transaction, (from, cause)) = due else {
                continue;
            };
            let trap = self.trap(transaction, from, cause);
            if !trap.is_some_and(|mut trap| self.originate(from, &mut trap, hosts)) {
                self.traps.0.retire(transaction, Outcome::Failed);
            }
        }
        self.traps.0.deadline()
    }

    /// Queues a trap, if the port has a MasterSMLID to send it to. If the same trap is outstanding,
    /// it is sent again at once instead.
    pub(super) fn raise_trap(&mut self, from: PortId, cause: Cause) {
        if self
            .port(from)
            .is_some_and(|port| port.get(port_info::SM_LID).is_unicast())
        {
            let window = &mut self.traps.0;
            window
                .hasten(|&trap| trap == (from, cause))
                .or_else(|| window.accept((from, cause)));
        }
    }

    /// Takes a TrapRepress, which ends the repeats of the node's trap with that TransactionID.
    pub(super) fn repress_trap(&mut self, node: NodeId, repress: &Mad) {
        let transaction = repress.get(TRANSACTION);
        if self
            .traps
            .0
            .get(transaction)
            .is_some_and(|(from, _)| from.node == node)
        {
            self.traps.0.retire(transaction, Outcome::Answered);
        }
    }

    /// Builds the SubnTrap(Notice) for `cause`, addressed to MasterSMLID. The SMP carries the
    /// port's M_Key, although IBA o14-1 calls for zero.
    fn trap(&self, transaction: u64, from: PortId, cause: Cause) -> Option<Datagram> {
        let node = self.nodes.get(from.node).filter(|node| node.powered)?;
        let port = node.port(from.number)?;
        let lid = port.get(port_info::LID);
        let mut notice = [0; 64];
        IS_GENERIC.set(&mut notice, true);
        PRODUCER.set(&mut notice, node.type_code().into());
        ISSUER.set(&mut notice, lid);
        if cause == Cause::Link {
            TYPE.set(&mut notice, URGENT);
            TRAP_NUMBER.set(&mut notice, LINK_CHANGED);
            SWITCH.set(&mut notice, lid);
        } else {
            TYPE.set(&mut notice, INFORMATIONAL);
            TRAP_NUMBER.set(&mut notice, LOCAL_CHANGES);
            PORT.set(&mut notice, lid);
            CAPABILITIES.set(&mut notice, port.get(port_info::CAPABILITIES));
            OTHER_CHANGES.set(&mut notice, cause == Cause::Description);
            DESCRIPTION_CHANGED.set(&mut notice, cause == Cause::Description);
        }
        let mut mad = Mad::new(class::SUBNET, method::TRAP, NOTICE);
        mad.set(TRANSACTION, transaction);
        mad.set(M_KEY, port.get(port_info::M_KEY));
        mad.set_attribute(&notice);
        Some(Datagram::smp(lid, port.get(port_info::SM_LID), mad))
    }
}
