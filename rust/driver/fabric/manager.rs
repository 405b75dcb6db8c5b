// SPDX-License-Identifier: GPL-2.0

//! Runs the embedded subnet manager (SM) in a worker.

use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{CondVar, Mutex},
    task::might_sleep,
    time::msecs_to_jiffies,
};

use super::{status::Status, subnet::State, Port, Subnet};
use crate::{
    driver::environment::{self, Accounted},
    proto::{
        fabric::{Alerts, MadCounts, Mailbox, NodeId, Nodes, PortId},
        reason::Reason,
        sm::{Manager, SmContext},
        time::Instant,
        wire::{
            mad::Datagram,
            subnet::port_info::{state, STATE},
        },
    },
    sys::{
        callback::Method,
        compat::EOPNOTSUPP,
        owner::Handle,
        timer::Timer,
        work::{new_work, Work, WorkContext},
    },
};

#[pin_data]
pub(super) struct Management {
    #[pin]
    timer: Timer<Method<Subnet>>,
    #[pin]
    work: Work<Method<Subnet>>,
    /// Notified when an SMP's reply is in the mailbox. The waiter holds the fabric's lock.
    #[pin]
    replied: CondVar,
    /// The SM's state. Only the worker takes this mutex, and holds it for as long as it runs.
    #[pin]
    manager: Mutex<Manager<Accounted>>,
    #[pin]
    pub(super) status: Mutex<Status>,
}

/// The driver's implementation of [`SmContext`].
struct ManagerContext<'a>(&'a Subnet);

impl Management {
    pub(super) fn new(subnet: Handle<Subnet>) -> impl PinInit<Self> {
        pin_init!(Self {
            timer <- Timer::new(Method::new(subnet.clone(), |subnet| subnet.management.work.queue())),
            work <- new_work!(WorkContext::Thread, Method::new(subnet, |subnet| subnet.management.run(subnet))),
            replied <- new_condvar!(),
            manager <- new_mutex!(Manager::default()),
            status <- new_mutex!(Status::default()),
        })
    }

    pub(super) fn wake(&self, alerts: Alerts) {
        if alerts.reply {
            self.replied.notify_one();
        }
        if alerts.work {
            self.work.queue();
        }
    }

    fn run(&self, subnet: &Subnet) {
        let mut manager = self.manager.lock();
        self.status.lock().is_running = true;
        if let Some(deadline) = manager.run(&mut ManagerContext(subnet)) {
            self.timer.set(deadline.0);
        }
        let mut status = self.status.lock();
        if status.sweep != manager.last_sweep() || manager.subnets().next().is_none() {
            status.sweep = manager.last_sweep();
            status.subnets.clear();
            let listed = manager
                .subnets()
                .try_for_each(|subnet| status.subnets.push(subnet, GFP_KERNEL));
            status.sweep.is_complete &= listed.is_ok();
        }
        status.is_running = false;
    }
}

impl State {
    /// Returns the first HCA port after `after` whose link is up.
    pub(super) fn next_port(&self, after: Option<PortId>) -> Option<(PortId, &Port)> {
        let nodes = self.hosts.0.keys().map(|&host| NodeId(host));
        nodes
            .filter(|&id| after.is_none_or(|after| id >= after.node))
            .filter_map(|id| Some((id, self.fabric.nodes.get(id)?)))
            .flat_map(|(id, node)| {
                node.cable_ports()
                    .filter_map(move |number| Some((id.port(number), node.port(number)?)))
            })
            .find(|&(id, port)| Some(id) > after && port.get(STATE) != state::DOWN)
    }
}

impl SmContext for ManagerContext<'_> {
    type Lists = Accounted;
    type Storage = Accounted;

    fn now(&self) -> Instant {
        environment::now()
    }

    fn next_port(&self, after: Option<PortId>) -> Option<(PortId, u64)> {
        self.0
            .lock()
            .next_port(after)
            .map(|(id, port)| (id, port.guid()))
    }

    fn mail<R: Default>(&mut self, action: impl FnOnce(&mut Mailbox<Accounted>) -> R) -> R {
        self.0
            .lock()
            .fabric
            .mailbox
            .as_mut()
            .map(action)
            .unwrap_or_default()
    }

    fn sm_port(&mut self, port: PortId, is_sm_port: bool) {
        self.0.lock().fabric.sm_port(port, is_sm_port);
    }

    fn send(&mut self, from: PortId, datagram: &mut Datagram) -> bool {
        self.0.manage(|fabric, hosts| {
            let hca = hosts.0.get(&from.node.0);
            hca.is_none_or(|hca| hca.passes_mad(from.number, datagram, false))
                && fabric.submit(from, datagram, hosts)
        })
    }

    fn lose(&mut self, datagram: &Datagram, reason: Reason) {
        self.0.forwarding.losses.lose(reason, &datagram.encode());
    }

    fn wait(&mut self, deadline: Instant) {
        let mut state = self.0.lock();
        if state
            .fabric
            .mailbox
            .as_ref()
            .is_some_and(|mailbox| mailbox.replies.is_empty())
        {
            let milliseconds = deadline
                .0
                .saturating_sub(environment::now().0)
                .div_ceil(1_000_000);
            let timeout = msecs_to_jiffies(milliseconds as u32);
            // The SM checks the mailbox and the time itself, so the cause of the wake-up does not
            // matter.
            let _ = self
                .0
                .management
                .replied
                .wait_interruptible_timeout(&mut state.0, timeout);
        }
    }

    fn progress(&mut self, smps: MadCounts) {
        self.0.management.status.lock().smps = smps;
        might_sleep();
    }
}

impl Subnet {
    /// Makes the embedded SM sweep at once. Fails with `EOPNOTSUPP` if it is turned off.
    pub(crate) fn request_sweep(&self) -> Result {
        self.manage(|fabric, _| fabric.mailbox.as_mut().map(Mailbox::hurry))
            .ok_or(EOPNOTSUPP)
    }
}
