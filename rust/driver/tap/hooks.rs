// SPDX-License-Identifier: GPL-2.0

//! Applies the captures and the fault rules to one packet or event.
//!
//! No hook sleeps, and none takes the fabric's lock for a received packet.

use kernel::{prelude::*, sync::rcu};

use super::{capture::TappedPacket, owned_packet::OwnedPacket, ActiveRule, Tapped, Taps};
use crate::{
    driver::{
        failures::{errno_of, Creator},
        link::Link,
    },
    proto::{
        inject::{Fault, Site},
        reason::Reason,
        wire::{
            mad::{method, Datagram, METHOD, QP0, QP1},
            Encapsulation, Packet, ICRC_LEN, MULTICAST_QP,
        },
    },
};

fn is_reply(method: u8) -> bool {
    method & method::RESPONSE != 0
}

fn is_smp_reply(packet: &OwnedPacket) -> bool {
    let covered = packet
        .bytes
        .split_last_chunk::<ICRC_LEN>()
        .map(|(covered, _)| covered);
    packet.qp() == QP0
        && packet.site() == Site::Received
        && covered
            .and_then(|bytes| Packet::parse(bytes).ok())
            .is_some_and(|smp| is_reply(METHOD.get(smp.payload)))
}

impl Taps {
    /// Shows a packet to the captures. `concerns` says whether the packet belongs to the QP with a
    /// given number.
    pub(super) fn capture(
        &self,
        hca: &dyn Tapped,
        packet: &TappedPacket<'_>,
        concerns: impl Fn(u32) -> bool,
    ) {
        if !self.is_capturing() {
            return;
        }
        // A capture has seen a packet already if that arrives at the port that it has left.
        let is_echo = packet.received
            && !packet.is_dropped
            && hca
                .link()
                .is_echo(hca, packet.port, &packet.encapsulation, packet.is_wire);

        for capture in self.captures(&rcu::read_lock()) {
            // A capture of one QP has not seen the packet leave another QP of the same port.
            if capture.qp.map_or(!is_echo, &concerns) {
                capture.record(packet);
            }
        }
    }

    /// Tells the captures that a packet was missed for lack of memory.
    pub(super) fn miss(&self) {
        self.captures(&rcu::read_lock())
            .for_each(|capture| capture.report.miss());
    }

    /// Counts an event for the rules at `site`, oldest first, and returns the fault of the first
    /// that fires. Any context may call this.
    #[cold]
    pub(crate) fn fire(
        &self,
        site: Site,
        qp: Option<u32>,
        creator: Option<&Creator>,
        opcode: Option<u8>,
    ) -> Option<Fault> {
        let rcu = rcu::read_lock();
        let mut rules = self
            .rules(&rcu)
            .filter(|active| active.selects(site, |number| qp == Some(number), opcode))
            .filter(|active| {
                active.own.is_none_or(|own| {
                    creator.is_some_and(|creator| own.distance(creator).is_some())
                })
            });
        rules
            .find(|active| active.fires(true))
            .map(|active| active.rule.fault)
    }

    /// Applies the fault rules to a packet. Returns the packet, unless a rule has dropped, held or
    /// corrupted it.
    pub(super) fn inject(&self, hca: &dyn Tapped, packet: OwnedPacket) -> Option<OwnedPacket> {
        if is_smp_reply(&packet) && self.fire(Site::SmpReply, None, None, None).is_some() {
            packet.lose(hca);
            return None;
        }
        let selects = |active: &ActiveRule, packet: &OwnedPacket| {
            active.selects(
                packet.site(),
                |number| packet.concerns(hca, number),
                packet.bytes.first().copied(),
            ) && active.own.is_none_or(|own| hca.is_qp_of(packet.qp(), &own))
        };
        let rcu = rcu::read_lock();
        let is_ordinary = (QP1 + 1..MULTICAST_QP).contains(&packet.qp());
        for active in self
            .rules(&rcu)
            .filter(|active| is_ordinary && active.rule.fault.is_on_object())
        {
            if selects(active, &packet) && active.fires(true) {
                active.trigger(packet.qp());
            }
        }
        let mut on_packets = self
            .rules(&rcu)
            .filter(|active| active.rule.fault.is_on_packet());
        on_packets.try_fold(packet, |packet, active| match selects(active, &packet) {
            true => active.inject(hca, packet),
            false => Some(packet),
        })
    }

    /// Releases a packet that a reorder rule holds at `site`, after another has passed there.
    /// `follows` says whether the held packet belongs behind that one.
    pub(super) fn overtake(&self, site: Site, follows: impl Fn(&OwnedPacket) -> bool) {
        for active in self.rules(&rcu::read_lock()) {
            if active.rule.site == site && matches!(active.rule.fault, Fault::Reorder(_)) {
                active.release_one(|_, packet| follows(packet));
            }
        }
    }

    /// Checks the creation of a QP, CQ or MR against the fault rules, and returns the error of one
    /// that fires.
    pub(crate) fn permit(&self, site: Site, creator: &Creator) -> Result<(), Reason> {
        if !self.exist() {
            return Ok(());
        }
        if self
            .rules(&rcu::read_lock())
            .any(ActiveRule::has_broken_device)
        {
            return Err(Reason::Injected {
                errno: errno_of(EIO),
            });
        }
        match self.fire(site, None, Some(creator), None) {
            Some(Fault::Errno(errno)) => Err(Reason::Injected { errno }),
            _ => Ok(()),
        }
    }

    /// Returns whether a fault rule fails the send of an SMP with this method. Any context may call
    /// this.
    pub(crate) fn refuses_smp(&self, method: u8) -> bool {
        !is_reply(method) && self.fire(Site::Smp, None, None, None).is_some()
    }

    /// Shows the taps a MAD that the embedded SM sends or receives through `port`. Returns whether
    /// the MAD may go on. A MAD that may not leave is not captured.
    pub(crate) fn passes_mad(
        &self,
        hca: &dyn Tapped,
        port: u8,
        datagram: &Datagram,
        received: bool,
    ) -> bool {
        let smp = datagram.mad.is_smp().then(|| datagram.mad.get(METHOD));
        if !received && smp.is_some_and(|method| self.refuses_smp(method)) {
            return false;
        }
        let own = if received {
            datagram.dest_qp
        } else {
            datagram.source_qp
        };
        let packet = TappedPacket {
            received,
            is_wire: false,
            is_dropped: false,
            port,
            encapsulation: Encapsulation::Fabric(datagram.route_headers),
            bytes: &datagram.encode(),
        };
        self.capture(hca, &packet, |number| number == own);
        !(received && smp.is_some_and(is_reply))
            || self.fire(Site::SmpReply, None, None, None).is_none()
    }
}
