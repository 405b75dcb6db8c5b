// SPDX-License-Identifier: GPL-2.0

//! Receiving: finds the queue pair of each packet, and queues runs of packets for its tasks.

use kernel::sync::rcu;

use super::owners::Ingress;
use crate::{
    driver::{
        hca::Hca,
        link::{
            delivery::{self, Recipient, Target},
            Came, Run,
        },
        qp::Qp,
        registry::Registry,
    },
    proto::{
        counter::Counter,
        wire::{
            has_sequel, mad::GENERAL_QP, peek, Envelope, Gid, BTH_LEN, ICRC_LEN, MAX_PACKET_LEN,
            MULTICAST_QP,
        },
    },
    sys::{
        net::{NamespaceId, NetDevice, Receiver, Skb},
        owner::Use,
    },
};

impl Receiver for Registry {
    fn receive(&self, netdev: &NetDevice, skb: Skb) {
        distribute(self, netdev, false, skb, &rcu::read_lock());
    }

    fn release_routes(&self, namespace: NamespaceId) {
        // A link on the host serves the devices that containers have on top of its own, and outlives them.
        for qp in self.qps.each() {
            qp.release_routes(namespace);
        }
        let rcu = rcu::read_lock();
        for qp in self.hcas(&rcu).filter_map(|hca| hca.find_qp(1, GENERAL_QP)) {
            qp.release_routes(namespace);
        }
    }
}

/// Takes a burst that never left the host, for an address of `netdev`.
pub(super) fn from_host(registry: &Registry, netdev: &NetDevice, skb: Skb, rcu: &rcu::Guard) {
    distribute(registry, netdev, true, skb, rcu);
}

/// The queue pair that [`from_host`] would give packets for `destination` and `number` to.
#[inline]
pub(super) fn local_qp(
    registry: &Registry,
    netdev: &NetDevice,
    destination: Gid,
    number: u32,
    rcu: &rcu::Guard,
) -> Option<Use<Qp>> {
    let ingress = Ingress {
        registry,
        netdev,
        destination,
        is_local: true,
        rcu,
    };
    ingress.qp(number).map(|(qp, _)| qp)
}

/// The IP and UDP headers of `skb`.
#[inline]
pub(in crate::driver) fn envelope(skb: &Skb) -> Option<Envelope> {
    Envelope::parse(skb.head()).ok().or_else(|| {
        let mut headers = [0; Envelope::MAX_LEN];
        let headers = headers.get_mut(..skb.len().min(Envelope::MAX_LEN))?;
        skb.copy(0, headers)?;
        Envelope::parse(headers).ok()
    })
}

/// All the packets of `skb`, if its lengths are in order.
fn whole(skb: &Skb, envelope: &Envelope) -> Option<Run> {
    let start = envelope.as_bytes().len();
    let len = skb.len().checked_sub(start)?;
    let packet_len = skb
        .segment_len()
        .or(envelope.payload_len().filter(|&stated| stated == len))?;
    (len != 0 && (BTH_LEN + ICRC_LEN..=MAX_PACKET_LEN).contains(&packet_len)).then_some(Run {
        bytes: (start, skb.len()),
        packet_len,
        index: 0,
        came: Came::Wire { vlan: None },
        unfinished: false,
    })
}

fn distribute(registry: &Registry, netdev: &NetDevice, is_local: bool, skb: Skb, rcu: &rcu::Guard) {
    let envelope = envelope(&skb);
    let ingress = Ingress {
        registry,
        netdev,
        destination: envelope
            .as_ref()
            .map_or(Gid::UNSPECIFIED, Envelope::destination),
        is_local,
        rcu,
    };
    let Some(mut rest) = envelope.as_ref().and_then(|envelope| whole(&skb, envelope)) else {
        return discard(&ingress, Counter::Malformed, 1, 0);
    };

    // Our own bursts are for one task, but a NIC may have merged packets for several.
    loop {
        let mut run = rest;
        let (target, unfinished) = skip_same_target(&skb, &mut rest);
        run.unfinished = unfinished;
        run.bytes.1 = rest.bytes.0;
        if rest.len() == 0 {
            return deliver(&ingress, target, skb, run);
        }
        match skb.try_clone() {
            Some(clone) => deliver(&ingress, target, clone, run),
            None => discard(&ingress, Counter::ReceiveOverflow, run.packets(), run.len()),
        }
    }
}

/// Moves `run` past its first packet and all that follow for the same task, and says which that is,
/// and whether the last of them leaves its message unfinished.
fn skip_same_target(skb: &Skb, run: &mut Run) -> (Option<Target>, bool) {
    let mut piece: &[u8] = &[];
    let mut found = None;
    while run.len() != 0 {
        if piece.len() < BTH_LEN {
            piece = skb.piece(run.bytes.0, run.len());
        }
        let bth = piece
            .first_chunk()
            .copied()
            .or_else(|| skb.bytes(run.bytes.0));
        let target = bth.as_ref().map(peek);
        if found.is_some_and(|(first, _)| first != target) {
            break;
        }
        found = Some((target, bth.as_ref().is_some_and(has_sequel)));
        piece = piece.get(run.packet_len..).unwrap_or_default();
        run.advance(1);
    }
    found.unwrap_or_default()
}

fn deliver(ingress: &Ingress<'_>, target: Option<Target>, skb: Skb, run: Run) {
    let arrive = |hca: &Hca, vlan| {
        hca.counters.of(1).add_received(run.packets(), run.len());
        let came = match ingress.is_local {
            true => Came::Host { vlan },
            false => Came::Wire { vlan },
        };
        Run { came, ..run }
    };
    let Some((number, is_response)) = target else {
        return discard(ingress, Counter::Malformed, run.packets(), run.len());
    };
    match number {
        MULTICAST_QP => {
            return ingress.for_each_group_link(|hca| {
                let (group, run) = (ingress.destination, arrive(hca, ingress.netdev.vlan()));
                match skb.try_clone() {
                    Some(clone) => delivery::deliver(hca, Recipient::Group(group), clone, run),
                    None => hca
                        .counters
                        .of(1)
                        .add(Counter::ReceiveOverflow, run.packets()),
                }
            });
        }
        GENERAL_QP => {
            if let Some((hca, entry)) = ingress.management_link() {
                let recipient = Recipient::Task((number, is_response));
                return delivery::deliver(hca, recipient, skb, arrive(hca, entry.vlan));
            }
        }
        _ => {
            if let Some((qp, entry)) = ingress.qp(number) {
                return delivery::deliver_to(&qp, is_response, skb, arrive(qp.hca(), entry.vlan));
            }
        }
    }
    // Captures and fault rules see these too. The link has no such queue pair, or must not take them.
    if let Some(hca) = ingress.nearest_link() {
        delivery::deliver(hca, Recipient::Nobody(number), skb, arrive(hca, None));
    }
}

#[cold]
fn discard(ingress: &Ingress<'_>, reason: Counter, packets: usize, bytes: usize) {
    if let Some(hca) = ingress.nearest_link() {
        hca.counters.of(1).add_received(packets, bytes);
        hca.counters.of(1).add(reason, packets);
    }
}
