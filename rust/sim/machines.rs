// SPDX-License-Identifier: GPL-2.0

//! Several kernels, each with its fabric and its embedded manager, and tunnels between them.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::{Index, IndexMut},
};

use softib::proto::{
    fabric::{MadCounts, Mailbox, PortId, Start},
    reason::Reason,
    sm::SmContext,
    time::Instant,
    wire::mad::Datagram,
};

use crate::{Bench, Heap, Managed, Subnet, MILLISECOND, SECOND};

/// A tunnel's link goes down after this long without a word from the far end.
const SILENCE: u64 = 3 * SECOND;

/// The number of a machine, and a port of its fabric.
pub type End = (usize, PortId);

/// Something that happens in the middle of a manager's work.
pub type Interruption = Box<dyn FnOnce(&mut Machines)>;

/// The machines, which share a clock.
#[derive(Default)]
pub struct Machines {
    machines: Vec<Managed>,
    /// Each tunnel that carries packets, from both of its ends.
    tunnels: BTreeMap<End, End>,
    /// When each of these ends will notice that its tunnel is dead.
    timeouts: BTreeMap<End, Instant>,
    /// The machines that are dead, or whose manager is in the middle of a run.
    stopped: BTreeSet<usize>,
    /// By the machine, and the number of its manager's MADs before it.
    pub interruptions: BTreeMap<(usize, u64), Interruption>,
}

/// What the manager of one machine sees.
struct Seat<'a>(&'a mut Machines, usize);

impl Index<usize> for Machines {
    type Output = Managed;

    fn index(&self, machine: usize) -> &Managed {
        &self.machines[machine]
    }
}

impl IndexMut<usize> for Machines {
    fn index_mut(&mut self, machine: usize) -> &mut Managed {
        &mut self.machines[machine]
    }
}

impl Machines {
    /// Adds a machine, and returns its number.
    pub fn add(&mut self, machine: Managed) -> usize {
        self.machines.push(machine);
        self.machines.len() - 1
    }

    /// The latest of the machines' clocks.
    pub fn now(&self) -> Instant {
        let clocks = self.machines.iter().map(|machine| machine.hosts.now);
        clocks.max().expect("there is a machine")
    }

    /// Makes a tunnel, or mends one that was cut, and trains its link.
    pub fn join(&mut self, one: End, other: End) {
        for (near, far) in [(one, other), (other, one)] {
            self.tunnels.insert(near, far);
            self.timeouts.remove(&near);
            if !self[near.0].port(near.1).is_tunnel() {
                self[near.0].fabric.attach_tunnel(near.1).unwrap();
            }
        }
        for (near, far) in [(one, other), (other, one)] {
            let offer = self[far.0].fabric.offer(far.1);
            let Subnet { fabric, hosts } = &mut *self[near.0];
            fabric.set_far_end(near.1, offer, hosts);
        }
    }

    /// Makes a tunnel lose all packets, which its ends notice only after a while.
    pub fn cut(&mut self, one: End) {
        let other = self.tunnels.remove(&one).expect("the tunnel works");
        self.tunnels.remove(&other);
        let timeout = self.now().after(SILENCE);
        self.timeouts.extend([(one, timeout), (other, timeout)]);
    }

    /// Cuts the power of a machine.
    pub fn kill(&mut self, machine: usize) {
        while let Some(&end) = self.tunnels.keys().find(|end| end.0 == machine) {
            self.cut(end);
        }
        self.stopped.insert(machine);
    }

    /// Runs all managers for a time.
    pub fn run_for(&mut self, nanoseconds: u64) {
        let end = self.now().after(nanoseconds);
        while self.now() < end {
            let mut next = self.timeouts.values().copied().fold(end, Instant::min);
            for machine in 0..self.machines.len() {
                next = self.run(machine).map_or(next, |due| due.min(next));
                self.carry();
            }
            for machine in 0..self.machines.len() {
                let Subnet { fabric, hosts } = &mut *self[machine];
                let repeat = fabric.send_traps(hosts);
                let is_called = self[machine].bench.mail(|mailbox| mailbox.alerts.work);
                next = match is_called && !self.stopped.contains(&machine) {
                    true => self.now(),
                    false => repeat.map_or(next, |due| due.min(next)),
                };
            }
            self.advance_to(next.max(self.now().after(MILLISECOND)));
        }
    }

    /// Runs one manager, unless it is stopped, and returns its deadline.
    fn run(&mut self, machine: usize) -> Option<Instant> {
        self.stopped.insert(machine).then_some(())?;
        self[machine]
            .bench
            .mail(|mailbox| mailbox.alerts.work = false);
        let mut manager = mem::take(&mut self[machine].manager);
        let deadline = manager.run(&mut Seat(self, machine));
        self[machine].manager = manager;
        self.stopped.remove(&machine);
        deadline
    }

    /// Moves MADs through the tunnels, and has the HCAs answer SMPs, until none is left.
    pub fn carry(&mut self) {
        let mut is_busy = true;
        while mem::take(&mut is_busy) {
            for machine in 0..self.machines.len() {
                is_busy |= self[machine].bench.answer_smps();
                let Subnet { fabric, hosts } = &mut *self[machine];
                fabric.send_traps(hosts);
                for (queue, mut datagram) in mem::take(&mut hosts.queued) {
                    if let Some(&(far, port)) = self.tunnels.get(&(machine, queue.port)) {
                        let Subnet { fabric, hosts } = &mut *self[far];
                        let _ = fabric.post(Start::Entering(port), &mut datagram, hosts);
                        is_busy = true;
                    }
                }
            }
        }
    }

    fn advance_to(&mut self, time: Instant) {
        let now = self.now().max(time);
        for machine in &mut self.machines {
            machine.hosts.now = now;
        }
        let due: BTreeMap<_, _>;
        (due, self.timeouts) = mem::take(&mut self.timeouts)
            .into_iter()
            .partition(|&(_, timeout)| timeout <= now);
        for (machine, port) in due.into_keys() {
            let Subnet { fabric, hosts } = &mut *self[machine];
            fabric.set_far_end(port, None, hosts);
        }
    }
}

impl Seat<'_> {
    fn bench(&mut self) -> &mut Bench {
        &mut self.0[self.1].bench
    }
}

impl SmContext for Seat<'_> {
    type Lists = Heap;
    type Storage = Heap;

    fn now(&self) -> Instant {
        self.0[self.1].bench.now()
    }

    fn next_port(&self, after: Option<PortId>) -> Option<(PortId, u64)> {
        self.0[self.1].bench.next_port(after)
    }

    fn mail<R: Default>(&mut self, action: impl FnOnce(&mut Mailbox<Heap>) -> R) -> R {
        self.bench().mail(action)
    }

    fn sm_port(&mut self, port: PortId, is_sm_port: bool) {
        self.bench().sm_port(port, is_sm_port);
    }

    fn send(&mut self, from: PortId, datagram: &mut Datagram) -> bool {
        let place = (self.1, self.bench().sent);
        if let Some(interruption) = self.0.interruptions.remove(&place) {
            interruption(self.0);
        }
        self.bench().send(from, datagram)
    }

    fn lose(&mut self, datagram: &Datagram, reason: Reason) {
        self.bench().lose(datagram, reason);
    }

    fn wait(&mut self, deadline: Instant) {
        self.0.carry();
        if self.mail(|mailbox| mailbox.replies.is_empty()) {
            self.0.advance_to(deadline);
        }
    }

    fn progress(&mut self, smps: MadCounts) {
        self.bench().progress(smps);
    }
}
