// SPDX-License-Identifier: GPL-2.0

//! Chooses the CPU that runs a task, where that is not the caller's.
//!
//! A requester goes back to the CPU whose backlog still holds its packets, so that it does not
//! overtake them. The two ends of a [`Bulk`] transfer get a CPU each.

use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

use super::{
    debts::{Debt, Debts},
    Qp, Role, SendSide,
};
use crate::{
    driver::{
        environment::{self, Softnet},
        link::RxTrain,
    },
    proto::{
        counter::Counter,
        scheduling::{Bulk, DATA_BYTES},
        time::Instant,
        transport::Service,
    },
    sys::{
        atomic::read_once,
        callback::Callback,
        cpus,
        owner::Handle,
        work::{new_work, Work, WorkContext},
    },
};

/// How long a UC or UD requester waits before it checks the backlog of its last CPU again.
const OVERTAKE_RETRY_NS: u64 = 200_000;

#[pin_data]
pub(super) struct Steering {
    /// The last [`Bulk`] transfer of the send side and of the receive side.
    send_bulk: Atomic<u64>,
    receive_bulk: Atomic<u64>,
    /// The CPUs that may take received data: that of the QP's creator and one more that it could
    /// use, so that a pinned program stays pinned. A kernel client spreads its queues over the CPUs
    /// itself.
    helpers: Option<[u16; 2]>,
    pub(super) debts: Debts,
    #[pin]
    relay: Work<Relay>,
}

/// The callback of the work item that runs tasks in a softirq of another CPU.
struct Relay(Handle<Qp>);

impl Steering {
    pub(super) fn new(qp: Handle<Qp>, from_user: bool) -> impl PinInit<Self> {
        pin_init!(Self {
            send_bulk: Atomic::new(Bulk::NONE.0),
            receive_bulk: Atomic::new(Bulk::NONE.0),
            helpers: from_user.then(|| cpus::current_and_another().map(|cpu| cpu as u16)),
            debts: Debts::new(),
            relay <- new_work!(WorkContext::Softirq, Relay(qp)),
        })
    }

    pub(super) fn qp(&self) -> &Handle<Qp> {
        &self.relay.callback().0
    }

    fn relay(&self, role: Role, cpu: u32) {
        self.debts.owe(Debt::Relayed(role));
        self.relay.queue_on(cpu);
    }

    fn bulk(&self, role: Role) -> &Atomic<u64> {
        match role {
            Role::Responder => &self.receive_bulk,
            Role::Requester | Role::Completer => &self.send_bulk,
        }
    }
}

impl Callback for Relay {
    fn call(&self) {
        let Some(qp) = self.0.get() else {
            return;
        };
        qp.counters().add(Counter::Relays, 1);
        // A running work item cannot queue itself for another CPU, and that CPU may be offline. So
        // a transfer that has been relayed to the wrong one begins afresh.
        let sending = Bulk(read_once(&qp.steering.send_bulk)).cpu(environment::now());
        if sending.is_some_and(|cpu| cpu != CpuId::current().as_u32()) {
            qp.steering.send_bulk.store(Bulk::NONE.0, Relaxed);
        }
        for role in [Role::Responder, Role::Completer, Role::Requester] {
            if qp.steering.debts.take(Debt::Relayed(role)) {
                qp.run(role);
            }
        }
    }
}

impl Qp {
    /// Notes that the task in `role` has sent enough for a bulk transfer. That begins or prolongs
    /// one if it `has_more`, and otherwise counts only within one.
    pub(super) fn note_bulk(&self, role: Role, has_more: bool, now: Instant) {
        let cpu = CpuId::current().as_u32();
        let (own, bulk) = (self.steering.bulk(role), Bulk::new(cpu, now));
        if has_more {
            own.store(bulk.0, Relaxed);
        } else if Bulk(read_once(own)).cpu(now).is_none() {
            return;
        }
        self.hca.registry.bulk_cpus.note_sending(cpu, bulk);
    }

    /// Passes the task that is to take `train` to another CPU, if a bulk transfer calls for that.
    /// Returns whether it has.
    #[inline]
    pub(super) fn steer(&self, role: Role, train: &RxTrain) -> bool {
        let own = Bulk(read_once(self.steering.bulk(role)));
        let has_data = train.len() > DATA_BYTES;
        (own != Bulk::NONE || has_data) && self.place(role, own, has_data)
    }

    fn place(&self, role: Role, own: Bulk, has_data: bool) -> bool {
        let (here, now) = (CpuId::current().as_u32(), environment::now());
        if own != Bulk::NONE && own.cpu(now).is_none() {
            // A new transfer may be lost here, but its next step notes it again.
            self.steering.bulk(role).store(Bulk::NONE.0, Relaxed);
        }
        let helpers = self.steering.helpers.filter(|_| has_data);
        let helpers = helpers.map(|cpus| cpus.map(u32::from));
        let cpus = &self.hca.registry.bulk_cpus;
        own.place(here, helpers.as_slice().as_flattened(), cpus, now)
            .inspect(|&cpu| self.steering.relay(role, cpu))
            .is_some()
    }

    /// Passes the requester to the CPU of its bulk transfer, if that is another one. Returns whether
    /// it has. A QP that has run out of work begins afresh.
    fn resume_bulk(&self, side: &SendSide) -> bool {
        if !side.transport.is_busy() {
            self.steering.send_bulk.store(Bulk::NONE.0, Relaxed);
        }
        self.place(
            Role::Requester,
            Bulk(read_once(&self.steering.send_bulk)),
            false,
        )
    }

    /// Returns whether the requester can run on this CPU. If not, it is rescheduled for later, or
    /// for the CPU that holds its packets or sends its bulk transfer.
    #[inline]
    pub(super) fn may_send_here(&self, side: &mut SendSide) -> bool {
        if Bulk(read_once(&self.steering.send_bulk)) != Bulk::NONE && self.resume_bulk(side) {
            return false;
        }
        let cpu = CpuId::current().as_u32();
        match side.timing.last_tx_cpu.overtakes(cpu, &Softnet) {
            Some(_) if self.initial.service != Service::Rc => {
                let now = environment::now();
                let retry = now.after(OVERTAKE_RETRY_NS);
                side.alarm.set(&self.send_timer, Some(retry), now);
            }
            Some(last) if side.io.outbox.uses_wire() && side.transport.is_busy() => {
                self.steering.relay(Role::Requester, last);
            }
            _ => {
                side.timing.last_tx_cpu.follow(cpu, &Softnet);
                return true;
            }
        }
        false
    }
}
