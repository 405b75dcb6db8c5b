// SPDX-License-Identifier: GPL-2.0

//! The outbox: what one side of a QP keeps between steps in order to send.

use kernel::cpu::CpuId;

use super::Qp;
use crate::{
    driver::{
        any_link::AnyRoute,
        link::{Endpoint, Link, Path, Route, Ticket, Train, TxTrain},
        tap::Tapped,
        traffic::TrafficCount,
    },
    proto::{reason::Reason, time::Instant},
    sys::net::{show_drop, NamespaceId, SendOptions, Unsent},
};

/// The route and the unsent train of one side of a QP. A change of path clears it.
#[derive(Default)]
pub(super) struct Outbox {
    pub(super) route: Option<AnyRoute>,
    pub(super) tx_train: TxTrain,
    /// The index in `tx_train` of the next packet to leave.
    pub(super) sent: u16,
    /// The taps have seen the packets before this index, and must not count them again.
    tapped: u16,
    /// The link had no room for the rest of the train, which waits and takes no more packets.
    pub(super) is_held: bool,
    /// The qdisc has refused this train before.
    pub(super) was_refused: bool,
    /// The train is to leave with the lock released, and this is [`Turn::is_counted`] of its turn.
    ///
    /// [`Turn::is_counted`]: crate::driver::link::Turn::is_counted
    pub(super) unlocked_turn: Option<bool>,
    /// The requester has taken that train out, and is sending it without the lock.
    pub(super) is_train_out: bool,
    /// The requester has stopped for such a train, though it had more to send.
    pub(super) was_cut_short: bool,
    /// That train has also used up its turn. Only that tells the egress queue to raise its limit.
    pub(super) has_spent_turn: bool,
    /// The CPU that sent first. All packets take that CPU's transmit queue, and so stay in order.
    cpu: Option<u32>,
    /// The task's place among those that wait for room in the network stack.
    pub(super) ticket: Option<Ticket>,
    /// The last time at which packets had to wait, or zero.
    pub(super) held_until: Instant,
    /// The packets and bytes that have been sent, on any path.
    pub(super) traffic: TrafficCount,
}

impl Outbox {
    /// Forgets the route, and drops the packets that wait for it.
    pub(super) fn clear(&mut self) {
        *self = Self {
            traffic: self.traffic,
            ..Self::default()
        };
    }

    /// Returns whether the route leads through the network stack.
    pub(super) fn uses_wire(&self) -> bool {
        self.route.as_ref().is_some_and(AnyRoute::is_wire)
    }

    /// Returns whether the outbox has a ticket in an egress queue, which its task must use or give
    /// up.
    pub(super) fn awaits_turn(&self) -> bool {
        self.ticket.is_some()
    }

    pub(super) fn release_route(&mut self, namespace: NamespaceId) {
        if let Some(route) = &mut self.route {
            route.release(namespace);
        }
    }

    /// Resolves `path` to a route. Returns whether the route differs from the last one.
    #[inline(never)]
    pub(super) fn resolve(&mut self, path: &Path, sender: &Qp, dest_qp: u32) -> bool {
        let is_same = self
            .route
            .as_ref()
            .is_some_and(|route| route.serves(path, sender, dest_qp));
        if !is_same {
            self.route = sender.hca.link.route(path, sender, dest_qp);
        }
        !is_same
    }

    #[inline]
    pub(super) fn refresh(&mut self) {
        if let Some(route) = &mut self.route {
            route.refresh();
        }
    }

    /// Returns the CPU whose transmit queue the packets take.
    #[inline]
    pub(super) fn cpu(&mut self) -> u32 {
        *self.cpu.get_or_insert_with(|| CpuId::current().as_u32())
    }

    /// Reports the rest of the train as dropped. The transport recovers from that as from a loss
    /// further along the path.
    #[cold]
    pub(super) fn report_unsent(&self, sender: &Qp) {
        let lost = (self.sent..self.tx_train.packets()).len();
        let route = self.route.as_ref();
        let headers = route.and_then(|route| route.encapsulation(sender.host()));
        sender.report_drop(Reason::CannotSend, lost, headers.as_ref());
        show_drop(&[]);
    }

    /// Hands the unsent packets before index `end` to the link, or only one of them if a fault rule
    /// has to see it. Returns the bytes that were sent.
    #[inline(always)]
    pub(super) fn transmit(
        &mut self,
        sender: &Qp,
        end: u16,
        mut options: SendOptions<'_>,
    ) -> Result<usize, Unsent> {
        options.cpu = Some(self.cpu());
        let route = self.route.as_ref().ok_or(Unsent::NoRoute)?;
        let train = self.tx_train.part(self.sent..end);
        let train = sender.transmit(route, train, &mut self.tapped, options)?;
        self.traffic.add(train.indices.len(), train.len());
        self.sent = train.indices.end;
        Ok(train.len())
    }

    /// Fills in the ICRC of a `packet` that is no part of the train, and hands it to the link.
    pub(super) fn transmit_alone(&mut self, sender: &Qp, packet: &mut [u8]) -> Result<(), Unsent> {
        let route = self.route.as_ref().ok_or(Unsent::NoRoute)?;
        route.seal(0, packet.len(), packet);
        let options = SendOptions {
            cpu: self.cpu,
            ..SendOptions::default()
        };
        sender.transmit(route, Train::single(0, packet), &mut 0, options)?;
        self.traffic.add(1, packet.len());
        Ok(())
    }

    /// Empties the train, whose packets have all left or been lost.
    #[inline]
    pub(super) fn finish_train(&mut self) {
        if let Some(route) = &mut self.route {
            route.train_sent(self.tx_train.packets());
        }
        self.withdraw_train();
        (self.tapped, self.was_refused) = (0, false);
    }

    /// Empties the train, whose only packet the transport is going to offer again.
    #[inline]
    pub(super) fn withdraw_train(&mut self) {
        self.tx_train.clear();
        (self.sent, self.is_held) = (0, false);
    }
}

impl Qp {
    /// Hands `train` to the link, through any taps, which have seen its packets before the index
    /// `tapped`. Returns the packets that have gone.
    #[inline(always)]
    fn transmit<'t>(
        &self,
        route: &AnyRoute,
        train: Train<'t>,
        tapped: &mut u16,
        options: SendOptions<'_>,
    ) -> Result<Train<'t>, Unsent> {
        let hca = &*self.hca;
        if hca.taps.exist() {
            let headers = route.encapsulation(hca).ok_or(Unsent::NoRoute)?;
            return self
                .tapped()
                .transmit(route, &headers, train, tapped, options);
        }
        hca.transmit(self.port(), route, &train, options)?;
        Ok(train)
    }
}
