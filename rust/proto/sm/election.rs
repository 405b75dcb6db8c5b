// SPDX-License-Identifier: GPL-2.0

//! Which SM is the master of a subnet, when tunnels join the fabrics of several kernels.
//!
//! In place of the specification's negotiation by SMInfo, every embedded SM draws the same
//! conclusion from its own map. An outside SM, whose port has IsSM, always wins. Otherwise the
//! master is the SM in whose kernel the candidate port with the lowest GUID is.

use super::{
    exchange::SmpBatch,
    map::{Map, Port, Subnet},
    SmContext,
};
use crate::proto::{
    list::Lists,
    wire::subnet::{
        node_info,
        port_info::{self, capability},
        sm_info, NODE_INFO, PORT_INFO, SM_INFO,
    },
};

/// What the embedded SM is to a subnet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Master,
    /// The master is in another kernel.
    Standby,
    /// An outside SM runs in this kernel, or the subnet cannot be managed.
    Idle,
}

/// The outcome of the election in one subnet.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub(super) role: Role,
    /// The end port of the winner, if an SM of another kernel has taken part. Nothing in this
    /// kernel would tell of that SM's doings, so this port has to be polled.
    pub(super) polled: Option<usize>,
}

impl Outcome {
    pub(super) const NONE: Self = Self {
        role: Role::Idle,
        polled: None,
    };
}

impl<L: Lists> Map<L> {
    /// Decides the embedded SM's role in each subnet.
    ///
    /// Unless discovery was `undisturbed`, another master in one subnet keeps the SM from managing
    /// any, since they may only have seemed to be apart.
    pub(super) fn elect(&mut self, undisturbed: bool) {
        let is_safe = undisturbed || !self.subnets().any(|subnet| self.has_rival(subnet));
        for index in 0..self.subnets.len() {
            let outcome = self.subnets.get(index).map(|&it| self.outcome(it, is_safe));
            if let Some((subnet, outcome)) = self.subnets.get_mut(index).zip(outcome) {
                subnet.outcome = outcome;
            }
        }
    }

    fn outcome(&self, subnet: Subnet, is_safe: bool) -> Outcome {
        let end_ports = subnet.end_ports();
        let is_linked =
            end_ports.len() > 1 && self.own_port(end_ports.start).is_some_and(Port::is_up);
        let winner = self.winner(subnet);
        let role = match winner {
            Some(winner) if !self.is_local(winner) => Role::Standby,
            _ if is_safe && is_linked && !self.has_rival(subnet) => Role::Master,
            _ => Role::Idle,
        };
        let is_shared = self
            .end_ports_of(subnet)
            .any(|(index, it)| !it.is_local && (it.is_candidate || self.is_outside_sm(index)));
        Outcome {
            role,
            polled: winner.filter(|_| is_shared),
        }
    }

    /// Returns the port of an outside SM, in this kernel if one is there, or else the candidate
    /// with the lowest GUID.
    fn winner(&self, subnet: Subnet) -> Option<usize> {
        let outside = subnet.end_ports().filter(|&it| self.is_outside_sm(it));
        let candidates = self.end_ports_of(subnet).filter(|(_, it)| it.is_candidate);
        let lowest = candidates.min_by_key(|(_, it)| it.guid());
        outside
            .min_by_key(|&it| !self.is_local(it))
            .or(lowest.map(|(index, _)| index))
    }

    fn has_rival(&self, subnet: Subnet) -> bool {
        self.winner(subnet)
            .is_some_and(|winner| self.is_outside_sm(winner) || !self.is_local(winner))
    }

    fn is_outside_sm(&self, end_port: usize) -> bool {
        self.capabilities(end_port) & capability::IS_SM != 0
    }

    fn is_local(&self, end_port: usize) -> bool {
        self.end_ports.get(end_port).is_some_and(|it| it.is_local)
    }

    /// Returns whether the embedded SM stands by in any subnet.
    pub(super) fn has_standby(&self) -> bool {
        self.subnets().any(|it| it.outcome.role == Role::Standby)
    }

    /// Returns whether the embedded SM stands by for a port that it managed in the map `before`.
    pub(super) fn has_given_up(&self, before: &Self) -> bool {
        self.subnets()
            .filter(|subnet| subnet.outcome.role == Role::Standby)
            .flat_map(|subnet| self.end_ports_of(subnet))
            .any(|(_, end_port)| before.find_addressed(end_port.guid()).is_some())
    }
}

impl<W: SmContext> SmpBatch<'_, W> {
    /// Asks each embedded master in another kernel for a sweep, since the trap of the change that
    /// this SM has swept for may have been lost.
    ///
    /// An SM that `has_given_up` ports may have written to them after their new master did, and may
    /// have taken their clients' joins. It hands them over, so that the master starts afresh.
    pub(super) fn notify_masters(&mut self, has_given_up: bool) {
        let control = match has_given_up {
            true => sm_info::HANDOVER,
            false => sm_info::DISCOVER,
        };
        for index in 0..self.map.subnets.len() {
            let outcome = self.map.subnets.get(index).map(|subnet| subnet.outcome);
            let master = outcome
                .filter(|outcome| outcome.role == Role::Standby)
                .and_then(|outcome| outcome.polled);
            if let Some(master) = master.filter(|&it| !self.map.is_outside_sm(it)) {
                self.set(master, SM_INFO, control, &[0; 64]);
            }
        }
        self.finish();
    }

    /// Returns whether each election still has the outcome that the map shows.
    pub(super) fn poll(&mut self) -> bool {
        (0..self.map.subnets.len()).all(|index| {
            let subnet = self.map.subnets.get(index).copied();
            subnet.is_none_or(|subnet| match subnet.outcome.polled {
                None => true,
                Some(_) if subnet.outcome.role == Role::Master => self.is_still_master(subnet),
                Some(winner) => self.is_still_winner(winner),
            })
        })
    }

    /// A newcomer that wins may redirect the traps before any of them has arrived here. It may also
    /// take the SM port's LID, which leaves MasterSMLID as it was.
    fn is_still_master(&mut self, subnet: Subnet) -> bool {
        let own = self.map.sm_port_of(subnet).map(|end_port| end_port.lid);
        let info = self.ask(subnet.end_ports().start, PORT_INFO);
        [port_info::LID, port_info::SM_LID]
            .iter()
            .all(|field| info.map(|it| field.get(&it)) == own)
    }

    fn is_still_winner(&mut self, index: usize) -> bool {
        let claim = match self.map.is_outside_sm(index) {
            true => capability::IS_SM,
            false => capability::CANDIDATE,
        };
        // The same directed route may lead to another port by now.
        let guid = self.map.end_ports.get(index).map(|it| it.guid());
        self.ask(index, NODE_INFO)
            .is_some_and(|info| Some(node_info::PORT_GUID.get(&info)) == guid)
            && self
                .ask(index, PORT_INFO)
                .is_some_and(|info| port_info::CAPABILITIES.get(&info) & claim != 0)
    }
}
