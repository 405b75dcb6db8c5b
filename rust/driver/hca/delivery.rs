// SPDX-License-Identifier: GPL-2.0

//! An HCA's end of the packet path: what its link and its taps call.

use kernel::sync::rcu;

use super::{Hca, HostedQp, Registry};
use crate::{
    driver::{
        any_link::{AnyLink, AnyRoute},
        counters::Counters,
        failures::Descendants,
        link::{Directory, Host, Recipient, Route, RxTrain, Train},
        tap::{Tapped, Taps},
    },
    proto::{
        counter::Counter,
        inject::{Fault, Site},
        reason::Reason,
        wire::{
            mad::{Datagram, QP1},
            Gid, BTH_LEN,
        },
    },
    sys::{
        net::{show_drop, NamespaceId, SendOptions, Skb, Unsent},
        owner::{Handle, Use},
        verbs::Device,
    },
};

impl<Q: HostedQp> Directory for Registry<Q> {
    type Host = Hca<Q>;
    type Qp = Q;

    fn hosts<'a>(&'a self, rcu: &'a rcu::Guard) -> impl Iterator<Item = &'a Hca<Q>> {
        self.hcas(rcu).map(|hca| &**hca)
    }

    #[inline]
    fn find_qp(&self, number: u32) -> Option<Use<Q>> {
        self.qps.find(number)
    }

    #[inline]
    fn deliver_to(qp: &Q, is_response: bool, skb: Skb, train: RxTrain) {
        let (hca, recipient) = (qp.host(), Recipient::Task((qp.number(), is_response)));
        match hca.taps.exist() {
            true => hca.taps.deliver(hca, recipient, skb, train),
            false => qp.enqueue(is_response, skb, train),
        }
    }

    fn release_routes(&self, namespace: NamespaceId) {
        self.qps.each().for_each(|qp| qp.release_routes(namespace));
        for hca in self.hcas(&rcu::read_lock()) {
            hca.management_qps
                .each(Handle::get)
                .for_each(|qp| qp.release_routes(namespace));
        }
    }
}

impl<Q: HostedQp> Host for Hca<Q> {
    fn id(&self) -> u32 {
        self.id
    }

    fn device(&self) -> &Device {
        &self.device
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    #[inline(always)]
    fn link_as<L: 'static>(&self) -> Option<&L> {
        self.link.downcast()
    }

    fn port_changed(&self, port: u8, is_active: bool) {
        self.registry.announce_port(self, port, is_active);
    }

    fn has_members(&self, group: Gid) -> bool {
        self.groups.members(group, &rcu::read_lock()).is_some()
    }

    fn has_room(&self, port: u8, recipient: Recipient) -> bool {
        match recipient {
            Recipient::Task((number, is_response)) => self
                .find_qp(port, number)
                .is_none_or(|qp| qp.has_room(is_response)),
            Recipient::Group(group) => {
                self.groups
                    .members(group, &rcu::read_lock())
                    .is_none_or(|mut members| {
                        members.all(|qp| qp.port() != port || qp.has_room(false))
                    })
            }
            Recipient::Nobody(_) => true,
        }
    }

    fn deliver(&self, recipient: Recipient, skb: Skb, train: RxTrain) {
        match self.taps.exist() {
            true => self.taps.deliver(self, recipient, skb, train),
            false => self.hand_over(recipient, skb, train),
        }
    }

    fn report_drop(&self, reason: Reason, skb: &Skb, train: &RxTrain) {
        // That is the BTH and a DETH.
        let mut start = [0; BTH_LEN + 8];
        let start = start
            .get_mut(..train.len().min(BTH_LEN + 8))
            .unwrap_or_default();
        let _ = skb.copy(train.bytes.0, start);
        self.drop_in_transit(reason, train.ingress.port, start, train.packets().max(1));
    }

    fn report_loss(&self, reason: Reason, start: &[u8]) {
        self.record_drop(reason, start);
    }

    fn passes_mad(&self, port: u8, datagram: &Datagram, is_received: bool) -> bool {
        !self.taps.exist() || self.taps.passes_mad(self, port, datagram, is_received)
    }

    fn unregister(&self) {
        self.leaving();
        self.device.unregister();
    }
}

impl<Q: HostedQp> Tapped for Hca<Q> {
    fn taps(&self) -> &Taps {
        &self.taps
    }

    fn link(&self) -> &AnyLink {
        &self.link
    }

    #[inline(always)]
    fn transmit(
        &self,
        port: u8,
        route: &AnyRoute,
        train: &Train<'_>,
        options: SendOptions<'_>,
    ) -> Result<(), Unsent> {
        route.transmit(&*self.registry, self, train, options)?;
        let (counters, packets) = (self.counters.of(port), train.indices.len());
        counters.add_sent(packets, train.len());
        if route.is_multicast() {
            counters.add(Counter::SentMulticast, packets);
        }
        Ok(())
    }

    #[inline(always)]
    fn hand_over(&self, recipient: Recipient, skb: Skb, train: RxTrain) {
        let port = train.ingress.port;
        let (qp, is_response) = match recipient {
            Recipient::Task((number, is_response)) => (self.find_qp(port, number), is_response),
            Recipient::Group(group) => return self.hand_to_group(group, skb, train),
            Recipient::Nobody(_) => (None, false),
        };
        match qp {
            Some(qp) => qp.enqueue(is_response, skb, train),
            None => {
                self.report_drop(Reason::NoSuchQp, &skb, &train);
                skb.discard();
            }
        }
    }

    fn drop_packet(&self, reason: Reason, port: u8, packet: &[u8]) {
        self.drop_in_transit(reason, port, packet, 1);
        show_drop(packet);
    }

    fn is_member(&self, number: u32, group: Gid) -> bool {
        self.groups
            .members(group, &rcu::read_lock())
            .is_some_and(|mut members| members.any(|qp| qp.number() == number))
    }

    fn is_qp_of(&self, number: u32, processes: &Descendants) -> bool {
        self.ordinary_qp(number)
            .is_some_and(|qp| processes.distance(qp.creator()).is_some())
    }

    fn break_qp(&self, number: u32, fault: Fault, site: Site) {
        if let Some(qp) = self.ordinary_qp(number) {
            qp.inject(fault, site == Site::Received);
        }
    }

    /// QP0 and QP1 are spared, since the RDMA core would never recover them.
    fn break_device(&self) {
        self.device.report_failure();
        for qp in self.each_qp().filter(|qp| qp.number() > QP1) {
            qp.inject(Fault::DeviceFatal, false);
            kernel::task::might_sleep();
        }
    }
}

impl<Q: HostedQp> Hca<Q> {
    /// Hands a multicast train to each QP that is attached to `group` on its port.
    #[inline(never)]
    fn hand_to_group(&self, group: Gid, skb: Skb, train: RxTrain) {
        let (port, rcu) = (train.ingress.port, rcu::read_lock());
        let counters = self.counters.of(port);
        counters.add(Counter::ReceivedMulticast, train.packets());
        let Some(members) = self.groups.members(group, &rcu) else {
            self.report_drop(Reason::NoMembers, &skb, &train);
            return skb.discard();
        };
        for qp in members.filter(|qp| qp.port() == port) {
            match skb.try_clone() {
                Some(clone) => qp.enqueue(false, clone, train),
                None => self.report_drop(Reason::NoRoom, &skb, &train),
            }
        }
    }
}
