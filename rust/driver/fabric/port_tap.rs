// SPDX-License-Identifier: GPL-2.0

//! What a switch port needs of a capture or a fault rule.

use kernel::sync::Arc;

use crate::proto::{inject::Fault, wire::RouteHeaders};

/// The most taps on one port.
const MAX_TAPS: usize = 8;

/// A packet as it passes a switch port.
pub(crate) struct PortPacket<'a> {
    pub(crate) is_received: bool,
    pub(crate) port: u8,
    pub(crate) headers: RouteHeaders,
    /// The packet, from its BTH to its ICRC.
    pub(crate) bytes: &'a [u8],
}

/// A tap on a switch port. Only dropping it may sleep.
pub(crate) trait PortTap: Send + Sync {
    /// Counts a packet for a rule, and returns the fault of the packet if that fires. A rule that would
    /// have to hold the packet does not fire unless it `may_hold`.
    fn fault_for(&self, packet: &PortPacket<'_>, may_hold: bool) -> Option<Fault>;
    /// Shows a packet to a capture.
    fn show(&self, packet: &PortPacket<'_>, is_dropped: bool);
    /// Called before the tap is dropped because its switch is being removed.
    fn switch_leaves(&self);
}

/// The taps of one port with their serial numbers, oldest first.
#[derive(Clone, Default)]
pub(super) struct PortTaps([Option<(u64, Arc<dyn PortTap>)>; MAX_TAPS]);

impl PortTaps {
    pub(super) fn exist(&self) -> bool {
        self.0[0].is_some()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn PortTap> {
        self.0.iter().flatten().map(|(_, tap)| &**tap)
    }

    /// Adds a tap, if there is room.
    pub(super) fn add(&mut self, serial: u64, tap: Arc<dyn PortTap>) -> Option<()> {
        *self.0.iter_mut().find(|slot| slot.is_none())? = Some((serial, tap));
        Some(())
    }

    pub(super) fn remove(&mut self, serial: u64) -> Option<Arc<dyn PortTap>> {
        let index = self.0.iter().flatten().position(|tap| tap.0 == serial)?;
        let mut gap = None;
        for slot in self.0.iter_mut().skip(index).rev() {
            core::mem::swap(slot, &mut gap);
        }
        gap.map(|(_, tap)| tap)
    }

    /// Applies the first rule that fires on a packet, and shows the packet to the captures.
    pub(super) fn pass(&self, packet: &PortPacket<'_>, may_hold: bool) -> Option<Fault> {
        let fault = self.iter().find_map(|tap| tap.fault_for(packet, may_hold));
        let copies = if fault == Some(Fault::Duplicate) {
            2
        } else {
            1
        };
        for tap in (0..copies).flat_map(|_| self.iter()) {
            tap.show(packet, matches!(fault, Some(Fault::Drop | Fault::Corrupt)));
        }
        fault
    }
}
