// SPDX-License-Identifier: GPL-2.0

//! Running the embedded subnet manager, in a worker, and showing what it does.

use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{CondVar, Mutex},
    task::might_sleep,
    time::msecs_to_jiffies,
};

use super::{subnet::State, Subnet};
use crate::{
    driver::Accounted,
    proto::{
        fabric::{Account, Alerts, Mailbox, NodeId, Nodes, Port, PortId},
        sm::{Manager, Realm, Sweep, World},
        transport::Instant,
        wire::{
            mad::Datagram,
            subnet::port_info::{state, LID, SM_LID, STATE},
        },
    },
    sys::{
        compat::EOPNOTSUPP,
        owner::Handle,
        tasklet::Callback,
        timer::{self, Timer},
        uapi,
        work::{new_work, Place, Work},
    },
};

#[pin_data]
pub(super) struct Management {
    #[pin]
    timer: Timer<Alarm>,
    #[pin]
    work: Work<Runner>,
    /// Goes with the fabric's lock.
    #[pin]
    replied: CondVar,
    /// Only the worker takes this, for as long as it runs.
    #[pin]
    manager: Mutex<Manager<Accounted>>,
    #[pin]
    status: Mutex<Status>,
}

#[derive(Default)]
struct Status {
    is_running: bool,
    smps: Account,
    sweep: Sweep,
    realms: KVVec<Realm>,
}

struct Alarm(Handle<Subnet>);

struct Runner(Handle<Subnet>);

/// The manager's world.
struct Surroundings<'a>(&'a Subnet);

impl Management {
    pub(super) fn new(subnet: Handle<Subnet>) -> impl PinInit<Self> {
        pin_init!(Self {
            timer <- Timer::new(Alarm(subnet.clone())),
            work <- new_work!(Place::Thread, Runner(subnet)),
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
        if let Some(deadline) = manager.run(&mut Surroundings(subnet)) {
            self.timer.set(deadline);
        }
        let mut status = self.status.lock();
        if status.sweep != manager.last_sweep() || manager.realms().next().is_none() {
            status.sweep = manager.last_sweep();
            status.realms.clear();
            let listed = manager
                .realms()
                .try_for_each(|realm| status.realms.push(realm, GFP_KERNEL));
            status.sweep.is_complete &= listed.is_ok();
        }
        status.is_running = false;
    }
}

impl Callback for Alarm {
    fn call(&self) {
        if let Some(subnet) = self.0.get() {
            subnet.management.work.queue();
        }
    }
}

impl Callback for Runner {
    fn call(&self) {
        if let Some(subnet) = self.0.get() {
            subnet.management.run(&subnet);
        }
    }
}

impl State {
    /// The next port of an HCA that has a link.
    fn next_port(&self, after: Option<PortId>) -> Option<(PortId, &Port)> {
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

    fn describe_manager(&self, id: PortId, kind: u32) -> Option<uapi::ManagerInfo> {
        let port = self.fabric.port(id)?;
        Some(uapi::ManagerInfo {
            port_guid: port.guid().to_be(),
            kind,
            hca: self.hosts.0.get(&id.node.0)?.id,
            port: id.number.into(),
            lid: port.get(LID).0.into(),
            switches: 0,
            adapter_ports: 0,
        })
    }
}

impl World for Surroundings<'_> {
    type Lists = Accounted;
    type Storage = Accounted;

    fn now(&self) -> Instant {
        timer::now()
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

    fn seat(&mut self, port: PortId, is_seat: bool) {
        self.0.lock().fabric.seat(port, is_seat);
    }

    fn send(&mut self, from: PortId, datagram: &mut Datagram) -> bool {
        self.0.manage(|fabric, hosts| {
            let hca = hosts.0.get(&from.node.0);
            hca.is_none_or(|hca| hca.probes.passes_from_manager(hca, from.number, datagram))
                && fabric.submit(from, datagram, hosts)
        })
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
                .saturating_sub(timer::now().0)
                .div_ceil(1_000_000);
            let timeout = msecs_to_jiffies(milliseconds as u32);
            // The manager looks for itself why it has woken.
            let _ = self
                .0
                .management
                .replied
                .wait_interruptible_timeout(&mut state, timeout);
        }
    }

    fn progress(&mut self, smps: Account) {
        self.0.management.status.lock().smps = smps;
        might_sleep();
    }
}

fn describe_account(account: Account) -> uapi::AccountInfo {
    uapi::AccountInfo {
        sent: account.sent,
        answered: account.answered,
        timed_out: account.timed_out,
        failed: account.failed,
        outstanding: account.outstanding,
        on_the_wire: account.on_the_wire,
    }
}

impl Subnet {
    /// Has the manager sweep at once.
    pub(in crate::driver) fn request_sweep(&self) -> Result {
        self.manage(|fabric, _| fabric.mailbox.as_mut().map(Mailbox::hurry))
            .ok_or(EOPNOTSUPP)
    }

    /// Fills in the fields of `into` that are for output, but for its count. Returns the managers.
    pub(in crate::driver) fn describe_management(
        &self,
        into: &mut uapi::SmStatus,
    ) -> Result<KVVec<uapi::ManagerInfo>> {
        // Before the status: the worker shows that it runs before it takes the changes.
        let has_changes = self
            .lock()
            .fabric
            .mailbox
            .as_ref()
            .map(|mailbox| mailbox.changes.is_some());
        let status = self.management.status.lock();
        let Sweep {
            number,
            start,
            end,
            is_complete,
        } = status.sweep;
        let flag = |flag: u32, is_set: bool| if is_set { u64::from(flag) } else { 0 };
        into.flags = flag(uapi::SM_ENABLED, has_changes.is_some())
            | flag(
                uapi::SM_BUSY,
                has_changes == Some(true) || status.is_running,
            )
            | flag(uapi::SM_INCOMPLETE, number != 0 && !is_complete);
        into.sweeps = number;
        into.last_sweep_ns = end.0.saturating_sub(start.0);
        into.last_sweep_end_ns = end.0;
        into.smps = describe_account(status.smps);
        into.traps = describe_account(self.lock().fabric.trap_account());

        let mut managers = KVVec::new();
        for realm in &status.realms {
            let seat = self
                .lock()
                .describe_manager(realm.seat, uapi::MANAGER_EMBEDDED);
            if let Some(seat) = seat {
                let (switches, adapter_ports) = (realm.switches as u32, realm.adapter_ports as u32);
                managers.push(
                    uapi::ManagerInfo {
                        switches,
                        adapter_ports,
                        ..seat
                    },
                    GFP_KERNEL,
                )?;
            }
        }
        let mut last = None;
        loop {
            let state = self.lock();
            let Some((id, port)) = state.next_port(last) else {
                return Ok(managers);
            };
            let is_master = port.get(LID).is_unicast() && port.get(SM_LID) == port.get(LID);
            let kind = if is_master {
                uapi::MANAGER_MASTER
            } else {
                uapi::MANAGER_STANDBY
            };
            let outside = state
                .describe_manager(id, kind)
                .filter(|_| port.has_manager());
            drop(state);
            managers.extend_from_slice(outside.as_slice(), GFP_KERNEL)?;
            last = Some(id);
        }
    }
}
