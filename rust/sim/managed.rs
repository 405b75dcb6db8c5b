// SPDX-License-Identifier: GPL-2.0

//! A fabric with the embedded subnet manager, and with the RDMA core's part behind each HCA.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    ops::{Deref, DerefMut},
};

use softib::proto::{
    fabric::{MadCounts, MadResult, Mailbox, PortId, Start},
    list::{List, Lists, NoMemory},
    reason::Reason,
    sm::{Manager, SmContext},
    time::Instant,
    wire::{
        mad::{self, class, Datagram},
        subnet::port_info::{state, STATE},
    },
};

use crate::{Heap, Subnet, MICROSECOND, SECOND};

thread_local! {
    /// How many more allocations succeed before one fails.
    static ALLOCATIONS: Cell<Option<u64>> = const { Cell::new(None) };
}

/// A vector whose allocations can be made to fail.
pub struct Frail<T>(Vec<T>);

/// What happens to a MAD of the manager.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    /// It cannot be sent.
    Fails,
    /// It vanishes on its way.
    IsLost,
    /// The byte at this offset of its reply has this value, if the reply comes at once.
    IsMisanswered(u8, u8),
    /// Just before it, the cable at this port is pulled or restored.
    Plugs(PortId, bool),
    /// Just before it, this port gains these capabilities.
    Announces(PortId, u32),
}

/// All that is around the manager.
pub struct Bench {
    /// The fabric.
    pub subnet: Subnet,
    /// The manager's MADs so far.
    pub sent: u64,
    /// Those of them that were Sets.
    pub sets: u64,
    /// By the number of MADs before it.
    pub mishaps: BTreeMap<u64, Mishap>,
    /// Ports whose software answers no SMP.
    pub mute: BTreeSet<PortId>,
    /// What the manager has shown last.
    pub smps: MadCounts,
    /// The most that were outstanding together.
    pub most_outstanding: u32,
    waits: u32,
}

/// The manager on its bench.
pub struct Managed {
    /// The manager.
    pub manager: Manager<Heap>,
    /// The rest.
    pub bench: Bench,
}

fn allocate() -> Result<(), NoMemory> {
    let left = ALLOCATIONS.replace(ALLOCATIONS.get().and_then(|left| left.checked_sub(1)));
    (left != Some(0)).then_some(()).ok_or(NoMemory)
}

impl Heap {
    /// Makes the manager's allocation fail that comes after `count` others. Returns whether the last such
    /// failure was still to come.
    pub fn fail_after(count: Option<u64>) -> bool {
        ALLOCATIONS.replace(count).is_some()
    }
}

impl Lists for Heap {
    type List<T> = Frail<T>;
}

impl<T> Default for Frail<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for Frail<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Frail<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> List<T> for Frail<T> {
    fn add(&mut self, value: T) -> Result<(), NoMemory> {
        allocate().map(|()| self.0.push(value))
    }

    fn keep(&mut self, wanted: impl FnMut(&mut T) -> bool) {
        self.0.retain_mut(wanted);
    }

    fn fit(&mut self, len: usize, value: T) -> Result<(), NoMemory>
    where
        T: Clone,
    {
        allocate().map(|()| self.0.resize(len, value))
    }
}

impl Bench {
    /// Has each HCA answer the directed SMPs that wait for it, newest first. Returns whether there were any.
    pub(crate) fn answer_smps(&mut self) -> bool {
        let Subnet { fabric, hosts } = &mut self.subnet;
        let is_directed =
            |(_, datagram): &(_, Datagram)| datagram.mad.get(mad::CLASS) == class::DIRECTED;
        let smps: Vec<_>;
        (smps, hosts.mads) = hosts.mads.drain(..).partition(is_directed);
        for (at, mut datagram) in smps
            .iter()
            .copied()
            .rev()
            .filter(|(at, _)| !self.mute.contains(at))
        {
            let hops = usize::from(datagram.mad.get(mad::HOP_COUNT));
            // The core discards one whose path is too long.
            let Some(entry) = datagram.mad.return_path().get_mut(hops) else {
                continue;
            };
            *entry = at.number;
            if fabric.answer(at, &mut datagram.mad, hosts) == MadResult::Answered {
                let _ = fabric.post(Start::Sending(at), &mut datagram, hosts);
            }
        }
        !smps.is_empty()
    }
}

impl SmContext for Bench {
    type Lists = Heap;
    type Storage = Heap;

    fn now(&self) -> Instant {
        self.subnet.hosts.now
    }

    fn next_port(&self, after: Option<PortId>) -> Option<(PortId, u64)> {
        let later = self
            .subnet
            .hosts
            .ports
            .iter()
            .filter(|&&id| Some(id) > after);
        let mut ports = later.map(|&id| (id, self.subnet.port(id)));
        ports
            .find(|(_, port)| port.get(STATE) != state::DOWN)
            .map(|(id, port)| (id, port.guid()))
    }

    fn mail<R: Default>(&mut self, action: impl FnOnce(&mut Mailbox<Heap>) -> R) -> R {
        self.subnet
            .fabric
            .mailbox
            .as_mut()
            .map(action)
            .unwrap_or_default()
    }

    fn sm_port(&mut self, port: PortId, is_sm_port: bool) {
        self.subnet.fabric.sm_port(port, is_sm_port);
    }

    fn send(&mut self, from: PortId, datagram: &mut Datagram) -> bool {
        let Subnet { fabric, hosts } = &mut self.subnet;
        let mishap = self.mishaps.remove(&self.sent);
        self.sent += 1;
        self.sets += u64::from(datagram.mad.get(mad::METHOD) == mad::method::SET);
        hosts.now = hosts.now.after(MICROSECOND);
        match mishap {
            Some(Mishap::Fails) => return false,
            Some(Mishap::IsLost) => return true,
            Some(Mishap::Plugs(port, plugged)) => fabric
                .plug(port, plugged, hosts)
                .expect("the port has a cable"),
            Some(Mishap::Announces(port, capabilities)) => {
                fabric.change_capabilities(port, capabilities, 0)
            }
            Some(Mishap::IsMisanswered(..)) | None => {}
        }
        let reached = fabric.submit(from, datagram, hosts);
        if let (Some(Mishap::IsMisanswered(offset, value)), Some(mailbox)) =
            (mishap, &mut fabric.mailbox)
        {
            let newest = mailbox.replies.len().saturating_sub(1);
            if let Some(reply) = mailbox.replies.get_mut(newest) {
                reply.0[usize::from(offset)] = value;
            }
        }
        fabric.send_traps(hosts);
        reached
    }

    fn lose(&mut self, _: &Datagram, reason: Reason) {
        self.subnet.hosts.losses.push(reason);
    }

    fn wait(&mut self, deadline: Instant) {
        if !self.answer_smps() && self.mail(|mailbox| mailbox.replies.is_empty()) {
            self.waits += 1;
            assert!(self.waits < 100_000, "the sweep hangs");
            self.subnet.hosts.now = self.now().max(deadline);
        }
    }

    fn progress(&mut self, smps: MadCounts) {
        self.smps = smps;
        self.most_outstanding = self.most_outstanding.max(smps.outstanding);
    }
}

impl Default for Managed {
    fn default() -> Self {
        let mut subnet = Subnet::default();
        let Ok(mailbox) = Mailbox::new();
        subnet.fabric.mailbox = Some(mailbox);
        subnet.hosts.now = Instant(10 * SECOND);
        Self {
            manager: Manager::default(),
            bench: Bench {
                subnet,
                sent: 0,
                sets: 0,
                mishaps: BTreeMap::new(),
                mute: BTreeSet::new(),
                smps: MadCounts::default(),
                most_outstanding: 0,
                waits: 0,
            },
        }
    }
}

impl Deref for Managed {
    type Target = Subnet;

    fn deref(&self) -> &Subnet {
        &self.bench.subnet
    }
}

impl DerefMut for Managed {
    fn deref_mut(&mut self) -> &mut Subnet {
        &mut self.bench.subnet
    }
}

impl Managed {
    /// Runs the manager for as long as its mailbox asks for that, and returns its deadline.
    pub fn run(&mut self) -> Option<Instant> {
        loop {
            let Subnet { fabric, hosts } = &mut self.bench.subnet;
            fabric.send_traps(hosts);
            self.bench.mail(|mailbox| mailbox.alerts.work = false);
            let deadline = self.manager.run(&mut self.bench);
            if !self.bench.mail(|mailbox| mailbox.alerts.work) {
                return deadline;
            }
        }
    }

    /// Lets the clock run until the manager has nothing more to do.
    pub fn settle(&mut self) {
        for _ in 0..1000 {
            let Some(deadline) = self.run() else {
                return;
            };
            self.hosts.now = self.hosts.now.max(deadline);
        }
        panic!("the manager never rests");
    }

    /// Pulls or restores a cable.
    pub fn plug(&mut self, port: PortId, plugged: bool) {
        let Subnet { fabric, hosts } = &mut self.bench.subnet;
        fabric
            .plug(port, plugged, hosts)
            .expect("the port has a cable");
    }
}
