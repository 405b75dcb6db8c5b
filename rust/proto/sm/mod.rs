// SPDX-License-Identifier: GPL-2.0

//! The embedded subnet manager (SM), with its subnet administrator (SA).
//!
//! The SM knows the fabric only through MADs. It sends them from one HCA port in each subnet, the
//! SM port, to the same SMAs that OpenSM talks to. Unlike the transport it may sleep, so a sweep is
//! plain sequential code. Where tunnels lead to other kernels, their SMs hold an election.
//!
//! "IBA" cites volume 1 of the InfiniBand Architecture specification.

mod administration;
mod configure;
mod discover;
mod election;
mod exchange;
mod index;
mod lanes;
mod lids;
mod map;
mod ranks;
mod routes;
mod schedule;
mod trees;

use self::{
    administration::Administrator,
    election::Role,
    exchange::{SmpBatch, Smps},
    lids::GuidToLid,
    map::Map,
    routes::Routes,
    schedule::Schedule,
};
use super::{
    fabric::{MadCounts, Mailbox, PortId},
    fifo::Storage,
    list::{Lists, NoMemory},
    reason::Reason,
    time::Instant,
    wire::mad::{self, method, Datagram},
};

/// The code for PacketLifeTime, SubnetTimeOut and the SM's other times: about a second, as
/// 4.096 µs × 2^18. IPoIB's connected mode gives up at the first timeout, and a software peer can
/// be that late.
const PACKET_LIFETIME: u8 = 18;
/// The most traps and SA requests that are served before a sweep gets its turn.
const BUDGET: usize = 512;

/// What the embedded SM needs from the driver or the simulator.
pub trait SmContext {
    /// The allocator of the SM's own tables.
    type Lists: Lists;
    /// The allocator of the SM's mailbox.
    type Storage: Storage;

    /// Returns the current time.
    fn now(&self) -> Instant;

    /// Returns the next port after `after` that has a link and a host, with its PortGUID.
    fn next_port(&self, after: Option<PortId>) -> Option<(PortId, u64)>;

    /// Lets `action` use the mailbox.
    fn mail<R: Default>(&mut self, action: impl FnOnce(&mut Mailbox<Self::Storage>) -> R) -> R;

    /// Makes a port an SM port or ends that, by
    /// [`Fabric::sm_port`](super::fabric::Fabric::sm_port).
    fn sm_port(&mut self, port: PortId, is_sm_port: bool);

    /// Sends a MAD by [`Fabric::submit`](super::fabric::Fabric::submit).
    fn send(&mut self, from: PortId, datagram: &mut Datagram) -> bool;

    /// Records the drop of a MAD from the mailbox, as [`Hosts::lose`](super::fabric::Hosts::lose)
    /// does.
    fn lose(&mut self, datagram: &Datagram, reason: Reason);

    /// Waits until the mailbox has a reply, but not beyond `deadline`.
    fn wait(&mut self, deadline: Instant);

    /// Publishes the counts of SMPs. The SM calls this often, so it is the place to let other
    /// threads run.
    fn progress(&mut self, smps: MadCounts);
}

/// A sweep that has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sweep {
    /// The number of sweeps so far, this one included.
    pub number: u64,
    /// When the sweep began.
    pub start: Instant,
    /// When the sweep ended.
    pub end: Instant,
    /// The sweep ran to its end, and none of its SMPs failed.
    pub is_complete: bool,
}

/// A subnet that the embedded SM manages, or stands by to manage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManagedSubnet {
    /// The HCA port from which the SM works in this subnet.
    pub sm_port: PortId,
    /// The master is an SM in another kernel.
    pub is_standby: bool,
    /// The number of switches.
    pub switches: usize,
    /// The number of linked ports of CAs and routers.
    pub adapter_ports: usize,
}

/// The embedded SM. One instance manages all subnets of a fabric.
pub struct Manager<L: Lists> {
    smps: Smps,
    map: Map<L>,
    guid_to_lid: GuidToLid<L>,
    routes: Routes<L>,
    administrator: Administrator<L>,
    schedule: Schedule,
    /// The SM has lost ports to another kernel's SM, which it has yet to tell.
    has_given_up: bool,
}

impl<L: Lists> Default for Manager<L> {
    fn default() -> Self {
        Self {
            smps: Smps::new(),
            map: Map::new(0),
            guid_to_lid: GuidToLid::new(),
            routes: Routes::new(),
            administrator: Administrator::new(),
            schedule: Schedule::default(),
            has_given_up: false,
        }
    }
}

impl<L: Lists> Manager<L> {
    /// Serves waiting requests, polls and sweeps if that is due, and sends what the SA has due.
    /// Returns when to run again, unless the mailbox asks for that sooner.
    pub fn run(&mut self, ctx: &mut impl SmContext<Lists = L>) -> Option<Instant> {
        for _ in 0..BUDGET {
            let Some((sm_port, request)) = ctx.mail(|mailbox| mailbox.requests.pop()) else {
                break;
            };
            self.serve(sm_port, request, ctx);
        }
        if self.next_poll().is_some_and(|due| due <= ctx.now()) {
            self.poll(ctx);
        }
        let start = ctx.now();
        if self.next_sweep(ctx).is_some_and(|due| due <= start) {
            let outcome = self.sweep(ctx);
            // With no HCA on a link, there was nothing to sweep.
            match outcome == Ok(true) && self.map.end_ports.is_empty() {
                true => self.schedule.start_afresh(),
                false => self.schedule.record(start, ctx.now(), outcome == Ok(true)),
            }
        }
        let repeat = self.administrator.send_due(&self.map, ctx);
        let own = Instant::earliest(self.next_poll(), self.next_sweep(ctx));
        Instant::earliest(repeat, own)
    }

    fn next_poll(&self) -> Option<Instant> {
        let is_shared = self.map.subnets().any(|it| it.outcome.polled.is_some());
        is_shared.then(|| self.schedule.poll_due())
    }

    /// Asks for a sweep if the master of a subnet has gone or changed.
    fn poll(&mut self, ctx: &mut impl SmContext<Lists = L>) {
        let is_settled = ctx.mail(|mailbox| mailbox.changes.is_none());
        if is_settled && !SmpBatch::new(&mut self.smps, &mut self.map, ctx).poll() {
            ctx.mail(Mailbox::hurry);
        }
        self.schedule.polled = ctx.now();
    }

    fn next_sweep(&self, ctx: &mut impl SmContext) -> Option<Instant> {
        self.schedule.due(
            ctx.mail(|mailbox| mailbox.changes),
            self.map.end_ports.len(),
        )
    }

    /// Returns the last sweep.
    pub fn last_sweep(&self) -> Sweep {
        self.schedule.last
    }

    /// Returns the subnets that the SM manages, or stands by to manage.
    pub fn subnets(&self) -> impl Iterator<Item = ManagedSubnet> + '_ {
        let subnets = self.map.subnets();
        subnets
            .filter(|it| it.outcome.role != Role::Idle)
            .map(|subnet| {
                let switches = self
                    .map
                    .end_ports_of(subnet)
                    .filter(|(_, each)| each.is_switch())
                    .count();
                ManagedSubnet {
                    sm_port: subnet.sm_port,
                    is_standby: subnet.outcome.role == Role::Standby,
                    switches,
                    adapter_ports: subnet.end_ports().len().saturating_sub(switches),
                }
            })
    }

    /// Sweeps the fabric: discovers it, assigns LIDs, writes the LFTs and MFTs, and activates the
    /// ports. Returns whether the sweep was complete.
    fn sweep(&mut self, ctx: &mut impl SmContext<Lists = L>) -> Result<bool, NoMemory> {
        let (changes, handovers) = ctx.mail(|mailbox| (mailbox.changes.take(), mailbox.handovers));
        if changes.is_some() {
            self.schedule.start_afresh();
        }
        let mut map = Map::new(handovers);
        let mut exchange = SmpBatch::new(&mut self.smps, &mut map, ctx);
        exchange.discover()?;
        if exchange.is_displaced() {
            return Ok(false);
        }
        let has_seen_all = exchange.is_flawless();
        let has_changed = ctx.mail(|mailbox| mailbox.changes.is_some());
        map.elect(has_seen_all && !has_changed);
        // A port of this kernel whose link has just changed may seem to be another kernel's.
        if has_changed && map.has_standby() {
            return Ok(false);
        }
        map.inherit(&self.map);
        self.guid_to_lid.assign(&mut map)?;

        let before = core::mem::replace(&mut self.map, map);
        self.move_sm_ports(&before, ctx);
        self.administrator.follow(&before, &self.map);
        self.has_given_up |= self.map.has_given_up(&before);
        drop(before);

        let mut exchange = SmpBatch::new(&mut self.smps, &mut self.map, ctx);
        exchange.notify_masters(self.has_given_up);
        self.has_given_up &= !exchange.is_flawless();
        exchange.route(&mut self.routes)?;
        exchange.write_mfts(self.administrator.groups(), u32::MAX)?;
        exchange.reset_lanes();
        exchange.configure();
        Ok(has_seen_all && exchange.is_flawless())
    }

    fn move_sm_ports(&self, before: &Map<L>, ctx: &mut impl SmContext) {
        for subnet in before.managed_subnets() {
            ctx.sm_port(subnet.sm_port, self.map.subnet_at(subnet.sm_port).is_some());
        }
        for subnet in self.map.managed_subnets() {
            ctx.sm_port(subnet.sm_port, true);
        }
    }

    /// Serves one MAD from the mailbox. An SMP there is a trap, which is forwarded to subscribers
    /// and answered by a TrapRepress. Anything else is for the SA.
    fn serve(
        &mut self,
        sm_port: PortId,
        mut datagram: Datagram,
        ctx: &mut impl SmContext<Lists = L>,
    ) {
        let Some(subnet) = self.map.subnet_at(sm_port) else {
            let slid = datagram.route_headers.slid.0;
            return ctx.lose(&datagram, Reason::UnmanagedSender { slid });
        };
        datagram.reverse();
        let has_answer = match datagram.mad.is_smp() {
            false => {
                let (map, routes) = (&self.map, &self.routes);
                self.administrator
                    .serve(map, routes, subnet, &mut datagram, ctx)
            }
            true => {
                self.administrator
                    .pass_on(&self.map, subnet, &datagram.mad.attribute());
                datagram.mad.set(mad::METHOD, method::TRAP_REPRESS);
                true
            }
        };
        // The MFTs are written before a join is answered, so that a new member misses nothing.
        let blocks = self.administrator.take_changed_blocks();
        let mut exchange = SmpBatch::new(&mut self.smps, &mut self.map, ctx);
        if exchange
            .write_mfts(self.administrator.groups(), blocks)
            .is_err()
            || !exchange.is_flawless()
        {
            ctx.mail(Mailbox::hurry);
        }
        if has_answer {
            ctx.send(sm_port, &mut datagram);
        }
    }
}
