// SPDX-License-Identifier: GPL-2.0

//! The packets that wait at a port for their turn on a timed cable.
//!
//! The arbiter chooses among the VLs that have credits. Within a VL the sources take turns, as the
//! input ports of a switch do, so each gets the same share. A source whose buffer is full gets an
//! extra turn now and then. Without that, the cables of a credit loop could stay in step for ever, as
//! no real switches do, and hide the deadlock.

use super::{Cargo, Map, Maps, Slot, VLS};
use crate::proto::{
    fabric::{
        lanes::{Arbiter, Arbitration, Vls},
        Shape,
    },
    time::Instant,
    wire::VL15,
};

/// A VL's buffer holds what its cable sends in this time, which covers a timer that is late.
const BUFFER_NS: u64 = 4_000_000;
/// The least and the most bytes in that buffer.
const BUFFER: (u64, u64) = (32 << 10, 1 << 20);
/// The most bytes that a VL's credits add to its buffer, for the packets on the wire.
const MAX_ON_WIRE: u64 = 15 << 20;
/// The most trains and the most bytes in a queue. Sources without credits may fill half of it.
const CAPACITY: (usize, u64) = (8192, 32 << 20);
/// The most SMPs in a queue.
const MAX_SMPS: u64 = 256;
/// Packets leave together for as long as that takes no more than this.
const SLICE_NS: u64 = 200_000;
/// The most time that a cable makes up for, after the CPU has been late.
const CATCH_UP_NS: u64 = 10_000_000;
/// How often a port looks again at VLs that cannot send.
const RECHECK_NS: u64 = 10_000_000;
/// A VL that has been unable to send for this long counts as stalled.
const STALLED_NS: u64 = 100_000_000;
/// A source whose buffer is full gets an extra turn once in this many rounds.
const ROUNDS_PER_EXTRA: u8 = 8;
/// After VLStallCount discards in a row, a VL discards everything for this many lifetimes.
const STALL_LIFETIMES: u64 = 8;

/// Whoever adds trains to a queue: the cable before it, or else one side of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// A number that no other source has.
    pub id: u64,
    /// The source is a cable, whose credits limit what it can add.
    pub has_credits: bool,
}

/// What a port's SM and its taps have set.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The arbitration tables.
    pub arbitration: Arbitration,
    /// The nanoseconds of HOQLife, at a switch port that has a limit.
    pub lifetime: Option<u64>,
    /// PortInfo:VLStallCount.
    pub stall_count: u8,
    /// Each packet must leave alone.
    pub singly: bool,
}

/// Packets that leave a queue.
pub enum Departure<T> {
    /// They go on the wire on this VL, and reach its far end at this time.
    Sent(T, u8, Instant),
    /// They have waited on this VL for longer than HOQLife.
    Expired(T, u8),
}

/// The VL, the source, and a serial number.
type Key = (u8, u64, u64);

/// The memory that a train needs to join a queue.
pub struct Ticket<T, M: Maps>(Slot<M, Key, (T, Instant)>, Slot<M, (u8, u64), u64>);

#[derive(Clone, Copy, Default)]
struct Lane {
    trains: u64,
    sources: u64,
    /// The source that has been served last.
    served: u64,
    /// That source has another turn.
    has_extra: bool,
    rounds: u8,
    /// Since when the VL has been unable to send, and since when its first packet has.
    blocked: Option<(Instant, Instant)>,
    /// The packets that have expired in a row.
    expired: u8,
    discards_until: Instant,
}

/// The output queue of one port.
pub struct OutputQueue<T, M: Maps> {
    shape: Shape,
    /// The trains, each with the time from which it could leave.
    trains: M::Map<Key, (T, Instant)>,
    /// The bytes that each source has on each VL.
    shares: M::Map<(u8, u64), u64>,
    lanes: [Lane; VLS],
    backlogged: Vls,
    arbiter: Arbiter,
    serial: u64,
    len: (usize, u64),
    /// When the wire has taken all that has left so far.
    free_at: Instant,
    last_arrival: Instant,
    /// When [`Self::depart`] last found packets, and no VL that could send them.
    waiting_since: Option<Instant>,
}

impl<T, M: Maps> Ticket<T, M> {
    /// Reserves the memory without sleeping.
    pub fn new() -> Option<Self> {
        Some(Self(
            M::Map::<Key, (T, Instant)>::reserve()?,
            M::Map::<(u8, u64), u64>::reserve()?,
        ))
    }
}

impl<T: Cargo, M: Maps> OutputQueue<T, M> {
    /// Creates an empty queue.
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            trains: Default::default(),
            shares: Default::default(),
            lanes: [Lane::default(); VLS],
            backlogged: Vls(0),
            arbiter: Arbiter::default(),
            serial: 0,
            len: (0, 0),
            free_at: Instant(0),
            last_arrival: Instant(0),
            waiting_since: None,
        }
    }

    /// Returns the bytes that a VL may have on the wire and in the buffer at its far end.
    pub fn credits(&self) -> u32 {
        let on_wire = match self.shape.delay_ns {
            0 => 0,
            delay => self.shape.bytes_in(delay).min(MAX_ON_WIRE),
        };
        self.buffer().saturating_add(on_wire) as u32
    }

    /// Returns the cable's rate and delay.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Returns the bytes that wait.
    pub fn bytes(&self) -> u64 {
        self.len.1
    }

    /// Returns whether `source` may add a train on `vl`.
    pub fn has_room(&mut self, source: Source, vl: u8) -> bool {
        let ((trains, bytes), (most_trains, most_bytes)) = (self.len, CAPACITY);
        match source.has_credits {
            _ if vl == VL15 => self.lane(vl).trains < MAX_SMPS,
            true => trains < most_trains && bytes < most_bytes,
            false => {
                trains < most_trains / 2
                    && bytes < most_bytes / 2
                    && self.share(source, vl) < self.buffer()
            }
        }
    }

    /// Returns about when the trains of `source` will have left, if the cable is never short of
    /// credits.
    pub fn backlog_until(&mut self, source: Source, vl: u8, now: Instant) -> Instant {
        let turns = self.share(source, vl).saturating_mul(self.lane(vl).sources);
        now.max(self.free_at)
            .after(self.shape.time_for(turns.min(self.len.1)))
    }

    /// Adds a train that could leave from `ready` on. Returns whether the VL was idle, so that
    /// [`Self::depart`] is due.
    pub fn push(
        &mut self,
        ticket: Ticket<T, M>,
        source: Source,
        vl: u8,
        train: T,
        ready: Instant,
    ) -> bool {
        let (bytes, mut lane) = (train.load().wire_bytes() as u64, self.lane(vl));
        match self.shares.at((vl, source.id)) {
            Some(share) => *share = share.saturating_add(bytes),
            None => {
                self.shares.put(ticket.1, (vl, source.id), bytes);
                lane.sources = lane.sources.saturating_add(1);
            }
        }
        self.serial = self.serial.wrapping_add(1);
        self.trains
            .put(ticket.0, (vl, source.id, self.serial), (train, ready));
        self.len = (
            self.len.0.saturating_add(1),
            self.len.1.saturating_add(bytes),
        );
        lane.trains = lane.trains.saturating_add(1);
        self.set_lane(vl, lane);
        lane.trains == 1
    }

    /// Returns the next packets that are due to leave. `used` gives the credits that a VL has taken.
    pub fn depart(
        &mut self,
        now: Instant,
        limits: &Limits,
        used: impl Fn(u8) -> u32,
    ) -> Option<Departure<T>> {
        let (credits, served) = (self.credits(), limits.arbitration.served());
        let ready = self
            .backlogged
            .those(|vl| vl == VL15 || (served.has(vl) && used(vl) < credits));
        for vl in self.backlogged.iter() {
            if let Some(train) = self.expire(vl, ready.has(vl), now, limits) {
                return Some(Departure::Expired(train, vl));
            }
        }
        // Time without credits is lost, and must not be made up for like that of a late timer.
        if self.waiting_since.is_some() {
            self.free_at = self.free_at.max(now);
        }
        let is_waiting = ready.0 == 0 && self.backlogged.0 != 0;
        self.waiting_since = is_waiting.then(|| now.max(self.free_at));
        if self.free_at > now {
            return None;
        }

        let grant = match ready.has(VL15) {
            true => None,
            false => Some(self.arbiter.pick(&limits.arbitration, ready)?),
        };
        let vl = grant.map_or(VL15, |grant| grant.vl);
        let contested = grant.filter(|_| ready.without(vl).0 != 0);
        let most = match limits.singly {
            true => 0,
            false => credits
                .saturating_sub(used(vl))
                .min(contested.map_or(u32::MAX, |grant| grant.bytes)),
        };
        let (train, ready_at) = self.take(vl, self.shape.bytes_in(SLICE_NS).min(most.into()))?;
        let bytes = train.load().wire_bytes();
        if let Some(grant) = contested {
            self.arbiter.charge(grant, bytes as u32);
        }
        let start = self
            .free_at
            .max(ready_at)
            .max(Instant(now.0.saturating_sub(CATCH_UP_NS)));
        self.free_at = start.after(self.shape.time_for(bytes as u64));
        // A delay that has just been shortened must not let a packet overtake another.
        self.last_arrival = self
            .last_arrival
            .max(self.free_at.after(self.shape.delay_ns));
        Some(Departure::Sent(train, vl, self.last_arrival))
    }

    /// Returns when [`Self::depart`] is due again, after it has returned `None`. It is due sooner if
    /// credits come back.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let recheck = now.after(RECHECK_NS);
        (self.backlogged.0 != 0).then_some(if self.free_at > now {
            self.free_at.min(recheck)
        } else {
            recheck
        })
    }

    /// Returns since when the port has had packets and no credits, as of the last [`Self::depart`].
    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since
    }

    /// Returns the VLs that have been unable to send for a long time.
    pub fn stalled(&self, now: Instant) -> Vls {
        let is_stalled = |vl| {
            self.lane(vl)
                .blocked
                .is_some_and(|(since, _)| since.after(STALLED_NS) <= now)
        };
        self.backlogged.those(is_stalled)
    }

    /// Removes any one train, because the link has gone down.
    pub fn flush(&mut self) -> Option<T> {
        (self.waiting_since, self.free_at, self.last_arrival) = (None, Instant(0), Instant(0));
        Some(self.take(self.backlogged.iter().next()?, u64::MAX)?.0)
    }

    /// Changes the rate and the delay. The packet that is being sent takes no more of the old time.
    pub fn reshape(&mut self, shape: Shape, now: Instant) {
        (self.shape, self.free_at) = (shape, self.free_at.min(now));
    }

    /// Applies HOQLife and VLStallCount to a VL that has packets, and returns those to discard.
    fn expire(&mut self, vl: u8, is_ready: bool, now: Instant, limits: &Limits) -> Option<T> {
        let lane = self.lanes.get_mut(usize::from(vl))?;
        if now < lane.discards_until {
            return Some(self.take(vl, u64::MAX)?.0);
        }
        if is_ready {
            (lane.blocked, lane.expired) = (None, 0);
            return None;
        }
        let (_, head_since) = lane.blocked.get_or_insert((now, now));
        let lifetime = limits
            .lifetime
            .filter(|&lifetime| head_since.after(lifetime) <= now)?;
        (*head_since, lane.expired) = (now, lane.expired.saturating_add(1));
        if lane.expired == limits.stall_count {
            (lane.discards_until, lane.expired) =
                (now.after(lifetime.saturating_mul(STALL_LIFETIMES)), 0);
        }
        Some(self.take(vl, 0)?.0)
    }

    /// Removes up to `most` bytes, but at least a packet, of the source whose turn it is on `vl`.
    fn take(&mut self, vl: u8, most: u64) -> Option<(T, Instant)> {
        let mut lane = self.lane(vl);
        let first = (vl, lane.served, if lane.has_extra { 0 } else { u64::MAX });
        let after = self.trains.first_from(first).filter(|key| key.0 == vl);
        lane.rounds = lane.rounds.wrapping_add(after.is_none().into());
        let key @ (_, source, _) = after.or_else(|| self.trains.first_from((vl, 0, 0)))?;
        let (whole, ready) = self.trains.at(key)?;
        let load = whole.load();
        let packet_len = load
            .headers
            .encoded_len()
            .saturating_add(load.size.packet_len);
        let packets = (most as usize).checked_div(packet_len)?.max(1);
        let (train, ready) = if packets < load.size.packets {
            (whole.split(packets)?, *ready)
        } else {
            (self.len.0, lane.trains) =
                (self.len.0.saturating_sub(1), lane.trains.saturating_sub(1));
            self.trains.take(key)?
        };

        let bytes = train.load().wire_bytes() as u64;
        self.len.1 = self.len.1.saturating_sub(bytes);
        let is_full = self.shares.at((vl, source)).map(|share| *share) >= Some(self.buffer());
        lane.has_extra = is_full && lane.rounds % ROUNDS_PER_EXTRA == 0 && source != lane.served;
        match self.shares.at((vl, source)) {
            Some(share) if *share > bytes => *share = share.saturating_sub(bytes),
            _ => {
                self.shares.take((vl, source));
                lane.sources = lane.sources.saturating_sub(1);
            }
        }
        lane.served = source;
        self.set_lane(vl, lane);
        Some((train, ready))
    }

    fn buffer(&self) -> u64 {
        self.shape.bytes_in(BUFFER_NS).clamp(BUFFER.0, BUFFER.1)
    }

    fn share(&mut self, source: Source, vl: u8) -> u64 {
        self.shares.at((vl, source.id)).map_or(0, |share| *share)
    }

    fn lane(&self, vl: u8) -> Lane {
        self.lanes.get(usize::from(vl)).copied().unwrap_or_default()
    }

    fn set_lane(&mut self, vl: u8, mut lane: Lane) {
        self.backlogged = self.backlogged.with(vl);
        if lane.trains == 0 {
            (self.backlogged, lane.blocked) = (self.backlogged.without(vl), None);
        }
        if let Some(place) = self.lanes.get_mut(usize::from(vl)) {
            *place = lane;
        }
    }
}
