// SPDX-License-Identifier: GPL-2.0

//! An installed fault rule: injects its fault, and keeps the packets that it delays.

use core::ops::Deref;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Full, Arc, Mutex},
};

use super::{owned_packet::OwnedPacket, Report, Tapped};
use crate::{
    driver::{
        environment::{self, Accounted},
        fabric::Subnet,
        failures::Descendants,
        link::Link,
    },
    proto::{
        fabric::NodeId,
        fifo::{Fifo, Storage},
        inject::{corrupt, Fault, Rule, Site},
        time::Instant,
    },
    sys::{
        callback::Method,
        compat::AtomicBool,
        lock::{new_bh_lock, BhLock, BottomHalvesOff},
        owner::{Handle, Owner},
        timer::Timer,
        work::{new_work, Work, WorkContext},
    },
};

/// The most packets that one rule delays at a time.
const MAX_DELAYED: usize = 4096;
/// The most delayed packets that are released in one softirq.
const BUDGET: usize = 128;
const NEVER: Instant = Instant(u64::MAX);

/// The owner of an installed rule. Dropping it sleeps, releases the packets that the rule holds,
/// and ends its outage.
pub(super) struct RuleOwner(Owner<ActiveRule>);

#[pin_data]
pub(super) struct ActiveRule {
    #[pin]
    timer: Timer<Method<ActiveRule>>,
    #[pin]
    work: Work<Method<ActiveRule>>,
    pub(super) rule: Rule,
    /// The only processes that the rule applies to.
    pub(super) own: Option<Descendants>,
    pub(super) report: Arc<Report>,
    subject: Subject,
    /// The delayed packets, each with the time of its release. Only the locks of captures are taken inside this one.
    #[pin]
    held: BhLock<Fifo<(Instant, OwnedPacket), Accounted>>,
    /// The rule has fired on the port or the device, which only a worker may touch.
    is_triggered: AtomicBool,
    /// When the outage ends, while there is one.
    #[pin]
    outage: Mutex<Option<Instant>>,
}

/// What a rule is installed on.
pub(super) enum Subject {
    Hca(Arc<dyn Tapped>),
    /// A port of this switch, whose cable holds the packets that the rule delays.
    Switch(Handle<Subnet>, NodeId),
}

impl Subject {
    fn hca(&self) -> Option<&dyn Tapped> {
        match self {
            Self::Hca(hca) => Some(&**hca),
            Self::Switch(..) => None,
        }
    }

    fn set_outage(&self, port: u8, begins: bool) {
        match self {
            Self::Hca(hca) => hca.link().set_outage(&**hca, port, begins),
            Self::Switch(subnet, node) => {
                if let Some(subnet) = subnet.get() {
                    subnet
                        .manage(|fabric, hosts| fabric.set_outage(node.port(port), begins, hosts));
                }
            }
        }
    }
}

impl RuleOwner {
    pub(super) fn new(
        subject: Subject,
        report: Arc<Report>,
        rule: Rule,
        own: Option<Descendants>,
    ) -> Result<Self> {
        let room = match rule.fault {
            _ if subject.hca().is_none() => 0,
            Fault::Delay(_) => MAX_DELAYED,
            Fault::Reorder(_) => 1,
            _ => 0,
        };
        let held = Fifo::with_slots(<Accounted>::array_of_defaults(room)?);
        let active = Owner::new(|this| {
            pin_init!(ActiveRule {
                timer <- Timer::new(Method::new(this.clone(), ActiveRule::on_timer)),
                work <- new_work!(WorkContext::Thread, Method::new(this, |rule| rule.work_until(environment::now()))),
                rule,
                own,
                report,
                subject,
                held <- new_bh_lock!(held),
                is_triggered: AtomicBool::new(false),
                outage <- new_mutex!(None),
            })
        });
        active.map(Self)
    }
}

impl Deref for RuleOwner {
    type Target = ActiveRule;

    fn deref(&self) -> &ActiveRule {
        &self.0
    }
}

impl Drop for RuleOwner {
    fn drop(&mut self) {
        self.0.close();
        while self.release_one(|_, _| true) {
            kernel::task::might_sleep();
        }
        self.work_until(NEVER);
    }
}

impl ActiveRule {
    /// Returns whether the rule counts an event with this opcode at `site`. `concerns` says whether
    /// the event belongs to the QP with a given number.
    pub(super) fn selects(
        &self,
        site: Site,
        concerns: impl FnOnce(u32) -> bool,
        opcode: Option<u8>,
    ) -> bool {
        let (rule, opcodes) = (&self.rule, &self.rule.opcodes);
        rule.site == site
            && !rule.at_once
            && opcode.map_or(opcodes.is_any(), |opcode| opcodes.admits(opcode))
            && rule.qp.is_none_or(concerns)
    }

    /// Counts an event, and returns whether the rule fires on it. It does not unless it is `able`
    /// to act.
    pub(super) fn fires(&self, able: bool) -> bool {
        self.report.count(&self.rule.schedule, able)
    }

    pub(super) fn has_broken_device(&self) -> bool {
        self.rule.fault == Fault::DeviceFatal && self.report.has_fired()
    }

    /// Counts a packet, and injects the fault if the rule fires. Returns the packet if the caller
    /// is to pass it on.
    pub(super) fn inject(&self, hca: &dyn Tapped, mut packet: OwnedPacket) -> Option<OwnedPacket> {
        match self.rule.fault {
            Fault::Delay(time) | Fault::Reorder(time) => return self.hold(hca, packet, time),
            _ if !self.fires(true) => return Some(packet),
            Fault::Duplicate => {
                packet.forward(hca);
                return Some(packet);
            }
            Fault::Corrupt => {
                packet.show_arrival(hca);
                corrupt(&mut packet.bytes);
                packet.forward(hca);
            }
            _ => packet.lose(hca),
        }
        None
    }

    /// Releases the oldest held packet, if that `is_due`. Returns whether it has released one.
    pub(super) fn release_one(&self, is_due: impl FnOnce(Instant, &OwnedPacket) -> bool) -> bool {
        let _off = BottomHalvesOff::new();
        let mut held = self.held.lock();
        let due = held
            .get(0)
            .is_some_and(|(time, packet)| is_due(*time, packet));
        let released = due.then(|| held.pop()).flatten();
        drop(held);
        released
            .zip(self.subject.hca())
            .map(|((_, packet), hca)| packet.forward(hca))
            .is_some()
    }

    /// Injects a fault of a QP, CQ, port or device, on a packet of the QP `number`.
    pub(super) fn trigger(&self, number: u32) {
        match self.rule.fault {
            Fault::PortDown(..) | Fault::DeviceFatal => {
                self.is_triggered.xchg(true, Full);
                self.work.queue();
            }
            fault => {
                if let Some(hca) = self.subject.hca() {
                    hca.break_qp(number, fault, self.rule.site);
                }
            }
        }
    }

    /// Injects such a fault with no packet as its trigger. The fault has happened when this
    /// returns.
    pub(super) fn trigger_at_once(&self) {
        self.fires(true);
        self.trigger(self.rule.qp.unwrap_or(0));
        self.work_until(environment::now());
    }

    fn hold(&self, hca: &dyn Tapped, packet: OwnedPacket, time: u64) -> Option<OwnedPacket> {
        let mut held = self.held.lock();
        if !self.fires(held.room() != 0) {
            return Some(packet);
        }
        packet.show_arrival(hca);
        let due = environment::now().after(time);
        if held.is_empty() {
            self.timer.set(due.0);
        }
        held.push((due, packet)).err().map(|(_, packet)| packet)
    }

    /// Releases the packets that are due, or leaves the end of an outage to the worker.
    fn on_timer(&self) {
        if self.rule.fault.is_on_object() {
            return self.work.queue();
        }
        let now = environment::now();
        (0..BUDGET)
            .take_while(|_| self.release_one(|due, _| due <= now))
            .for_each(drop);
        if let Some((due, _)) = self.held.lock().get(0) {
            self.timer.set(due.0);
        }
    }

    /// Fails the device, or begins or ends the port's outage, as far as that is due by `now`. This
    /// sleeps.
    fn work_until(&self, now: Instant) {
        let mut outage = self.outage.lock();
        match (self.rule.fault, self.is_triggered.xchg(false, Full)) {
            (Fault::DeviceFatal, true) => self
                .subject
                .hca()
                .into_iter()
                .for_each(Tapped::break_device),
            (Fault::PortDown(port, time), true) => {
                let end = time.map_or(NEVER, |time| environment::now().after(time));
                if outage.replace(end).is_none() {
                    self.subject.set_outage(port, true);
                }
                self.timer.set(end.0);
            }
            _ => {}
        }
        if let (Fault::PortDown(port, _), Some(_)) =
            (self.rule.fault, outage.take_if(|end| *end <= now))
        {
            self.subject.set_outage(port, false);
        }
    }
}
