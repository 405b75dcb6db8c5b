// SPDX-License-Identifier: GPL-2.0

//! Turns packets into the records of a capture.

use kernel::sync::Arc;

use super::Report;
use crate::{
    proto::wire::{Encapsulation, RouteHeaders},
    sys::{plain::flag, timer, uapi},
};

pub(super) struct Capture {
    pub(super) report: Arc<Report>,
    pub(super) qp: Option<u32>,
    pub(super) snaplen: usize,
}

/// A packet as it passes a port.
pub(super) struct TappedPacket<'a> {
    pub(super) received: bool,
    /// The packet passes a netdev, and so has a real ICRC.
    pub(super) is_wire: bool,
    /// A fault rule has dropped the packet.
    pub(super) is_dropped: bool,
    pub(super) port: u8,
    pub(super) encapsulation: Encapsulation,
    /// The packet, from its BTH to its ICRC.
    pub(super) bytes: &'a [u8],
}

impl Capture {
    pub(super) fn record(&self, packet: &TappedPacket<'_>) {
        let mut encoded = [0; RouteHeaders::MAX_LEN];
        let headers = packet
            .encapsulation
            .encode(packet.bytes.len(), &mut encoded);
        let length = headers.len().saturating_add(packet.bytes.len());
        let mut room = self.snaplen;
        let parts = [headers, packet.bytes].map(|part| {
            let kept = part.get(..room).unwrap_or(part);
            room = room.saturating_sub(kept.len());
            kept
        });
        let record = uapi::Packet {
            time_ns: timer::wall_clock(),
            lost: 0,
            length: length as u16,
            captured: length.min(self.snaplen) as u16,
            port: packet.port.into(),
            flags: (flag(packet.received, uapi::PACKET_RECEIVED)
                | flag(!packet.is_wire, uapi::PACKET_NO_ICRC)
                | flag(packet.is_dropped, uapi::PACKET_DROPPED)) as u16,
        };
        self.report.push(record, parts);
    }
}
