// SPDX-License-Identifier: GPL-2.0

//! A fault rule at work.

use core::ops::Deref;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Full, Arc, Mutex},
};

use super::Report;
use crate::{
    driver::{hca::Hca, link::Lone, Accounted},
    proto::{
        fifo::{Fifo, Storage},
        inject::{corrupt, Fault, Rule, Site},
        time::Instant,
        transport::{Cause, QpState},
        wire::mad::GENERAL_QP,
    },
    sys::{
        callback::Callback,
        compat::AtomicBool,
        lock::{new_bh_lock, BhLock, BottomHalvesOff},
        owner::{Handle, Owner},
        timer::{self, Timer},
        work::{new_work, Place, Work},
    },
};

/// The packets that one rule delays at a time.
const MAX_DELAYED: usize = 4096;
/// The packets that go on in one softirq.
const BUDGET: usize = 128;
const NEVER: Instant = Instant(u64::MAX);

/// Dropping it sleeps, lets the packets go that it holds, and ends its outage.
pub(super) struct Injection(Owner<Armed>);

#[pin_data]
pub(super) struct Armed {
    #[pin]
    timer: Timer<RuleTimer>,
    #[pin]
    work: Work<Worker>,
    pub(super) rule: Rule,
    pub(super) report: Arc<Report>,
    hca: Arc<Hca>,
    /// Each with the time when it goes on. This lock is a leaf.
    #[pin]
    held: BhLock<Fifo<(Instant, Lone), Accounted>>,
    /// It has fired on the port or the device, which only a worker may touch.
    has_struck: AtomicBool,
    /// When the outage ends, while there is one.
    #[pin]
    outage: Mutex<Option<Instant>>,
}

struct RuleTimer(Handle<Armed>);

struct Worker(Handle<Armed>);

impl Injection {
    pub(super) fn new(hca: Arc<Hca>, report: Arc<Report>, rule: Rule) -> Result<Self> {
        let room = match rule.fault {
            Fault::Delay(_) => MAX_DELAYED,
            Fault::Reorder(_) => 1,
            _ => 0,
        };
        let held = Fifo::with_slots(<Accounted>::array_of_defaults(room)?);
        let armed = Owner::new(|this| {
            pin_init!(Armed {
                timer <- Timer::new(RuleTimer(this.clone())),
                work <- new_work!(Place::Thread, Worker(this)),
                rule,
                report,
                hca,
                held <- new_bh_lock!(held),
                has_struck: AtomicBool::new(false),
                outage <- new_mutex!(None),
            })
        });
        armed.map(Self)
    }
}

impl Deref for Injection {
    type Target = Armed;

    fn deref(&self) -> &Armed {
        &self.0
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        self.0.close();
        while self.release_one(|_, _| true) {
            kernel::task::might_sleep();
        }
        self.work_until(NEVER);
    }
}

impl Armed {
    /// Whether it counts something with this opcode at `site`. `concerns` says if that is of a queue pair.
    pub(super) fn selects(
        &self,
        site: Site,
        concerns: impl FnOnce(u32) -> bool,
        opcode: Option<u8>,
    ) -> bool {
        let Rule {
            qp,
            opcodes,
            at_once,
            ..
        } = &self.rule;
        self.rule.site == site
            && !at_once
            && opcode.map_or(opcodes.is_any(), |opcode| opcodes.admits(opcode))
            && qp.is_none_or(concerns)
    }

    /// Counts something, and returns whether the rule fires on it, which it must be `able` to.
    pub(super) fn fires(&self, able: bool) -> bool {
        self.report.count(&self.rule.schedule, able)
    }

    pub(super) fn has_broken_device(&self) -> bool {
        self.rule.fault == Fault::DeviceFatal && self.report.has_fired()
    }

    /// Counts a packet, and hands it back unless it has been dealt with.
    pub(super) fn afflict(&self, mut packet: Lone) -> Option<Lone> {
        match self.rule.fault {
            Fault::Delay(time) | Fault::Reorder(time) => return self.hold(packet, time),
            _ if !self.fires(true) => return Some(packet),
            Fault::Duplicate => {
                packet.forward(&self.hca);
                return Some(packet);
            }
            Fault::Corrupt => {
                corrupt(&mut packet.bytes);
                packet.forward(&self.hca);
            }
            _ => packet.lose(&self.hca),
        }
        None
    }

    /// Lets the oldest packet that it holds go on, if that `is_due`. Returns whether it has.
    pub(super) fn release_one(&self, is_due: impl FnOnce(Instant, &Lone) -> bool) -> bool {
        let _off = BottomHalvesOff::new();
        let mut held = self.held.lock();
        let due = held
            .get(0)
            .is_some_and(|(time, packet)| is_due(*time, packet));
        let released = due.then(|| held.pop()).flatten();
        drop(held);
        released
            .map(|(_, packet)| packet.forward(&self.hca))
            .is_some()
    }

    /// Causes a fault of an object, on a packet of the queue pair with that number.
    pub(super) fn strike(&self, number: u32) {
        match (self.rule.fault, self.hca.ordinary_qp(number)) {
            (Fault::QpFatal, Some(qp)) => qp.fail_fatally(Cause::Injected),
            (Fault::CqOverrun, Some(qp)) => qp.overrun(self.rule.site == Site::Received),
            (Fault::PortDown(..) | Fault::DeviceFatal, _) => {
                self.has_struck.xchg(true, Full);
                self.work.queue();
            }
            _ => {}
        }
    }

    /// Likewise with no packet. It has happened when this returns.
    pub(super) fn strike_at_once(&self) {
        self.fires(true);
        self.strike(self.rule.qp.unwrap_or(0));
        self.work_until(timer::now());
    }

    fn hold(&self, packet: Lone, time: u64) -> Option<Lone> {
        let mut held = self.held.lock();
        if !self.fires(held.room() != 0) {
            return Some(packet);
        }
        let due = timer::now().after(time);
        if held.is_empty() {
            self.timer.set(due);
        }
        held.push((due, packet)).err().map(|(_, packet)| packet)
    }

    fn release_due(&self) {
        let now = timer::now();
        (0..BUDGET)
            .take_while(|_| self.release_one(|due, _| due <= now))
            .for_each(drop);
        if let Some((due, _)) = self.held.lock().get(0) {
            self.timer.set(*due);
        }
    }

    /// Does to the port or the device what is due by `now`. This sleeps.
    fn work_until(&self, now: Instant) {
        let mut outage = self.outage.lock();
        match (self.rule.fault, self.has_struck.xchg(false, Full)) {
            (Fault::DeviceFatal, true) => self.break_device(),
            (Fault::PortDown(port, time), true) => {
                let end = time.map_or(NEVER, |time| timer::now().after(time));
                if outage.replace(end).is_none() {
                    self.hca.set_outage(port, true);
                }
                self.timer.set(end);
            }
            _ => {}
        }
        if let (Fault::PortDown(port, _), Some(_)) =
            (self.rule.fault, outage.take_if(|end| *end <= now))
        {
            self.hca.set_outage(port, false);
        }
    }

    /// The RDMA core would never mend its own two queue pairs, so they are spared.
    fn break_device(&self) {
        self.hca.device.report_failure();
        for qp in self.hca.each_qp().filter(|qp| qp.number() > GENERAL_QP) {
            qp.fail(QpState::Error, Cause::Injected);
            kernel::task::might_sleep();
        }
    }
}

impl Callback for RuleTimer {
    fn call(&self) {
        match self.0.get() {
            Some(armed) if armed.rule.fault.is_on_object() => armed.work.queue(),
            Some(armed) => armed.release_due(),
            None => {}
        }
    }
}

impl Callback for Worker {
    fn call(&self) {
        if let Some(armed) = self.0.get() {
            armed.work_until(timer::now());
        }
    }
}
