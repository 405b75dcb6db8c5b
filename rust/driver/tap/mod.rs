// SPDX-License-Identifier: GPL-2.0

//! Taps: the captures and fault rules that providers have registered on an HCA or a switch port.
//!
//! The HCA owns its taps, and shares only a [`Report`] with each provider, so a provider keeps no
//! HCA alive. While an HCA has no tap, each hook on the packet path costs one load and one branch.

mod capture;
mod hooks;
mod owned_packet;
mod packets;
mod report;
mod rule;
mod spool;
mod switch_port;

use kernel::{
    c_str,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu, Arc,
    },
};

use self::{
    capture::Capture,
    rule::{ActiveRule, RuleOwner, Subject},
};
pub(super) use self::{
    packets::TappedQp,
    report::{End, Report},
    switch_port::SwitchTap,
};
use super::{
    any_link::{AnyLink, AnyRoute},
    failures::Descendants,
    link::{Host, Recipient, RxTrain, Train},
};
use crate::{
    proto::{
        inject::{Fault, Rule, Site},
        reason::Reason,
        wire::Gid,
    },
    sys::{
        atomic::read_once,
        net::{SendOptions, Skb, Unsent},
        rcu_list::{new_rcu_list, RcuList, Writer},
        uapi,
    },
};

/// The bit of `Taps::sites` that stands for captures. Each [`Site`] has a bit of its own.
const CAPTURING: u32 = 1 << 31;

/// The sites whose rules count, change or keep single packets.
const PACKET_SITES: u32 = (1 << Site::Sent as u32)
    | (1 << Site::Received as u32)
    | (1 << Site::Request as u32)
    | (1 << Site::SmpReply as u32);

/// An HCA, as its taps see it: the two ends of the packet path that they wrap, and the objects that
/// a rule can break.
pub(crate) trait Tapped: Host {
    fn taps(&self) -> &Taps;
    fn link(&self) -> &AnyLink;
    /// Sends a train from `port` without showing it to the taps, and counts it as sent.
    fn transmit(
        &self,
        port: u8,
        route: &AnyRoute,
        train: &Train<'_>,
        options: SendOptions<'_>,
    ) -> Result<(), Unsent>;
    /// Delivers a train without showing it to the taps.
    fn hand_over(&self, recipient: Recipient, skb: Skb, train: RxTrain);
    /// Does as [`Host::report_drop`] for a `packet` at `port` that is in no skb, and shows it to
    /// `dropwatch`.
    fn drop_packet(&self, reason: Reason, port: u8, packet: &[u8]);
    /// Returns whether the QP `number` is attached to a multicast group.
    fn is_member(&self, number: u32, group: Gid) -> bool;
    /// Returns whether one of `processes` has created the PD of the QP `number`.
    fn is_qp_of(&self, number: u32, processes: &Descendants) -> bool;
    /// Injects a fault of the QP `number` or of one of its CQs, for a rule at `site`.
    fn break_qp(&self, number: u32, fault: Fault, site: Site);
    /// Raises `DEVICE_FATAL` and fails the HCA's QPs. This sleeps.
    fn break_device(&self);
}

#[pin_data]
pub(crate) struct Taps {
    /// A bit for each kind of event that some tap wants to see. It changes under the list's mutex.
    sites: Atomic<u32>,
    #[pin]
    list: RcuList<Tap, Gate>,
}

/// The state under the list's mutex, which refuses new taps once the HCA is leaving.
#[derive(Default)]
struct Gate {
    is_closed: bool,
}

/// A capture or a fault rule. Dropping it sleeps.
enum Tap {
    Capture(Capture),
    Rule(RuleOwner),
}

impl Tap {
    fn report(&self) -> &Arc<Report> {
        match self {
            Self::Capture(capture) => &capture.report,
            Self::Rule(rule_owner) => &rule_owner.report,
        }
    }

    fn site(&self) -> u32 {
        match self {
            Self::Capture(_) => CAPTURING,
            Self::Rule(rule_owner) => 1 << rule_owner.rule.site as u32,
        }
    }
}

impl Taps {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { sites: Atomic::new(0), list <- new_rcu_list!(Gate::default(), c_str!("softib_taps")) })
    }

    #[inline]
    pub(super) fn exist(&self) -> bool {
        read_once(&self.sites) != 0
    }

    #[inline]
    pub(super) fn has_rules_at(&self, site: Site) -> bool {
        read_once(&self.sites) & (1 << site as u32) != 0
    }

    /// Returns whether a rule needs each train as bytes, which rules out a direct copy.
    #[inline]
    pub(super) fn needs_packets(&self) -> bool {
        read_once(&self.sites) & PACKET_SITES != 0
    }

    #[inline]
    pub(super) fn is_capturing(&self) -> bool {
        read_once(&self.sites) & CAPTURING != 0
    }

    pub(super) fn add_capture(
        &self,
        report: Arc<Report>,
        qp: Option<u32>,
        snaplen: usize,
    ) -> Result {
        self.add(
            Tap::Capture(Capture {
                report,
                qp,
                snaplen,
            }),
            uapi::MAX_CAPTURES,
        )
        .map(drop)
    }

    /// Adds a fault rule to `hca`, whose taps these are.
    pub(super) fn add_rule(
        &self,
        hca: Arc<dyn Tapped>,
        report: Arc<Report>,
        rule: Rule,
        own: Option<Descendants>,
    ) -> Result {
        let list = self.add(
            Tap::Rule(RuleOwner::new(Subject::Hca(hca), report, rule, own)?),
            uapi::MAX_RULES,
        )?;
        if let (Some(Tap::Rule(rule_owner)), true) = (list.iter().last(), rule.at_once) {
            rule_owner.trigger_at_once();
        }
        Ok(())
    }

    /// Ends the tap with this report, if it is still there. This sleeps.
    pub(super) fn remove(&self, report: &Arc<Report>, end: End) {
        // The mutex is held to the end, so that a second caller for this tap returns only after it
        // has ended.
        let mut list = self.list.lock();
        if let Some(unlinked) = list.remove(|tap| Arc::ptr_eq(tap.report(), report)) {
            // An outage relies on `sites` until it has been undone, so the tap is dropped first.
            drop(unlinked);
            self.summarise(&list);
            report.end(end);
        }
    }

    /// Ends all taps, and admits no more. This sleeps.
    pub(super) fn close(&self) {
        let mut list = self.list.lock();
        list.is_closed = true;
        list.drain(|tap| {
            let report = tap.report().clone();
            drop(tap);
            report.end(End::HcaLeft);
        });
        self.summarise(&list);
    }

    fn add(&self, tap: Tap, limit: u32) -> Result<Writer<'_, Tap, Gate>> {
        let mut list = self.list.lock();
        let is_alike =
            |other: &&Tap| core::mem::discriminant(*other) == core::mem::discriminant(&tap);
        if list.is_closed {
            return Err(ENODEV);
        }
        if list.iter().filter(is_alike).count() >= limit as usize {
            return Err(ENOSPC);
        }
        list.push(tap)?;
        self.summarise(&list);
        Ok(list)
    }

    fn summarise(&self, list: &Writer<'_, Tap, Gate>) {
        self.sites.store(
            list.iter().fold(0, |sites, tap| sites | tap.site()),
            Relaxed,
        );
    }

    fn captures<'a>(&'a self, rcu: &'a rcu::Guard) -> impl Iterator<Item = &'a Capture> {
        self.list.iter(rcu).filter_map(|tap| match tap {
            Tap::Capture(capture) => Some(capture),
            Tap::Rule(_) => None,
        })
    }

    /// Returns the fault rules, oldest first.
    fn rules<'a>(&'a self, rcu: &'a rcu::Guard) -> impl Iterator<Item = &'a ActiveRule> {
        self.list.iter(rcu).filter_map(|tap| match tap {
            Tap::Rule(rule_owner) => Some(&**rule_owner),
            Tap::Capture(_) => None,
        })
    }
}
