// SPDX-License-Identifier: GPL-2.0

//! The RoCE receive path: splits an skb into trains by destination QP, and delivers each.

use kernel::sync::{rcu, Arc};

use super::demux::Demux;
use crate::{
    driver::link::{Directory, Endpoint, Host, Ingress, Recipient, RxTrain, Target},
    proto::{
        reason::Reason,
        wire::{
            is_first_or_middle, mad::QP1, peek, Gid, IpUdpHeaders, BTH_LEN, ICRC_LEN,
            MAX_PACKET_LEN, MULTICAST_QP,
        },
    },
    sys::net::{NamespaceId, NetDevice, Receiver, Skb, SkbReader},
};

const FROM_WIRE: Ingress = Ingress {
    port: 1,
    path_bits: 0,
    vlan: None,
    is_wire: true,
};

const NO_PACKETS: RxTrain = RxTrain {
    bytes: (0, 0),
    packet_len: 0,
    index: 0,
    ingress: FROM_WIRE,
    unfinished: false,
};

/// Takes the network stack's packets for all RoCE devices in a directory.
pub(crate) struct RoceReceiver<D>(pub(crate) Arc<D>);

impl<D: Directory> Receiver for RoceReceiver<D> {
    fn receive(&self, netdev: &NetDevice, skb: Skb) {
        distribute(&*self.0, netdev, false, skb, &rcu::read_lock());
    }

    fn release_routes(&self, namespace: NamespaceId) {
        // A link on the host serves the netdevs that containers have on top of its own, and
        // outlives them.
        self.0.release_routes(namespace);
    }
}

/// Returns the IP and UDP headers of `skb`.
#[inline]
pub(super) fn ip_udp(skb: &Skb) -> Option<IpUdpHeaders> {
    IpUdpHeaders::parse(skb.head()).ok().or_else(|| {
        let mut headers = [0; IpUdpHeaders::MAX_LEN];
        let headers = headers.get_mut(..skb.len().min(IpUdpHeaders::MAX_LEN))?;
        skb.copy(0, headers)?;
        IpUdpHeaders::parse(headers).ok()
    })
}

/// Returns all the packets of `skb` as one train, if its lengths are valid.
fn whole(skb: &Skb, ip_udp: &IpUdpHeaders) -> Option<RxTrain> {
    let start = ip_udp.as_bytes().len();
    let len = skb.len().checked_sub(start)?;
    let packet_len = skb
        .segment_len()
        .or(ip_udp.payload_len().filter(|&stated| stated == len))?;
    (len != 0 && (BTH_LEN + ICRC_LEN..=MAX_PACKET_LEN).contains(&packet_len)).then_some(RxTrain {
        bytes: (start, skb.len()),
        packet_len,
        ..NO_PACKETS
    })
}

/// Delivers the packets of `skb`, which is for an address of `netdev`. It `is_local` if it has
/// skipped the network stack.
pub(super) fn distribute(
    all: &impl Directory,
    netdev: &NetDevice,
    is_local: bool,
    skb: Skb,
    rcu: &rcu::Guard,
) {
    let ip_udp = ip_udp(&skb);
    let demux = Demux {
        netdev,
        destination: ip_udp
            .as_ref()
            .map_or(Gid::UNSPECIFIED, IpUdpHeaders::destination),
        is_local,
        rcu,
    };
    let Some(mut rest) = ip_udp.as_ref().and_then(|ip_udp| whole(&skb, ip_udp)) else {
        report_drop(all, &demux, Reason::Malformed, &skb, &NO_PACKETS);
        return skb.discard();
    };

    // Our own trains are for one task, but GRO may have merged packets for several.
    let skb = SkbReader::new(skb);
    loop {
        let mut train = rest;
        let (target, unfinished) = skip_same_target(&skb, &mut rest);
        train.unfinished = unfinished;
        train.bytes.1 = rest.bytes.0;
        if rest.len() == 0 {
            return deliver(all, &demux, target, skb.into_skb(), train);
        }
        match skb.try_clone() {
            Some(clone) => deliver(all, &demux, target, clone, train),
            None => report_drop(all, &demux, Reason::NoRoom, &skb, &train),
        }
    }
}

/// Advances `train` past its first packet and all following ones for the same task. Returns that
/// task, and whether the last of those packets leaves its message unfinished.
fn skip_same_target(skb: &SkbReader, train: &mut RxTrain) -> (Option<Target>, bool) {
    let mut found = None;
    while train.len() != 0 {
        let bth = skb
            .piece(train.bytes.0)
            .first_chunk()
            .copied()
            .or_else(|| skb.bytes(train.bytes.0));
        let target = bth.as_ref().map(peek);
        if found.is_some_and(|(first, _)| first != target) {
            break;
        }
        found = Some((target, bth.as_ref().is_some_and(is_first_or_middle)));
        train.advance(1);
    }
    found.unwrap_or_default()
}

fn deliver<'a, D: Directory>(
    all: &'a D,
    demux: &Demux<'a>,
    target: Option<Target>,
    skb: Skb,
    train: RxTrain,
) {
    let arrive = |host: &D::Host, vlan| {
        host.counters()
            .of(1)
            .add_received(train.packets(), train.len());
        let ingress = Ingress {
            vlan,
            is_wire: !demux.is_local,
            ..FROM_WIRE
        };
        RxTrain { ingress, ..train }
    };
    let Some((number, is_response)) = target else {
        report_drop(all, demux, Reason::Malformed, &skb, &train);
        return skb.discard();
    };
    match number {
        MULTICAST_QP => {
            return demux.for_each_group_link(all, |host| {
                let (group, train) = (demux.destination, arrive(host, demux.netdev.vlan()));
                match skb.try_clone() {
                    Some(clone) => host.deliver(Recipient::Group(group), clone, train),
                    None => host.report_drop(Reason::NoRoom, &skb, &train),
                }
            });
        }
        QP1 => {
            if let Some((host, entry)) = demux.management_link(all) {
                let recipient = Recipient::Task((number, is_response));
                return host.deliver(recipient, skb, arrive(host, entry.vlan));
            }
        }
        _ => {
            if let Some((entry, qp)) = all
                .find_qp(number)
                .and_then(|qp| Some((demux.admits(&*qp)?, qp)))
            {
                return D::deliver_to(&qp, is_response, skb, arrive(qp.host(), entry.vlan));
            }
        }
    }
    // No QP accepts the packets, but the taps must still see them.
    match demux.nearest_link(all) {
        Some(host) => host.deliver(Recipient::Nobody(number), skb, arrive(host, None)),
        None => skb.discard(),
    }
}

#[cold]
fn report_drop<'a>(
    all: &'a impl Directory,
    demux: &Demux<'a>,
    reason: Reason,
    skb: &Skb,
    train: &RxTrain,
) {
    if let Some(host) = demux.nearest_link(all) {
        host.counters()
            .of(1)
            .add_received(train.packets().max(1), train.len());
        host.report_drop(reason, skb, train);
    }
}
