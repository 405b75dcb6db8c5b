// SPDX-License-Identifier: GPL-2.0

//! A route through the fabric.

use core::cell::Cell;

use kernel::sync::{atomic::Acquire, rcu};

use super::{
    forward::Full,
    train::{RoutedTrain, Trail},
    FabricPorts,
};
use crate::{
    driver::{
        environment,
        link::{Directory, Endpoint, Host, Route, Train},
    },
    proto::{
        fabric::{Load, PortId, Start, Stop, TrainSize},
        time::Instant,
        wire::{Encapsulation, Lid, RouteHeaders},
    },
    sys::net::{SendOptions, Unsent},
};

/// The least time for which a sender that has been refused stays away.
const LEAST_WAIT_NS: u64 = 1_000_000;

/// What all packets from one QP to one address have in common. The switches decide the rest for
/// each train.
#[derive(Clone)]
pub(crate) struct FabricRoute {
    /// The LRH and GRH, with only the source path bits in the SLID.
    headers: RouteHeaders,
    port: u8,
    sender: u32,
    backlog_until: Cell<Option<Instant>>,
    /// The last probe that arrived.
    known: Cell<Option<Probe>>,
}

/// The question whether packets get to a port over plain cables.
#[derive(Clone, Copy)]
struct Probe {
    generation: u64,
    goal: PortId,
    pkey: u16,
    len: usize,
}

impl Probe {
    /// Returns whether `other` arrives if this probe has.
    fn covers(self, other: Self) -> bool {
        (self.generation, self.goal, self.pkey) == (other.generation, other.goal, other.pkey)
            && self.len >= other.len
    }
}

impl FabricRoute {
    pub(super) fn new(headers: RouteHeaders, sender: &impl Endpoint) -> Self {
        Self {
            headers,
            port: sender.port(),
            sender: sender.number(),
            backlog_until: Cell::new(None),
            known: Cell::new(None),
        }
    }

    /// Returns the link of `host`, the port's place in the fabric, and the headers with their VL and
    /// SLID: the port's present LID with the path bits, or the permissive LID for an SMP to that LID.
    #[inline]
    fn start<'a>(&self, host: &'a impl Host) -> Option<(&'a FabricPorts, PortId, RouteHeaders)> {
        let link = host.link_as::<FabricPorts>()?;
        let (port, mut headers) = (link.port(self.port)?, self.headers);
        headers.slid = match headers.is_vl15() && headers.dlid == Lid::PERMISSIVE {
            true => Lid::PERMISSIVE,
            false => port.lid_like(headers.slid),
        };
        if !headers.is_vl15() {
            headers.vl = port.vl_for(headers.sl).unwrap_or(0);
        }
        Some((link, link.node.port(self.port), headers))
    }

    /// Notes why the fabric has refused a train. Unless the port's own cable is merely busy, the wait
    /// counts in PortXmitWait.
    #[cold]
    fn hold(&self, link: &FabricPorts, Full { queue }: Full) -> Unsent {
        let (now, until) = (environment::now(), queue.map(|(_, until)| until));
        self.backlog_until.set(until);
        let is_own = queue.is_some_and(|(port, _)| port == link.node.port(self.port));
        if let Some(port) = link.port(self.port).filter(|_| !is_own) {
            let backlog = until.map_or(0, |until| until.0.saturating_sub(now.0));
            port.counters
                .add_wait(now, now.after(LEAST_WAIT_NS.max(backlog / 2)));
        }
        Unsent::NoRoom
    }
}

impl Route for FabricRoute {
    fn fork(&self) -> Self {
        self.clone()
    }

    fn is_multicast(&self) -> bool {
        self.headers.dlid.is_multicast()
    }

    fn backlog_until(&self) -> Option<Instant> {
        self.backlog_until.get()
    }

    #[inline]
    fn encapsulation(&self, host: &impl Host) -> Option<Encapsulation> {
        self.start(host)
            .map(|(.., headers)| Encapsulation::Fabric(headers))
    }

    /// Sends a train into the fabric. Packets that the fabric drops count as sent, as they would on
    /// a cable.
    fn transmit<D: Directory>(
        &self,
        _directory: &D,
        host: &D::Host,
        train: &Train<'_>,
        _options: SendOptions<'_>,
    ) -> Result<(), Unsent> {
        let (link, from, headers) = self.start(host).ok_or(Unsent::NoRoute)?;
        let train = RoutedTrain::new(headers, train).ok_or(Unsent::OutOfMemory)?;
        if self.is_multicast() && train.group().is_none() {
            return Err(Unsent::NoRoute);
        }
        // Responses are a source of their own, so that an ACK does not wait behind the QP's requests.
        let side = (u32::from(self.port) << 25) | (self.sender << 1) | u32::from(train.target.1);
        let trail = Trail::new(Some(from), (u64::from(from.node.0) << 32) | u64::from(side));

        let rcu = rcu::read_lock();
        let (walker, start) = (link.subnet.walker(&rcu), Start::Sending(from));
        let goal = walker
            .plan(start, &train, trail.source)
            .map_err(|full| self.hold(link, full))?;
        self.backlog_until
            .set(walker.carry(goal, start, train, trail));
        Ok(())
    }

    fn reaches(&self, host: &impl Host, peer: &impl Endpoint, pkey: u16, len: usize) -> bool {
        let Some(far) = peer.host().link_as::<FabricPorts>() else {
            return false;
        };
        let probe = Probe {
            generation: far.subnet.forwarding.generation.load(Acquire),
            goal: far.node.port(peer.port()),
            pkey,
            len,
        };
        if self.known.get().is_some_and(|known| known.covers(probe)) {
            return true;
        }
        let arrives = self.start(host).is_some_and(|(link, from, headers)| {
            let load = Load {
                headers: &headers,
                pkey: Some(pkey),
                size: TrainSize::probe(len),
            };
            let stop = load.route(&link.subnet.walker(&rcu::read_lock()), Start::Sending(from));
            matches!(stop, Ok(Stop::Arrived(arrival)) if arrival.port == probe.goal)
        });
        self.known.set(arrives.then_some(probe));
        arrives
    }

    fn count_direct_copy(&self, host: &impl Host, size: TrainSize) {
        if let Some((link, from, headers)) = self.start(host) {
            let load = Load {
                headers: &headers,
                pkey: None,
                size,
            };
            let _ = load.route(&link.subnet.walker(&rcu::read_lock()), Start::Sending(from));
        }
    }
}
