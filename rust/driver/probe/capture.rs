// SPDX-License-Identifier: GPL-2.0

//! Turning packets into the records of a capture.

use kernel::sync::Arc;

use super::Report;
use crate::{
    driver::{hca::Hca, link::Wrapping},
    proto::wire::Routing,
    sys::{timer, uapi},
};

pub(super) struct Capture {
    pub(super) report: Arc<Report>,
    pub(super) qp: Option<u32>,
    pub(super) snaplen: usize,
}

/// A packet as it passes a port.
pub(in crate::driver) struct Sighting<'a> {
    pub(in crate::driver) received: bool,
    /// It has an ICRC.
    pub(in crate::driver) is_wire: bool,
    pub(in crate::driver) port: u8,
    pub(in crate::driver) wrapping: Wrapping,
    /// From the BTH to the ICRC.
    pub(in crate::driver) bytes: &'a [u8],
}

impl Sighting<'_> {
    /// Whether it arrives at the port that it has left.
    pub(super) fn is_echo(&self, hca: &Hca) -> bool {
        self.received
            && match &self.wrapping {
                Wrapping::Ip(envelope) => {
                    let may_be_own =
                        !self.is_wire || envelope.destination().to_canonical().is_multicast();
                    may_be_own && hca.device.find_gid(&envelope.source(), None).is_some()
                }
                Wrapping::Fabric(routing) => hca
                    .adapter()
                    .is_some_and(|adapter| adapter.has_lid(self.port, routing.source)),
            }
    }
}

impl Capture {
    pub(super) fn record(&self, sighting: &Sighting<'_>) {
        let mut encoded = [0; Routing::MAX_LEN];
        let headers = match &sighting.wrapping {
            Wrapping::Ip(envelope) => envelope.as_bytes(),
            Wrapping::Fabric(routing) => routing.encode(sighting.bytes.len(), &mut encoded),
        };
        let length = headers.len().saturating_add(sighting.bytes.len());
        let mut room = self.snaplen;
        let parts = [headers, sighting.bytes].map(|part| {
            let kept = part.get(..room).unwrap_or(part);
            room = room.saturating_sub(kept.len());
            kept
        });
        let flag = |flag: u32, is_set| if is_set { flag as u16 } else { 0 };
        let record = uapi::Packet {
            time_ns: timer::wall_clock(),
            lost: 0,
            length: length as u16,
            captured: length.min(self.snaplen) as u16,
            port: sighting.port.into(),
            flags: flag(uapi::PACKET_RECEIVED, sighting.received)
                | flag(uapi::PACKET_NO_ICRC, !sighting.is_wire),
        };
        self.report.push(record, parts);
    }
}
