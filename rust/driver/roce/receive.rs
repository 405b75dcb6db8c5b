// SPDX-License-Identifier: GPL-2.0

//! Receiving: finds the queue pair of each packet, and queues runs of packets for its tasks.

use kernel::sync::rcu;

use crate::{
    driver::{
        hca::Hca,
        link::{
            delivery::{self, Recipient, Target},
            Came, Run,
        },
        registry::Registry,
    },
    proto::{
        counter::Counter,
        wire::{has_sequel, peek, Envelope, Gid, BTH_LEN, ICRC_LEN, MAX_PACKET_LEN, MULTICAST_QP},
    },
    sys::net::{NetDevice, Receiver, Skb},
};

impl Receiver for Registry {
    fn receive(&self, netdev: &NetDevice, skb: Skb) {
        let rcu = rcu::read_lock();
        let hca = self.hca_on(&rcu, |own| own.is(netdev));
        let hca = hca.or_else(|| self.hca_on(&rcu, |own| own.is_below(netdev, &rcu)));
        if let Some(hca) = hca {
            distribute(
                hca,
                Came::Wire {
                    vlan: netdev.vlan(),
                },
                skb,
            );
        }
    }
}

/// Takes a burst that never left the host.
pub(super) fn from_host(hca: &Hca, vlan: Option<u16>, skb: Skb) {
    distribute(hca, Came::Host { vlan }, skb);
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
fn whole(skb: &Skb, came: Came) -> Option<Run> {
    let envelope = envelope(skb)?;
    let start = envelope.as_bytes().len();
    let len = skb.len().checked_sub(start)?;
    let packet_len = skb
        .segment_len()
        .or(envelope.payload_len().filter(|&stated| stated == len))?;
    (len != 0 && (BTH_LEN + ICRC_LEN..=MAX_PACKET_LEN).contains(&packet_len)).then_some(Run {
        bytes: (start, skb.len()),
        packet_len,
        index: 0,
        came,
        unfinished: false,
    })
}

fn distribute(hca: &Hca, came: Came, skb: Skb) {
    let counters = hca.counters.of(1);
    let Some(mut rest) = whole(&skb, came) else {
        counters.add(Counter::ReceivedPackets, 1);
        return counters.add(Counter::Malformed, 1);
    };
    counters.add_received(rest.packets(), rest.len());

    // Our own bursts are for one task, but a NIC may have merged packets for several.
    loop {
        let mut run = rest;
        let (target, unfinished) = skip_same_target(&skb, &mut rest);
        run.unfinished = unfinished;
        run.bytes.1 = rest.bytes.0;
        if rest.len() == 0 {
            return deliver(hca, target, skb, run);
        }
        match skb.try_clone() {
            Some(clone) => deliver(hca, target, clone, run),
            None => counters.add(Counter::ReceiveOverflow, run.packets()),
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

fn deliver(hca: &Hca, target: Option<Target>, skb: Skb, run: Run) {
    let recipient = match target {
        Some((MULTICAST_QP, _)) => Recipient::Group(
            envelope(&skb).map_or(Gid::UNSPECIFIED, |envelope| envelope.destination()),
        ),
        Some(target) => Recipient::Task(target),
        None => return hca.counters.of(1).add(Counter::Malformed, run.packets()),
    };
    delivery::deliver(hca, recipient, skb, run);
}
