// SPDX-License-Identifier: GPL-2.0

//! Where the rest of the driver meets the probes. Nothing here sleeps or takes the fabric's lock for a
//! packet that arrives.

use kernel::{prelude::*, sync::rcu};

use super::{Armed, Probes, Sighting};
use crate::{
    driver::{
        hca::Hca,
        link::{Lone, Wrapping},
    },
    proto::{
        inject::{Fault, Site},
        wire::mad::{method, Datagram, GENERAL_QP, METHOD, SUBNET_QP},
        wire::{Packet, ICRC_LEN, MULTICAST_QP},
    },
};

fn is_reply(method: u8) -> bool {
    method & method::RESPONSE != 0
}

fn is_smp_reply(packet: &Lone) -> bool {
    let covered = packet
        .bytes
        .split_last_chunk::<ICRC_LEN>()
        .map(|(covered, _)| covered);
    packet.qp() == SUBNET_QP
        && packet.site() == Site::Received
        && covered
            .and_then(|bytes| Packet::parse(bytes).ok())
            .is_some_and(|smp| is_reply(METHOD.get(smp.payload)))
}

impl Probes {
    /// Shows a packet to the captures. `concerns` says whether it is of a queue pair with some number.
    pub(in crate::driver) fn capture(
        &self,
        hca: &Hca,
        sighting: &Sighting<'_>,
        concerns: impl Fn(u32) -> bool,
    ) {
        if !self.is_capturing() {
            return;
        }
        let is_echo = sighting.is_echo(hca);
        for capture in self.captures(&rcu::read_lock()) {
            // One that follows a queue pair has not seen the packet leave another.
            if capture.qp.map_or(!is_echo, &concerns) {
                capture.record(sighting);
            }
        }
    }

    /// There was no memory to look at a packet.
    pub(in crate::driver) fn miss(&self) {
        self.captures(&rcu::read_lock())
            .for_each(|capture| capture.report.miss());
    }

    /// Has the rules at `site` count something, until one fires. Any context may call this.
    #[cold]
    pub(in crate::driver) fn fire(
        &self,
        site: Site,
        qp: Option<u32>,
        opcode: Option<u8>,
    ) -> Option<Fault> {
        let rcu = rcu::read_lock();
        let mut rules = self
            .rules(&rcu)
            .filter(|armed| armed.selects(site, |number| qp == Some(number), opcode));
        rules
            .find(|armed| armed.fires(true))
            .map(|armed| armed.rule.fault)
    }

    /// Has the rules count a packet, and hands it back unless one has dealt with it.
    pub(in crate::driver) fn afflict(&self, hca: &Hca, packet: Lone) -> Option<Lone> {
        if is_smp_reply(&packet) && self.fire(Site::SmpReply, None, None).is_some() {
            return None;
        }
        let selects = |armed: &Armed, packet: &Lone| {
            armed.selects(
                packet.site(),
                |number| packet.concerns(hca, number),
                packet.bytes.first().copied(),
            )
        };
        let rcu = rcu::read_lock();
        let is_ordinary = (GENERAL_QP + 1..MULTICAST_QP).contains(&packet.qp());
        for armed in self
            .rules(&rcu)
            .filter(|armed| is_ordinary && armed.rule.fault.is_on_object())
        {
            if selects(armed, &packet) && armed.fires(true) {
                armed.strike(packet.qp());
            }
        }
        let mut on_packets = self
            .rules(&rcu)
            .filter(|armed| armed.rule.fault.is_on_packet());
        on_packets.try_fold(packet, |packet, armed| match selects(armed, &packet) {
            true => armed.afflict(packet),
            false => Some(packet),
        })
    }

    /// A packet has passed `site`, so one that waits to be overtaken, and `follows` it, goes on.
    pub(in crate::driver) fn overtake(&self, site: Site, follows: impl Fn(&Lone) -> bool) {
        for armed in self.rules(&rcu::read_lock()) {
            if armed.rule.site == site && matches!(armed.rule.fault, Fault::Reorder(_)) {
                armed.release_one(|_, packet| follows(packet));
            }
        }
    }

    /// Fails a creation, if a rule does.
    pub(in crate::driver) fn permit(&self, site: Site) -> Result {
        if !self.exist() {
            return Ok(());
        }
        if self.rules(&rcu::read_lock()).any(Armed::has_broken_device) {
            return Err(EIO);
        }
        match self.fire(site, None, None) {
            Some(Fault::Errno(errno)) => Err(Error::from_errno(i32::from(errno).wrapping_neg())),
            _ => Ok(()),
        }
    }

    /// Whether the send of an SMP with this method fails. Any context may call this.
    pub(in crate::driver) fn refuses_smp(&self, method: u8) -> bool {
        !is_reply(method) && self.fire(Site::Smp, None, None).is_some()
    }

    /// Whether the embedded manager, which has no queue pair, can send a MAD from `port`.
    pub(in crate::driver) fn passes_from_manager(
        &self,
        hca: &Hca,
        port: u8,
        datagram: &Datagram,
    ) -> bool {
        let passes =
            !(self.exist() && datagram.mad.is_smp() && self.refuses_smp(datagram.mad.get(METHOD)));
        if passes {
            self.capture_mad(hca, port, datagram, false);
        }
        passes
    }

    /// Whether it gets one that has come there.
    pub(in crate::driver) fn passes_to_manager(
        &self,
        hca: &Hca,
        port: u8,
        datagram: &Datagram,
    ) -> bool {
        self.capture_mad(hca, port, datagram, true);
        let is_smp_reply =
            self.exist() && datagram.mad.is_smp() && is_reply(datagram.mad.get(METHOD));
        !is_smp_reply || self.fire(Site::SmpReply, None, None).is_none()
    }

    #[inline(never)]
    fn capture_mad(&self, hca: &Hca, port: u8, datagram: &Datagram, received: bool) {
        if self.is_capturing() {
            let (wrapping, bytes) = (Wrapping::Fabric(datagram.routing), &datagram.encode());
            let own = if received {
                datagram.dest_qp
            } else {
                datagram.source_qp
            };
            self.capture(
                hca,
                &Sighting {
                    received,
                    is_wire: false,
                    port,
                    wrapping,
                    bytes,
                },
                |number| number == own,
            );
        }
    }
}
