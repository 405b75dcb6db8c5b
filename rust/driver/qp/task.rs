// SPDX-License-Identifier: GPL-2.0

//! Who runs a QP's three tasks, and when.
//!
//! A task runs in its caller's context where that is allowed, and otherwise in its tasklet. That
//! bypasses the tasklet's own exclusion, so each task has an [`Ownership`].
//!
//! Nesting is bounded. Tasks run with bottom halves off, so the network cannot re-enter them, and
//! the only task that runs another is the completer, which runs the requester.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full},
};

use super::Qp;
use crate::{
    proto::{
        counter::Counter,
        scheduling::{Ownership, Role, Word},
        time::Instant,
    },
    sys::{
        callback::Callback, lock::BottomHalvesOff, owner::Handle, tasklet::Tasklet, timer::Timer,
    },
};

#[pin_data]
pub(super) struct Task {
    ownership: Ownership<Atomic<u32>>,
    #[pin]
    tasklet: Tasklet<Runner>,
}

/// The callback of a task's tasklet.
struct Runner {
    qp: Handle<Qp>,
    role: Role,
}

/// The callback of a timer or an egress queue, which schedules a task.
pub(super) struct Trigger {
    pub(super) qp: Handle<Qp>,
    pub(super) role: Role,
}

/// The time that a timer was last set to.
#[derive(Default)]
pub(super) struct Alarm(Option<Instant>);

impl Task {
    pub(super) fn new(qp: Handle<Qp>, role: Role) -> impl PinInit<Self> {
        pin_init!(Self { ownership: Ownership::default(), tasklet <- Tasklet::new(Runner { qp, role }) })
    }
}

impl Word for Atomic<u32> {
    fn new(value: u32) -> Self {
        Self::new(value)
    }

    #[inline]
    fn compare_exchange(&self, old: u32, new: u32) -> Result<u32, u32> {
        self.cmpxchg(old, new, Full)
    }

    #[inline]
    fn replace(&self, new: u32) {
        self.xchg(new, Full);
    }
}

impl Alarm {
    /// Returns whether the timer has fired, and has not been set since.
    pub(super) fn take_expiry(&mut self, now: Instant) -> bool {
        self.0.take_if(|set| *set <= now).is_some()
    }

    /// Makes `timer` fire no later than `deadline`.
    ///
    /// Every ACK moves the deadline on. The timer is not moved each time: it fires early, and the
    /// step that it causes sets it again.
    pub(super) fn set(&mut self, timer: &Timer<Trigger>, deadline: Option<Instant>, now: Instant) {
        let Some(deadline) = deadline else {
            return;
        };
        if self.0.is_none_or(|set| set <= now || set > deadline) {
            self.0 = Some(deadline);
            timer.set(deadline.0);
        }
    }
}

impl Callback for Trigger {
    fn call(&self) {
        if let Some(qp) = self.qp.get() {
            qp.schedule(self.role);
        }
    }
}

impl Callback for Runner {
    fn call(&self) {
        if let Some(qp) = self.qp.get() {
            qp.catch_up_on_migration();
            qp.work(self.role, Counter::TaskletRuns);
        }
    }
}

impl Qp {
    /// Runs a task in the caller's context. Interrupts must be on, and no lock of a QP may be held.
    pub(super) fn run(&self, role: Role) {
        let _off = BottomHalvesOff::new();
        match self.hca.registry.settings.force_tasklets {
            true => self.schedule(role),
            false => self.work(role, Counter::InlineRuns),
        }
    }

    /// Schedules a task's tasklet. Any context may call this.
    pub(super) fn schedule(&self, role: Role) {
        self.task(role).tasklet.schedule();
    }

    /// Asks a busy task for one more step, and returns whether it was busy.
    pub(super) fn repeat(&self, role: Role) -> bool {
        self.task(role).ownership.repeat()
    }

    fn task(&self, role: Role) -> &Task {
        match role {
            Role::Requester => &self.requester,
            Role::Completer => &self.completer,
            Role::Responder => &self.responder,
        }
    }

    fn work(&self, role: Role, counter: Counter) {
        let task = self.task(role);
        let Some(claim) = task.ownership.claim() else {
            return;
        };
        self.counters().add(counter, 1);
        if claim.run(|| self.step(role)) {
            task.tasklet.schedule();
        }
    }
}
