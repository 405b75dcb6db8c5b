// SPDX-License-Identifier: GPL-2.0

//! One direction of a cable that has a queue: a timed cable, a tunnel, or the cable of a tapped port.
//!
//! Any CPU adds trains to the queue. A tasklet and a timer move them onto the wire when their turn
//! has come, and from there on through the fabric when they have arrived.

use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, rcu, Arc},
    time::{delay::fsleep, Delta},
};

use super::{
    credits::Credits,
    forward::Walker,
    port_tap::{PortPacket, PortTaps},
    train::{Parcel, Trail},
    tunnel::Tunnel,
    Port, Subnet,
};
use crate::{
    driver::environment::{self, Accounted},
    proto::{
        fabric::{
            lanes::{Arbitration, Vls, DEFAULT_ARBITRATION},
            timed::{self, Departure, Limits, OutputQueue, Source, Wire},
            Datapaths, PortId, Shape, Start,
        },
        inject::Fault,
        reason::Reason,
        time::Instant,
        wire::{
            performance::PmaCounter,
            subnet::port_info::{state, STATE, VL_STALL_COUNT},
        },
    },
    sys::{
        callback::Method,
        compat::synchronize_rcu,
        lock::{new_bh_lock, BhLock},
        owner::{Handle, Owner, UninitOwner},
        table::{Context, Entry},
        tasklet::Tasklet,
        timer::Timer,
    },
};

/// The most trains that one run moves onto the wire, and off it.
const BUDGET: usize = 64;
/// The least time between two runs of a busy cable, which makes up for it afterwards.
const TICK_NS: u64 = 250_000;
/// The time after which a train is offered again to a full inbox or queue.
const RETRY_NS: u64 = 1_000_000;
/// The most times that a queue is emptied, a millisecond apart, before the rest is discarded.
const DRAIN_ATTEMPTS: usize = 1000;
/// The most dependencies that a queue remembers.
const MAX_DEPENDENCIES: usize = 512;
const END_OF_TIME: Instant = Instant(u64::MAX);

/// The memory that a train needs to join a queue.
pub(super) type Ticket = timed::Ticket<Parcel, Accounted>;

/// The port and the VL by which a train has come, and the VL on which it goes on.
pub(super) type Dependency = ((PortId, u8), u8);

/// The owner of a [`Cable`] and of its number. Dropping it sleeps.
pub(super) struct CableOwner {
    entry: Entry<Handle<Cable>>,
    pub(super) cable: Owner<Cable>,
}

#[pin_data]
pub(super) struct Cable {
    #[pin]
    timer: Timer<Method<Cable>>,
    #[pin]
    tasklet: Tasklet<Method<Cable>>,
    subnet: Handle<Subnet>,
    number: u32,
    pub(super) port: PortId,
    /// The packets are those that arrive at the port.
    is_inbound: bool,
    credits: Arc<Credits>,
    /// Held for a whole run, which keeps the trains in order.
    #[pin]
    far: BhLock<Far>,
    /// A leaf lock.
    #[pin]
    near: BhLock<Near>,
}

struct Near {
    queue: OutputQueue<Parcel, Accounted>,
    /// The queue is about to be removed, and holds its senders back until then.
    is_draining: bool,
    /// What the queue has seen since the routes with this number were made.
    dependencies: (u32, KVec<Dependency>),
}

#[derive(Default)]
struct Far {
    wire: Wire<Parcel, Accounted>,
    taps: PortTaps,
    /// The tunnel that takes the trains off the wire.
    tunnel: Option<Handle<Tunnel>>,
}

/// What a queue holds at one moment.
#[derive(Default)]
pub(super) struct Occupancy {
    pub(super) shape: Shape,
    pub(super) bytes: u64,
    pub(super) stalled: Vls,
}

impl CableOwner {
    /// Creates an empty queue with no rate and no delay.
    pub(super) fn new(subnet: &Subnet, port: PortId, is_inbound: bool) -> Result<Self> {
        let uninit = UninitOwner::new()?;
        let this = uninit.handle();
        let entry =
            subnet
                .forwarding
                .cables
                .insert(1..=u32::MAX, this.clone(), Context::MaySleep)?;
        let near = Near {
            queue: OutputQueue::new(Shape::default()),
            is_draining: false,
            dependencies: (0, KVec::new()),
        };
        let number = entry.index();
        let credits = Credits::new(near.queue.credits(), Method::new(this.clone(), Cable::wake))?;
        let cable = uninit.fill(pin_init!(Cable {
            timer <- Timer::new(Method::new(this.clone(), |cable| cable.run(false))),
            tasklet <- Tasklet::new(Method::new(this, |cable| cable.run(false))),
            subnet: subnet.this.clone(),
            number,
            port,
            is_inbound,
            credits,
            far <- new_bh_lock!(Far::default()),
            near <- new_bh_lock!(near),
        }))?;
        Ok(Self { entry, cable })
    }

    pub(super) fn number(&self) -> u32 {
        self.entry.index()
    }

    /// Holds the senders back, and sends on what the queue has. This sleeps.
    pub(super) fn drain(&self) {
        self.cable.near.lock().is_draining = true;
        // A sender that has been admitted adds its train within the same read-side section.
        synchronize_rcu();
        for _ in 0..DRAIN_ATTEMPTS {
            if self.cable.hurry() {
                break;
            }
            fsleep(Delta::from_millis(1));
        }
    }
}

impl Drop for CableOwner {
    fn drop(&mut self) {
        // A MAD may have come since the queue was drained.
        self.cable.close();
        self.cable.hurry();
    }
}

impl Cable {
    /// Changes the cable's rate and delay, its taps and its tunnel.
    pub(super) fn configure(
        &self,
        shape: Shape,
        mut taps: PortTaps,
        tunnel: Option<Handle<Tunnel>>,
    ) {
        let mut far = self.far.lock();
        core::mem::swap(&mut far.taps, &mut taps);
        far.tunnel = tunnel;
        let queue = &mut self.near.lock().queue;
        queue.reshape(shape, environment::now());
        self.credits.threshold.store(queue.credits(), Relaxed);
        self.wake();
    }

    /// Makes the cable look at its link, its credits and its trains. Any context may call this.
    pub(super) fn wake(&self) {
        self.tasklet.schedule();
    }

    pub(super) fn has_room(&self, source: Source, vl: u8) -> bool {
        self.near.lock().queue.has_room(source, vl)
    }

    /// Returns about when the trains of `source` will have left, if it may add no other until then.
    pub(super) fn backlog_if_full(&self, source: Source, vl: u8) -> Option<Instant> {
        let Near {
            queue, is_draining, ..
        } = &mut *self.near.lock();
        (*is_draining || !queue.has_room(source, vl))
            .then(|| queue.backlog_until(source, vl, environment::now()))
    }

    /// Adds a train that was routed while the routes had this number. Returns about when it will
    /// have left.
    pub(super) fn push(&self, ticket: Ticket, vl: u8, mut parcel: Parcel, routes: u32) -> Instant {
        let (now, trail) = (environment::now(), &mut parcel.trail);
        let (source, ready) = (
            trail.source,
            trail.arrived.map_or(now, |arrived| arrived.min(now)),
        );
        let is_current = *trail.routes.get_or_insert(routes) == routes;
        parcel.train.headers.vl = vl;

        let mut near = self.near.lock();
        if let Some(came_by) = trail
            .came_by
            .filter(|_| is_current && !self.is_inbound && trail.credit.is_some())
        {
            near.note((came_by, vl), routes);
        }
        if near.queue.push(ticket, source, vl, parcel, ready) {
            self.wake();
        }
        near.queue.backlog_until(source, vl, now)
    }

    /// Takes a train off the wire for a tunnel, if one has arrived on a VL that is `open`.
    pub(super) fn pull(&self, open: impl FnMut(u8) -> bool) -> Option<Parcel> {
        let (wire, now) = (&mut self.far.lock().wire, environment::now());
        let parcel = wire.due(now, open).and_then(|(vl, _)| wire.take(vl))?;
        if wire.deadline(now).is_some() {
            self.wake();
        }
        Some(parcel)
    }

    /// Lets the trains on the wire arrive at once. Returns whether the cable is then empty.
    pub(super) fn hurry(&self) -> bool {
        self.run(true);
        let far = self.far.lock();
        far.wire.is_empty() && self.near.lock().queue.bytes() == 0
    }

    pub(super) fn occupancy(&self) -> Occupancy {
        let queue = &self.near.lock().queue;
        Occupancy {
            shape: queue.shape(),
            bytes: queue.bytes(),
            stalled: queue.stalled(environment::now()),
        }
    }

    /// Returns the dependency at `index`, of those that the queue has seen under these routes.
    pub(super) fn dependency(&self, routes: u32, index: usize) -> Option<Dependency> {
        let (seen_under, dependencies) = &self.near.lock().dependencies;
        dependencies
            .get(index)
            .copied()
            .filter(|_| *seen_under == routes)
    }

    fn run(&self, is_hurried: bool) {
        let Some(subnet) = self.subnet.get() else {
            return;
        };
        let rcu = rcu::read_lock();
        let (walker, far) = (subnet.walker(&rcu), &mut *self.far.lock());
        if let Some(tunnel) = far.tunnel.as_ref().and_then(Handle::get) {
            tunnel.wake();
        }
        let Some(port) = walker
            .port(self.port)
            .filter(|port| port.get(STATE) != state::DOWN)
        else {
            return self.flush(&walker, far);
        };
        let (now, limits) = (environment::now(), self.limits(&walker, port, far));
        if let Some(since) = self
            .near
            .lock()
            .queue
            .waiting_since()
            .filter(|_| !self.is_inbound)
        {
            port.counters.add_wait(since.min(now), now);
        }

        let horizon = if is_hurried { END_OF_TIME } else { now };
        let moves = (0..BUDGET)
            .take_while(|_| {
                self.launch(&walker, port, far, now, &limits)
                    | self.land(&walker, port, far, horizon).is_some()
            })
            .count();
        if let Some(tunnel) = far
            .tunnel
            .as_ref()
            .filter(|_| moves != 0)
            .and_then(Handle::get)
        {
            tunnel.wake();
        }
        let backlog = self.near.lock().queue.deadline(now);
        match Instant::earliest(backlog, far.wire.deadline(now)) {
            _ if moves == BUDGET => self.wake(),
            Some(due) if moves != 0 && backlog.is_some() => {
                self.timer.set(due.max(now.after(TICK_NS)).0)
            }
            Some(due) => self.timer.set(due.0),
            None => {}
        }
    }

    fn limits(&self, walker: &Walker<'_>, port: &Port, far: &Far) -> Limits {
        let is_switch = walker
            .datapath(self.port.node)
            .is_some_and(|node| node.is_switch());
        Limits {
            arbitration: match self.is_inbound {
                true => Arbitration {
                    low: DEFAULT_ARBITRATION,
                    high: Default::default(),
                    high_limit: 0,
                },
                false => port.arbitration(),
            },
            lifetime: port
                .head_of_queue_life()
                .filter(|_| is_switch && !self.is_inbound),
            stall_count: port.get(VL_STALL_COUNT),
            singly: far.taps.exist(),
        }
    }

    /// Moves the next packets from the queue onto the wire. Returns whether any were due.
    fn launch(
        &self,
        walker: &Walker<'_>,
        port: &Port,
        far: &mut Far,
        now: Instant,
        limits: &Limits,
    ) -> bool {
        let Some(slot) = far.wire.reserve() else {
            return false;
        };
        let departure = self
            .near
            .lock()
            .queue
            .depart(now, limits, |vl| self.credits.used(vl));
        let (Parcel { train, trail }, vl, arrival) = match departure {
            Some(Departure::Sent(parcel, vl, arrival)) => (parcel, vl, arrival),
            Some(Departure::Expired(parcel, vl)) => {
                let dlid = parcel.train.headers.dlid.0;
                self.discard(
                    walker,
                    parcel,
                    PmaCounter::LifetimeDiscards,
                    Reason::LifetimeExceeded { dlid, vl },
                );
                return true;
            }
            None => return false,
        };
        if !self.is_inbound {
            train.load().count_sent(port);
        }
        let packet = far.taps.exist().then(|| PortPacket {
            is_received: self.is_inbound,
            port: self.port.number,
            headers: train.headers,
            bytes: train.first_packet(),
        });
        let fault = packet.and_then(|packet| far.taps.pass(&packet, !far.wire.has_laggard()));

        // A packet that a rule holds takes no credits, so that others can pass it.
        let is_held = matches!(fault, Some(Fault::Delay(_) | Fault::Reorder(_)));
        let trail = Trail {
            source: Source {
                id: self.number.into(),
                has_credits: true,
            },
            credit: (!is_held)
                .then(|| self.credits.take(vl, train.load().wire_bytes()))
                .flatten(),
            came_by: if self.is_inbound {
                trail.came_by
            } else {
                Some((self.port, vl))
            },
            ..trail
        };
        let parcel = Parcel { train, trail };
        // A cable that is making up for a late timer must not use up the time of a rule.
        let held_from = arrival.max(now);
        match fault {
            Some(Fault::Drop) => walker.lose(parcel, Reason::INJECTED),
            Some(Fault::Corrupt) => {
                let receiver = if self.is_inbound {
                    Some(port)
                } else {
                    port.peer().and_then(|peer| walker.port(peer))
                };
                if let Some(receiver) = receiver {
                    receiver.counters.add(PmaCounter::SymbolErrors, 1);
                    receiver.count_corruption();
                }
                walker.lose(parcel, Reason::INJECTED);
            }
            Some(Fault::Delay(time)) => far.wire.put_late(slot, vl, held_from.after(time), parcel),
            Some(Fault::Reorder(time)) => {
                far.wire
                    .put_behind_next(slot, vl, held_from.after(time), parcel)
            }
            _ => {
                let copy = (fault == Some(Fault::Duplicate))
                    .then(|| parcel.train.try_clone())
                    .flatten();
                let copy = copy.map(|train| Parcel {
                    train,
                    trail: parcel.trail.duplicate(),
                });
                far.wire.put(slot, vl, arrival, parcel);
                if let Some((copy, slot)) = copy.and_then(|copy| Some((copy, far.wire.reserve()?)))
                {
                    far.wire.put(slot, vl, arrival, copy);
                }
            }
        }
        true
    }

    /// Offers the fabric the first train that has arrived by `horizon`, if there is one.
    fn land(
        &self,
        walker: &Walker<'_>,
        port: &Port,
        far: &mut Far,
        horizon: Instant,
    ) -> Option<()> {
        let start = match self.is_inbound {
            true => Start::Entered(self.port),
            false => Start::Entering(port.peer()?),
        };
        let (vl, arrived) = far.wire.due(horizon, |_| true)?;
        let Parcel { train, trail } = far.wire.first(vl)?;
        let Ok(goal) = walker.plan(start, train, trail.source) else {
            far.wire.refuse(vl, environment::now().after(RETRY_NS));
            return (horizon != END_OF_TIME).then_some(());
        };
        let Parcel { train, mut trail } = far.wire.take(vl)?;
        trail.arrived = Some(arrived);
        walker.carry(goal, start, train, trail);
        Some(())
    }

    /// Discards the trains of a link that is down.
    fn flush(&self, walker: &Walker<'_>, far: &mut Far) {
        for _ in 0..BUDGET {
            let queued = self.near.lock().queue.flush();
            let Some(parcel) = queued.or_else(|| far.wire.flush()) else {
                return;
            };
            let dlid = parcel.train.headers.dlid.0;
            self.discard(
                walker,
                parcel,
                PmaCounter::InactiveDiscards,
                Reason::PortNotActive { dlid },
            );
        }
        self.wake();
    }

    fn discard(&self, walker: &Walker<'_>, parcel: Parcel, counter: PmaCounter, reason: Reason) {
        if let Some(port) = walker.port(self.port).filter(|_| !self.is_inbound) {
            port.counters
                .add(counter, parcel.train.load().size.packets as u64);
        }
        walker.lose(parcel, reason);
    }
}

impl Near {
    fn note(&mut self, dependency: Dependency, routes: u32) {
        let (seen_under, dependencies) = &mut self.dependencies;
        if core::mem::replace(seen_under, routes) != routes {
            dependencies.clear();
        }
        if dependencies.len() < MAX_DEPENDENCIES && !dependencies.contains(&dependency) {
            // The next train tries again.
            let _ = dependencies.push(dependency, GFP_NOWAIT);
        }
    }
}
