// SPDX-License-Identifier: GPL-2.0

//! A capture or a fault rule on a port of a switch.

use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

use super::{
    capture::{Capture, TappedPacket},
    End, Report, RuleOwner, Subject, Tap,
};
use crate::{
    driver::fabric::{PortPacket, PortTap, Subnet},
    proto::{
        fabric::PortId,
        inject::{Fault, Rule, Site},
        wire::{peek, Encapsulation},
    },
    sys::{compat::AtomicBool, owner::Owner},
};

/// A provider's reference to its tap, which the switch owns.
pub(crate) struct SwitchTap {
    port: PortId,
    serial: u64,
    delays: bool,
}

/// The fields are dropped in this order, so that a rule's outage has ended before its provider hears
/// of the end.
struct Installed {
    tap: Tap,
    ending: Ending,
}

struct Ending {
    report: Arc<Report>,
    has_switch_left: AtomicBool,
}

impl SwitchTap {
    pub(crate) fn capture(
        subnet: &Subnet,
        port: PortId,
        report: Arc<Report>,
        qp: Option<u32>,
        snaplen: usize,
    ) -> Result<Self> {
        Self::install(
            subnet,
            port,
            Tap::Capture(Capture {
                report,
                qp,
                snaplen,
            }),
        )
    }

    pub(crate) fn inject(
        subnet: &Owner<Subnet>,
        port: PortId,
        report: Arc<Report>,
        rule: Rule,
    ) -> Result<Self> {
        let subject = Subject::Switch(subnet.handle(), port.node);
        Self::install(
            subnet,
            port,
            Tap::Rule(RuleOwner::new(subject, report, rule, None)?),
        )
    }

    /// Ends the tap, unless the removal of its switch has done so already. This sleeps.
    pub(crate) fn stop(&self, subnet: &Subnet) {
        subnet.remove_tap(self.port, self.serial, self.delays);
    }

    fn install(subnet: &Subnet, port: PortId, tap: Tap) -> Result<Self> {
        let ending = Ending {
            report: tap.report().clone(),
            has_switch_left: AtomicBool::new(false),
        };
        let installed = Arc::new(Installed { tap, ending }, GFP_KERNEL_ACCOUNT)?;
        let serial = subnet.add_tap(port, installed.clone())?;
        let mut delays = false;
        if let Tap::Rule(active) = &installed.tap {
            delays = matches!(active.rule.fault, Fault::Delay(_) | Fault::Reorder(_));
            if active.rule.at_once {
                active.trigger_at_once();
            }
        }
        Ok(Self {
            port,
            serial,
            delays,
        })
    }
}

fn is_for(packet: &PortPacket<'_>, qp: u32) -> bool {
    packet
        .bytes
        .first_chunk()
        .is_some_and(|bth| peek(bth).0 == qp)
}

impl PortTap for Installed {
    fn fault_for(&self, packet: &PortPacket<'_>, may_hold: bool) -> Option<Fault> {
        let Tap::Rule(active) = &self.tap else {
            return None;
        };
        let (fault, site) = (
            active.rule.fault,
            if packet.is_received {
                Site::Received
            } else {
                Site::Sent
            },
        );
        // As on an HCA, an SMP does not trigger an outage.
        let counts = fault.is_on_packet() || !packet.headers.is_vl15();
        let fires = counts
            && active.selects(site, |qp| is_for(packet, qp), packet.bytes.first().copied())
            && active.fires(may_hold || !matches!(fault, Fault::Reorder(_)));
        if fires && fault.is_on_object() {
            active.trigger(0);
        }
        (fires && fault.is_on_packet()).then_some(fault)
    }

    fn show(&self, packet: &PortPacket<'_>, is_dropped: bool) {
        match &self.tap {
            Tap::Capture(capture) if capture.qp.is_none_or(|qp| is_for(packet, qp)) => capture
                .record(&TappedPacket {
                    received: packet.is_received,
                    is_wire: false,
                    is_dropped,
                    port: packet.port,
                    encapsulation: Encapsulation::Fabric(packet.headers),
                    bytes: packet.bytes,
                }),
            _ => {}
        }
    }

    fn switch_leaves(&self) {
        self.ending.has_switch_left.store(true, Relaxed);
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.report.end(if self.has_switch_left.load(Relaxed) {
            End::HcaLeft
        } else {
            End::Stopped
        });
    }
}
