// SPDX-License-Identifier: GPL-2.0

//! Receiving: finds the queue pair of each packet, and queues runs of packets for its tasks.

use kernel::sync::rcu;

use super::{inbox::Admission, Run};
use crate::{
    driver::{
        hca::Hca,
        qp::{Qp, Role},
        registry::Registry,
    },
    proto::{
        counter::Counter,
        wire::{has_sequel, peek, Envelope, Gid, BTH_LEN, ICRC_LEN, MAX_PACKET_LEN, MULTICAST_QP},
    },
    sys::{
        net::{NetDevice, Receiver, Skb},
        owner::Handle,
    },
};

impl Receiver for Registry {
    fn receive(&self, netdev: &NetDevice, skb: Skb) {
        let rcu = rcu::read_lock();
        let hca = self.hcas(&rcu).find(|hca| hca.netdev.is(netdev));
        let hca = hca.or_else(|| {
            self.hcas(&rcu)
                .find(|hca| hca.netdev.is_below(netdev, &rcu))
        });
        if let Some(hca) = hca {
            distribute(hca, netdev.vlan(), false, skb);
        }
    }
}

/// Takes a burst that never left the host. The sender holds its lock, so no task runs inline.
pub(super) fn from_host(hca: &Hca, vlan: Option<u16>, skb: Skb) {
    distribute(hca, vlan, true, skb);
}

/// The IP and UDP headers of `skb`.
#[inline]
pub(super) fn envelope(skb: &Skb) -> Option<Envelope> {
    Envelope::parse(skb.head()).ok().or_else(|| {
        let mut headers = [0; Envelope::MAX_LEN];
        let headers = headers.get_mut(..skb.len().min(Envelope::MAX_LEN))?;
        skb.copy(0, headers)?;
        Envelope::parse(headers).ok()
    })
}

/// All the packets of `skb`, if its lengths are in order.
fn whole(skb: &Skb, vlan: Option<u16>, local: bool) -> Option<Run> {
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
        vlan,
        local,
        unfinished: false,
    })
}

fn distribute(hca: &Hca, vlan: Option<u16>, local: bool, skb: Skb) {
    let Some(mut rest) = whole(&skb, vlan, local) else {
        hca.counters.add(Counter::ReceivedPackets, 1);
        return hca.counters.add(Counter::Malformed, 1);
    };
    hca.counters.add_received(rest.packets(), rest.len());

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
            None => hca.counters.add(Counter::ReceiveOverflow, run.packets()),
        }
    }
}

/// Moves `run` past its first packet and all that follow for the same task, and says which that is,
/// and whether the last of them leaves its message unfinished.
fn skip_same_target(skb: &Skb, run: &mut Run) -> (Option<(u32, bool)>, bool) {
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

fn deliver(hca: &Hca, target: Option<(u32, bool)>, skb: Skb, run: Run) {
    let Some((number, is_response)) = target else {
        return hca.counters.add(Counter::Malformed, run.packets());
    };
    if number == MULTICAST_QP {
        return deliver_to_group(hca, &skb, run);
    }
    let role = if is_response {
        Role::Completer
    } else {
        Role::Responder
    };
    match hca.qps.find(number, Handle::get) {
        Some(qp) => enqueue(hca, &qp, role, skb, run),
        None => hca.counters.add(Counter::Misdirected, run.packets()),
    }
}

fn deliver_to_group(hca: &Hca, skb: &Skb, run: Run) {
    hca.counters.add(Counter::ReceivedMulticast, run.packets());
    let rcu = rcu::read_lock();
    let group = envelope(skb).map_or(Gid::UNSPECIFIED, |envelope| envelope.destination());
    let Some(members) = hca.groups.members(group, &rcu) else {
        return hca.counters.add(Counter::Misdirected, run.packets());
    };
    for qp in members {
        match skb.try_clone() {
            Some(clone) => enqueue(hca, &qp, Role::Responder, clone, run),
            None => hca.counters.add(Counter::ReceiveOverflow, run.packets()),
        }
    }
}

fn enqueue(hca: &Hca, qp: &Qp, role: Role, skb: Skb, run: Run) {
    match qp.arrivals(role).push(skb, run) {
        Admission::NoRoom => hca.counters.add(Counter::ReceiveOverflow, run.packets()),
        Admission::Streaming if qp.relay_arrivals() => return,
        Admission::Streaming | Admission::Queued => {}
    }
    // The tasklet can take the rest of an unfinished message in the same step.
    match run.local || run.unfinished {
        true => qp.schedule(role),
        false => qp.run(role),
    }
}
