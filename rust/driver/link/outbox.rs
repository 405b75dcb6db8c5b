// SPDX-License-Identifier: GPL-2.0

//! What one half of a queue pair keeps between steps in order to send.

use kernel::cpu::CpuId;

use super::{burst::Burst, way::Way, Frames, Lone, Path, Wrapping};
use crate::{
    driver::{
        fabric::FabricWay,
        qp::Qp,
        roce::{IpWay, Ticket},
        traffic::Volume,
    },
    proto::{inject::Site, time::Instant, transport::Outbound},
    sys::{
        net::{NamespaceId, SendOptions, Unsent},
        owner::Use,
    },
};

/// A connection clears it when its path changes.
pub(in crate::driver) struct Outbox {
    pub(super) way: Option<Way>,
    pub(super) burst: Burst,
    /// The packets before this one have left.
    pub(super) sent: u16,
    /// Probes have seen the packets before this one, which they must not count again.
    probed: u16,
    /// The link had no room for the rest of the burst, which then takes no more.
    pub(super) is_held: bool,
    /// The network stack has refused the next packet before.
    pub(super) was_refused: bool,
    /// The CPU that sent first. All packets take its transmit queue, and so stay in order.
    cpu: Option<u32>,
    /// Its place among those that wait for room in the network stack.
    pub(super) ticket: Option<Ticket>,
    /// The last time at which packets had to wait, or zero.
    pub(super) held_until: Instant,
    /// All that has left, on any path.
    pub(in crate::driver) volume: Volume,
}

impl Outbox {
    pub(in crate::driver) const fn new() -> Self {
        Self {
            way: None,
            burst: Burst::new(),
            sent: 0,
            probed: 0,
            is_held: false,
            was_refused: false,
            cpu: None,
            ticket: None,
            held_until: Instant(0),
            volume: Volume::NONE,
        }
    }

    /// Forgets the way, and the packets that wait for it.
    pub(in crate::driver) fn clear(&mut self) {
        *self = Self {
            volume: self.volume,
            ..Self::new()
        };
    }

    /// Whether the last packets went through the network stack.
    pub(in crate::driver) fn uses_wire(&self) -> bool {
        self.wire().is_some()
    }

    /// Whether it has a place in a queue, which its task has to use or give up.
    pub(in crate::driver) fn awaits_turn(&self) -> bool {
        self.ticket.is_some()
    }

    pub(in crate::driver) fn release_route(&mut self, namespace: NamespaceId) {
        if let Some(Way::Ip(way)) = &mut self.way {
            way.release_route(namespace);
        }
    }

    #[inline]
    pub(super) fn wire(&self) -> Option<&IpWay> {
        match &self.way {
            Some(Way::Ip(way)) if way.is_wire() => Some(way),
            _ => None,
        }
    }

    /// Heads for `path`. Returns whether that is another way than before.
    #[inline(never)]
    pub(super) fn aim(&mut self, path: &Path, sender: &Qp, dest_qp: u32) -> bool {
        let Some(ip) = &path.ip else {
            self.way = Some(Way::Fabric(FabricWay::new(path.address, sender)));
            return true;
        };
        let addressing = path.address.addressing(sender.number(), dest_qp);
        let is_same =
            matches!(&self.way, Some(Way::Ip(way)) if way.is(ip.interface.id(), &addressing));
        if !is_same {
            self.way = Some(Way::Ip(IpWay::new(ip.interface.clone(), addressing)));
        }
        !is_same
    }

    #[inline]
    pub(super) fn refresh(&mut self) {
        if let Some(way) = &mut self.way {
            way.refresh();
        }
    }

    /// The queue pair that `run` is for, at the far end of the connection's `path`, if that is on this host,
    /// and the headers in which the packets of `sender` would get there. The burst must be empty.
    pub(super) fn local_peer(
        &mut self,
        path: &Path,
        sender: &Qp,
        run: &Outbound<'_>,
    ) -> Option<(Use<Qp>, Wrapping)> {
        let number = run.header.dest_qp;
        if self.way.is_none() {
            self.aim(path, sender, number);
        }
        self.refresh();
        match (&self.way, &path.ip) {
            (Some(Way::Ip(way)), Some(ip)) => {
                let peer = way.local_peer(sender.hca(), number)?;
                Some((peer, Wrapping::Ip(ip.outward)))
            }
            _ => path.fabric_peer(sender, run),
        }
    }

    /// Hands the packets from the next one up to `end` to the link, or only the next if a rule has to see it.
    /// Returns their bytes.
    #[inline(always)]
    pub(super) fn emit(
        &mut self,
        sender: &Qp,
        end: u16,
        mut options: SendOptions<'_>,
    ) -> Result<usize, Unsent> {
        options.cpu = Some(*self.cpu.get_or_insert_with(|| CpuId::current().as_u32()));
        match sender.hca().probes.exist() {
            true => self.emit_probed(sender, end, options),
            false => self.emit_plain(sender, end, options),
        }
    }

    /// Empties the burst, whose packets have all left or been lost.
    #[inline]
    pub(super) fn finish_burst(&mut self) {
        self.withdraw_burst();
        (self.probed, self.was_refused) = (0, false);
    }

    /// Empties the burst, whose only packet the transport is going to offer again.
    #[inline]
    pub(super) fn withdraw_burst(&mut self) {
        self.burst.clear();
        (self.sent, self.is_held) = (0, false);
    }

    #[inline(always)]
    fn emit_plain(
        &mut self,
        sender: &Qp,
        end: u16,
        options: SendOptions<'_>,
    ) -> Result<usize, Unsent> {
        let way = self.way.as_ref().ok_or(Unsent::NoWay)?;
        let part = self.burst.part(self.sent..end);
        way.emit(sender.hca(), sender.counters(), &part, options)?;
        self.volume.add(part.indices().len(), part.len());
        self.sent = end;
        Ok(part.len())
    }

    #[cold]
    #[inline(never)]
    fn emit_probed(
        &mut self,
        sender: &Qp,
        end: u16,
        options: SendOptions<'_>,
    ) -> Result<usize, Unsent> {
        let hca = sender.hca();
        let way = self
            .way
            .as_ref()
            .filter(|_| !hca.is_cut_off())
            .ok_or(Unsent::NoWay)?;
        let has_rules = hca.probes.has_rules_at(Site::Sent);
        let end = if has_rules {
            self.sent.saturating_add(1)
        } else {
            end
        };
        for index in self.probed.max(self.sent)..end {
            self.probed = index.saturating_add(1);
            if !has_rules && !hca.probes.is_capturing() {
                continue;
            }
            let Some(packet) = self
                .burst
                .copy(index)
                .and_then(|bytes| Lone::leaving(sender, way, options.cpu, index, bytes))
            else {
                hca.probes.miss();
                continue;
            };
            let len = packet.bytes.len();
            let spared = if has_rules {
                hca.probes.afflict(hca, packet)
            } else {
                Some(packet)
            };
            let Some(packet) = spared else {
                self.volume.add(1, len);
                self.sent = end;
                return Ok(len);
            };
            packet.show(hca);
        }
        let len = self.emit_plain(sender, end, options)?;
        hca.probes
            .overtake(Site::Sent, |held| held.qp() == sender.number());
        Ok(len)
    }
}
