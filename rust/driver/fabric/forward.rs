// SPDX-License-Identifier: GPL-2.0

//! Carries trains through the fabric under RCU, as far as plain cables go.
//!
//! Each stretch is walked twice: to find its end and check that there is room, and then to count the
//! packets at each port. A train that finds no room stays with whoever has it.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu, Arc,
    },
};

use super::{
    cable::{Cable, Ticket},
    losses::Losses,
    subnet::{Datapath, Port},
    train::{Parcel, RoutedTrain, Trail},
    Subnet,
};
use crate::{
    driver::{
        environment::Accounted,
        link::{Host, Recipient},
    },
    proto::{
        fabric::{timed::Source, Arrival, Datapaths, NodeId, PortId, Queue, Start, Stop},
        reason::Reason,
        time::Instant,
        wire::{
            mad::{Datagram, QP1},
            performance::PmaCounter,
            Gid,
        },
    },
    sys::{
        owner::{Handle, Use},
        reclaim::Reclaimer,
        table::{Numbering, Table},
    },
};

/// All that packets look up.
pub(super) struct Forwarding {
    /// The nodes that are enabled, by their ids.
    pub(super) nodes: Arc<Table<Published>>,
    /// The queues of all ports, by their numbers.
    pub(super) cables: Arc<Table<Handle<Cable>>>,
    /// Counts the changes of links and of tables.
    pub(super) routes: Atomic<u32>,
    /// Counts the releases of the fabric's lock, outside which no port or table changes.
    pub(super) generation: Atomic<u64>,
    pub(super) losses: Losses,
    pub(super) reclaimer: Arc<Reclaimer>,
}

/// A node, as packets find it.
pub(super) struct Published {
    pub(super) datapath: Arc<Datapath>,
    pub(super) hca: Option<Arc<dyn Host>>,
}

/// The fabric during an RCU read-side section.
#[derive(Clone, Copy)]
pub(super) struct Walker<'a> {
    pub(super) subnet: &'a Subnet,
    rcu: &'a rcu::Guard,
}

/// What is at the end of a stretch, and has room for the train.
pub(super) enum Goal<'a> {
    Hca(&'a dyn Host, Arrival),
    Cable(Use<Cable>, u8, Ticket),
    Group(Gid),
    /// The train is a MAD, which the agents or the embedded SM may have to see.
    Management,
    /// The train is a corrupt MAD for the node with this port, which has no host.
    Corrupt(PortId),
    Nowhere(Reason),
}

/// A refusal for lack of room or memory.
#[derive(Default)]
pub(super) struct Full {
    /// The port of a full queue, and about when the source's trains there will have left.
    pub(super) queue: Option<(PortId, Instant)>,
}

impl Forwarding {
    pub(super) fn new(losses: Losses, reclaimer: &Arc<Reclaimer>) -> Result<Arc<Self>> {
        let forwarding = Self {
            nodes: Table::new(Numbering::InTurn, reclaimer)?,
            cables: Table::new(Numbering::InTurn, reclaimer)?,
            routes: Atomic::new(0),
            generation: Atomic::new(0),
            losses,
            reclaimer: reclaimer.clone(),
        };
        Ok(Arc::new(forwarding, GFP_KERNEL)?)
    }

    pub(super) fn cable(&self, number: u32) -> Option<Use<Cable>> {
        self.cables.find(number, Handle::get)
    }

    /// Adds a MAD to a queue, if that has room. Nobody would offer the MAD again.
    pub(super) fn enqueue_mad(&self, queue: Queue, datagram: &Datagram) -> Option<()> {
        let (cable, trail) = (self.cable(queue.number)?, Trail::new(None, 0));
        let parcel = Parcel {
            train: RoutedTrain::of_mad(datagram)?,
            trail,
        };
        let ticket = cable
            .has_room(parcel.trail.source, queue.vl)
            .then(Ticket::new)??;
        cable.push(ticket, queue.vl, parcel, self.routes.load(Relaxed));
        Some(())
    }
}

impl Subnet {
    #[inline]
    pub(super) fn walker<'a>(&'a self, rcu: &'a rcu::Guard) -> Walker<'a> {
        Walker { subnet: self, rcu }
    }
}

impl Datapaths for Walker<'_> {
    type Storage = Accounted;

    #[inline]
    fn datapath(&self, id: NodeId) -> Option<&Datapath> {
        self.node(id).map(|node| &*node.datapath)
    }
}

impl<'a> Walker<'a> {
    pub(super) fn port(&self, id: PortId) -> Option<&'a Port> {
        self.node(id.node)?.datapath.port(id.number)
    }

    /// Finds where `train` goes from `start`, and checks that there is room for it.
    #[inline]
    pub(super) fn plan(
        &self,
        start: Start,
        train: &RoutedTrain,
        source: Source,
    ) -> Result<Goal<'a>, Full> {
        if train.headers.is_vl15() && train.datagram().is_some() {
            return Ok(Goal::Management);
        }
        if train.headers.dlid.is_multicast() {
            return self.plan_flood(start, train, source);
        }
        match train.probe().route(self, start) {
            Ok(Stop::Arrived(arrival)) => match arrival.host.and_then(|_| self.hca(arrival.port)) {
                Some(_) if train.target.0 == QP1 && self.is_for_sm(arrival.port, train) => {
                    Ok(Goal::Management)
                }
                Some(hca) if hca.has_room(arrival.port.number, Recipient::Task(train.target)) => {
                    Ok(Goal::Hca(hca, arrival))
                }
                Some(_) => Err(Full::default()),
                None if train.datagram().is_some() => Ok(Goal::Management),
                None if train.is_corrupt() => Ok(Goal::Corrupt(arrival.port)),
                None => Ok(Goal::Nowhere(Reason::ReachedStub)),
            },
            Ok(Stop::Queued(queue)) => {
                let cable = self.admit(queue, source)?;
                Ok(Goal::Cable(
                    cable,
                    queue.vl,
                    Ticket::new().ok_or_else(Full::default)?,
                ))
            }
            Err(reason) => Ok(Goal::Nowhere(reason)),
        }
    }

    /// Takes `train` to its `goal`. If that is a queue, returns about when the source's trains there
    /// will have left.
    #[inline]
    pub(super) fn carry(
        &self,
        goal: Goal<'_>,
        start: Start,
        train: RoutedTrain,
        trail: Trail,
    ) -> Option<Instant> {
        if !matches!(goal, Goal::Management | Goal::Group(_)) {
            let _ = train.load().route(self, start);
        }
        match goal {
            Goal::Hca(
                hca,
                Arrival {
                    port, path_bits, ..
                },
            ) => {
                let recipient = Recipient::Task(train.target);
                train.deliver(hca, recipient, port.number, path_bits);
            }
            Goal::Cable(cable, vl, ticket) => {
                return self.enqueue(&cable, ticket, vl, Parcel { train, trail })
            }
            Goal::Group(group) => return self.flood(group, start, Parcel { train, trail }),
            Goal::Management => self.post(start, Parcel { train, trail }),
            Goal::Corrupt(at) => {
                self.port(at)?.count_corruption();
                self.lose(Parcel { train, trail }, Reason::BadIcrc);
            }
            Goal::Nowhere(reason) => self.lose(Parcel { train, trail }, reason),
        }
        None
    }

    /// Drops a train, and records that for its sender.
    #[cold]
    pub(super) fn lose(&self, parcel: Parcel, reason: Reason) {
        self.report_loss(&parcel, reason);
        parcel.train.discard();
    }

    /// Records that a train, or a copy of it, is dropped.
    #[cold]
    fn report_loss(&self, Parcel { train, trail }: &Parcel, reason: Reason) {
        match trail.sender.and_then(|port| self.hca(port)) {
            Some(sender) => sender.report_loss(reason, train.first_packet()),
            None => self
                .subnet
                .forwarding
                .losses
                .record(reason, train.first_packet()),
        }
    }

    /// Checks that a queue has room. One that is just being removed has none.
    fn admit(&self, queue: Queue, source: Source) -> Result<Use<Cable>, Full> {
        let cable = self
            .subnet
            .forwarding
            .cable(queue.number)
            .ok_or_else(Full::default)?;
        match cable.backlog_if_full(source, queue.vl) {
            Some(until) => Err(Full {
                queue: Some((queue.port, until)),
            }),
            None => Ok(cable),
        }
    }

    /// Adds a train to a queue. Since a packet has no lifetime of its own, this is what ends a routing
    /// loop of timed cables or tunnels.
    #[inline(never)]
    fn enqueue(
        &self,
        cable: &Cable,
        ticket: Ticket,
        vl: u8,
        mut parcel: Parcel,
    ) -> Option<Instant> {
        let Some(hops) = parcel.trail.hops.checked_add(1) else {
            let load = parcel.train.load();
            if let Some(port) = self.port(cable.port) {
                port.counters
                    .add(PmaCounter::LoopingErrors, load.size.packets as u64);
            }
            let dlid = load.headers.dlid.0;
            self.lose(parcel, Reason::NoPath { dlid });
            return None;
        };
        parcel.trail.hops = hops;
        Some(cable.push(
            ticket,
            vl,
            parcel,
            self.subnet.forwarding.routes.load(Relaxed),
        ))
    }

    /// Checks that every member and queue on a multicast train's way has room. Either all of them get
    /// the train, or it has to wait.
    #[inline(never)]
    fn plan_flood(
        &self,
        start: Start,
        train: &RoutedTrain,
        source: Source,
    ) -> Result<Goal<'a>, Full> {
        let Some(group) = train.group() else {
            return Ok(Goal::Nowhere(Reason::Malformed));
        };
        let mut full = None;
        train.probe().flood(self, start, |stop| {
            let refusal = match stop {
                Stop::Arrived(Arrival { port, .. }) => self
                    .hca(port)
                    .filter(|hca| !hca.has_room(port.number, Recipient::Group(group)))
                    .map(|_| Full::default()),
                Stop::Queued(queue) => self.admit(queue, source).err(),
            };
            full = refusal.or(full.take());
        });
        full.map_or(Ok(Goal::Group(group)), Err)
    }

    #[inline(never)]
    fn flood(&self, group: Gid, start: Start, parcel: Parcel) -> Option<Instant> {
        let (Parcel { train, trail }, mut backlog) = (&parcel, None);
        let dropped = train.load().flood(self, start, |stop| match stop {
            Stop::Arrived(Arrival { port, .. }) => match (self.hca(port), train.try_clone()) {
                (Some(hca), Some(copy)) => {
                    copy.deliver(hca, Recipient::Group(group), port.number, 0)
                }
                (Some(hca), None) => train.report_drop(hca, port.number, Reason::NoRoom),
                (None, _) => {}
            },
            Stop::Queued(queue) => {
                let cable = self.subnet.forwarding.cable(queue.number);
                let (Some(cable), Some(ticket), Some(train)) =
                    (cable, Ticket::new(), train.try_clone())
                else {
                    return self.report_loss(&parcel, Reason::NoRoom);
                };
                let copy = Parcel {
                    train,
                    trail: trail.duplicate(),
                };
                backlog = backlog.max(self.enqueue(&cable, ticket, queue.vl, copy));
            }
        });
        if let Some(reason) = dropped {
            self.lose(parcel, reason);
        }
        backlog
    }

    #[inline(never)]
    fn post(&self, start: Start, parcel: Parcel) {
        let Some(mut datagram) = parcel.train.datagram() else {
            return self.lose(parcel, Reason::Malformed);
        };
        if let Err(dropped) = self
            .subnet
            .manage(|fabric, hosts| fabric.post(start, &mut datagram, hosts))
        {
            self.lose(parcel, dropped.reason);
        }
    }

    #[inline(never)]
    fn is_for_sm(&self, at: PortId, train: &RoutedTrain) -> bool {
        self.port(at).is_some_and(Port::is_served)
            && train
                .datagram()
                .is_some_and(|datagram| self.subnet.lock().fabric.is_for_sm(at, &datagram.mad))
    }

    #[inline]
    fn hca(&self, port: PortId) -> Option<&'a dyn Host> {
        self.node(port.node)?.hca.as_deref()
    }

    #[inline]
    fn node(&self, id: NodeId) -> Option<&'a Published> {
        self.subnet.forwarding.nodes.get(id.0, self.rcu)
    }
}
