// SPDX-License-Identifier: GPL-2.0

//! Who runs a queue pair's three tasks, and when.
//!
//! A task runs in its caller's context where that is allowed, and otherwise in its tasklet. That
//! bypasses the tasklet's own exclusion, so a task has one owner at a time: whoever finds it
//! running leaves word to run again, and goes away.
//!
//! Nesting is bounded. Tasks run with bottom halves off, so the network cannot re-enter them, and
//! the only task that runs another is the completer, which runs the requester.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full},
};

use super::Qp;
use crate::{
    proto::{counter::Counter, transport::Instant},
    sys::{
        lock::BottomHalvesOff,
        owner::Handle,
        tasklet::{Callback, Tasklet},
        timer::Timer,
    },
};

const IDLE: u32 = 0;
const RUNNING: u32 = 1;
const RUN_AGAIN: u32 = 2;

/// The steps that an owner takes for others, before it leaves the rest to the tasklet.
const MAX_STEPS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::driver) enum Role {
    Requester,
    Completer,
    Responder,
}

#[pin_data]
pub(super) struct Task {
    ownership: Atomic<u32>,
    #[pin]
    tasklet: Tasklet<Runner>,
}

/// What a task's tasklet does.
struct Runner {
    qp: Handle<Qp>,
    role: Role,
}

/// What a timer does: it schedules a task.
pub(super) struct Trigger {
    pub(super) qp: Handle<Qp>,
    pub(super) role: Role,
}

/// When a timer was last set to fire.
#[derive(Default)]
pub(super) struct Alarm(Option<Instant>);

impl Task {
    pub(super) fn new(qp: Handle<Qp>, role: Role) -> impl PinInit<Self> {
        pin_init!(Self { ownership: Atomic::new(IDLE), tasklet <- Tasklet::new(Runner { qp, role }) })
    }

    /// Becomes the owner, or else makes sure that the owner takes another step.
    fn claim(&self) -> bool {
        let mut seen = IDLE;
        loop {
            // Even an unchanged value is written, to order the caller's work before that step.
            let next = if seen == IDLE { RUNNING } else { RUN_AGAIN };
            match self.ownership.cmpxchg(seen, next, Full) {
                Ok(_) => return seen == IDLE,
                Err(current) => seen = current,
            }
        }
    }

    /// Gives the task up, unless another step was asked for meanwhile.
    fn try_release(&self) -> bool {
        let released = self.ownership.cmpxchg(RUNNING, IDLE, Full).is_ok();
        if !released {
            self.ownership.xchg(RUNNING, Full);
        }
        released
    }

    /// Gives the task up to its tasklet.
    fn hand_over(&self) {
        self.ownership.xchg(IDLE, Full);
        self.tasklet.schedule();
    }
}

impl Alarm {
    /// Whether the timer has fired, and has not been set since.
    pub(super) fn take_expiry(&mut self, now: Instant) -> bool {
        self.0.take_if(|set| *set <= now).is_some()
    }

    /// Makes `timer` fire no later than `deadline`.
    ///
    /// Every ACK moves the deadline on. Rather than follow it, the timer fires early, and the step
    /// that it causes sets it again.
    pub(super) fn set(&mut self, timer: &Timer<Trigger>, deadline: Option<Instant>, now: Instant) {
        let Some(deadline) = deadline else {
            return;
        };
        if self.0.is_none_or(|set| set <= now || set > deadline) {
            self.0 = Some(deadline);
            timer.set(deadline);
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
            qp.work(self.role, Counter::TaskletRuns);
        }
    }
}

impl Qp {
    /// Runs a task here and now. Interrupts must be on, and no lock of a queue pair held.
    pub(in crate::driver) fn run(&self, role: Role) {
        let _off = BottomHalvesOff::new();
        match self.hca.registry.settings.force_tasklets {
            true => self.schedule(role),
            false => self.work(role, Counter::InlineRuns),
        }
    }

    /// Has a task run soon. Any context may call this.
    pub(in crate::driver) fn schedule(&self, role: Role) {
        self.task(role).tasklet.schedule();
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
        if !task.claim() {
            return;
        }
        self.counters().add(counter, 1);
        for _ in 0..MAX_STEPS {
            let budget_spent = self.step(role);
            if budget_spent {
                break;
            }
            if task.try_release() {
                return;
            }
        }
        task.hand_over();
    }
}
