// SPDX-License-Identifier: GPL-2.0

//! The whole fabric, with the HCAs that are part of it. Management takes its one lock, and data does
//! not.

use core::ops::{Deref, DerefMut};

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed, Release},
        Arc, Mutex,
    },
};

use super::{
    catalog::Catalog, forward::Forwarding, losses::Losses, manager::Management, train::RoutedTrain,
};
use crate::{
    driver::{
        environment::{self, Accounted},
        failures::Journal,
        link::{Host, Recipient},
    },
    proto::{
        fabric::{
            self, Fabric, HostPort, Hosts, Mailbox, NodeId, Nodes, PortEvent, PortId, Queue, Queues,
        },
        reason::Reason,
        time::Instant,
        wire::mad::Datagram,
    },
    sys::{
        callback::Method,
        lock::{new_bh_lock, BhGuard, BhLock},
        owner::{Handle, Owner},
        reclaim::Reclaimer,
        timer::Timer,
        verbs,
    },
};

/// A node of the fabric. Dropping it may sleep.
pub(crate) type Node = fabric::Node<Accounted>;
pub(crate) type Port = fabric::Port<Atomic<u64>>;
pub(super) type Datapath = fabric::Datapath<Accounted>;

/// All nodes and cables in this kernel, which may form several subnets, with the embedded SM.
#[pin_data]
pub(crate) struct Subnet {
    #[pin]
    trap_timer: Timer<Method<Subnet>>,
    #[pin]
    pub(super) management: Management,
    /// The nodes' names, GUIDs and queues. The mutex is taken before `state`, and never held while a device
    /// is registered or unregistered.
    #[pin]
    pub(super) catalog: Mutex<Catalog>,
    #[pin]
    state: BhLock<State>,
    pub(super) forwarding: Arc<Forwarding>,
    pub(super) this: Handle<Self>,
}

pub(crate) struct State {
    pub(crate) fabric: Fabric<NodeTree>,
    pub(super) hosts: Hcas,
}

/// The fabric, under its lock. Unlocking makes every route forget where it has found itself to lead.
pub(crate) struct Locked<'a>(pub(super) BhGuard<'a, State>);

pub(crate) struct NodeTree(pub(super) RBTree<NodeId, Node>);

/// The native HCAs by the ids of their nodes, and the ports' queues.
pub(crate) struct Hcas(pub(super) RBTree<u32, Arc<dyn Host>>, Arc<Forwarding>);

impl Subnet {
    /// Creates an empty fabric. Without a `mailbox`, the embedded SM never runs.
    pub(crate) fn new(
        mailbox: Option<Mailbox<Accounted>>,
        journal: Arc<Journal>,
        reclaimer: &Arc<Reclaimer>,
    ) -> Result<Owner<Self>> {
        let forwarding = Forwarding::new(Losses::new(journal), reclaimer)?;
        Owner::new(|this| {
            pin_init!(Self {
                trap_timer <- Timer::new(Method::new(this.clone(), Self::send_traps)),
                management <- Management::new(this.clone()),
                catalog <- new_mutex!(Catalog::new()),
                state <- new_bh_lock!(State {
                    fabric: Fabric::new(NodeTree(RBTree::new()), mailbox),
                    hosts: Hcas(RBTree::new(), forwarding.clone()),
                }),
                forwarding,
                this,
            })
        })
    }

    /// Locks the fabric for an access that causes no trap and sends no MAD. Any other access needs
    /// [`Self::manage`].
    pub(crate) fn lock(&self) -> Locked<'_> {
        Locked(self.state.lock())
    }

    /// Sends the traps that are due, as any change of the fabric does.
    fn send_traps(&self) {
        self.manage(|_, _| {});
    }

    /// Calls `action` under the fabric's lock, sends the traps that result, and wakes the embedded
    /// SM.
    pub(crate) fn manage<R>(
        &self,
        action: impl FnOnce(&mut Fabric<NodeTree>, &mut Hcas) -> R,
    ) -> R {
        let State { fabric, hosts } = &mut *self.lock();
        let result = action(fabric, hosts);
        if let Some(deadline) = fabric.send_traps(hosts) {
            self.trap_timer.set(deadline.0);
        }
        if let Some(mailbox) = &mut fabric.mailbox {
            self.management.wake(core::mem::take(&mut mailbox.alerts));
        }
        result
    }

    pub(crate) fn view<R>(&self, id: NodeId, look: impl FnOnce(&Node) -> R) -> Result<R> {
        self.lock().fabric.nodes.get(id).map(look).ok_or(ENODEV)
    }

    pub(crate) fn view_port<R>(&self, id: PortId, look: impl FnOnce(&Port) -> R) -> Result<R> {
        self.view(id.node, |node| node.port(id.number).map(look))?
            .ok_or(ERANGE)
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let generation = &self.hosts.1.generation;
        generation.store(generation.load(Relaxed).wrapping_add(1), Release);
    }
}

impl Nodes for NodeTree {
    type Storage = Accounted;

    fn get(&self, id: NodeId) -> Option<&Node> {
        self.0.get(&id)
    }

    fn get_mut(&mut self, id: NodeId) -> Option<&mut Node> {
        self.0.get_mut(&id)
    }
}

impl Hcas {
    pub(super) fn get(&self, at: HostPort) -> Option<&dyn Host> {
        self.0.get(&at.host).map(|hca| &**hca)
    }

    pub(crate) fn has(&self, id: NodeId) -> bool {
        self.0.get(&id.0).is_some()
    }
}

impl Hosts for Hcas {
    fn now(&self) -> Instant {
        environment::now()
    }

    fn raise(&mut self, at: HostPort, event: PortEvent) {
        if let Some(hca) = self.get(at) {
            let reported = match event {
                PortEvent::Active => verbs::PortEvent::Active,
                PortEvent::Inactive => verbs::PortEvent::Err,
                PortEvent::Lid => verbs::PortEvent::LidChange,
                PortEvent::Pkeys => verbs::PortEvent::PkeyChange,
                PortEvent::Manager => verbs::PortEvent::SmChange,
                PortEvent::Reregister => verbs::PortEvent::ClientReregister,
                PortEvent::Gid => verbs::PortEvent::GidChange,
            };
            hca.device().report(at.number, reported);
            if matches!(event, PortEvent::Active | PortEvent::Inactive) {
                hca.port_changed(at.number, event == PortEvent::Active);
            }
        }
    }

    fn screen(&self, at: HostPort, datagram: &Datagram) -> bool {
        self.get(at)
            .is_none_or(|hca| hca.passes_mad(at.number, datagram, true))
    }

    fn deliver(&mut self, at: HostPort, path_bits: u8, datagram: &Datagram) -> bool {
        let Some((hca, train)) = self.get(at).zip(RoutedTrain::of_mad(datagram)) else {
            return false;
        };
        let recipient = Recipient::Task(train.target);
        let has_room = hca.has_room(at.number, recipient);
        has_room
            .then(|| train.deliver(hca, recipient, at.number, path_bits))
            .is_some()
    }

    fn enqueue(&mut self, queue: Queue, datagram: &Datagram) -> bool {
        self.1.enqueue_mad(queue, datagram).is_some()
    }

    fn lose(&mut self, datagram: &Datagram, reason: Reason) {
        self.1.losses.lose(reason, &datagram.encode());
    }

    fn wake(&mut self, queues: Queues) {
        let numbers = [queues.outbound, queues.inbound]
            .into_iter()
            .filter(|&number| number != 0);
        numbers
            .filter_map(|number| self.1.cable(number))
            .for_each(|cable| cable.wake());
    }

    fn rerouted(&mut self) {
        Atomic::add(&self.1.routes, 1, Relaxed);
    }
}
