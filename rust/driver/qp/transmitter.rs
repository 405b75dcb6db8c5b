// SPDX-License-Identifier: GPL-2.0

//! Sending during one step: packets are collected into trains, and each train for a netdev is sent
//! within a turn of its egress queue.

use super::{unlocked::LONG_TRAIN_LEN, Outbox, Qp, Role, Trigger};
use crate::{
    driver::link::{Applicant, Denial, Endpoint, Path, Route, Turn},
    proto::{
        counter::Counter,
        fabric::TrainSize,
        time::Instant,
        transport::{
            context::{Memory, SendError},
            AccessError, Outbound,
        },
        wire::{Body, Encapsulation, Header, CNP_LEN},
    },
    sys::net::{Chunk, SendOptions, Unsent},
};

/// The delay before a retry where no wake-up will come: after a failed allocation, and at a full
/// inbox in the fabric.
const BACKOFF_NS: u64 = 1_000_000;
/// The approximate memory that an skb takes beyond its packets.
const SKB_OVERHEAD: usize = 1024;

/// The transport's view of an [`Outbox`] during one step.
pub(super) struct Transmitter<'a> {
    sender: &'a Qp,
    /// The task that is woken when there is room to send.
    role: Role,
    is_requester: bool,
    outbox: &'a mut Outbox,
    now: Instant,
    chunk: Option<Chunk>,
    turn: Option<Turn<'a>>,
    /// The outbox's ticket is still needed when this step ends.
    keeps_ticket: bool,
    retry_at: Option<Instant>,
}

impl<'a> Transmitter<'a> {
    /// Starts a step of the task in `role`, and first sends the packets that an earlier step had to
    /// hold.
    #[inline]
    pub(super) fn new(sender: &'a Qp, role: Role, outbox: &'a mut Outbox, now: Instant) -> Self {
        // The completer shares the requester's outbox, and must not give up the requester's ticket.
        let is_completer = role == Role::Completer;
        let mut this = Self {
            sender,
            role: if is_completer { Role::Requester } else { role },
            is_requester: role == Role::Requester,
            outbox,
            now,
            chunk: None,
            turn: None,
            keeps_ticket: is_completer,
            retry_at: None,
        };
        if this.outbox.is_held || this.outbox.awaits_turn() {
            this.resume();
        }
        this
    }

    /// Returns the last time at which packets had to wait for the link or for memory. That lies
    /// ahead while the pacer or a timed cable has yet to send them.
    pub(super) fn held_until(&self) -> Option<Instant> {
        let held = Some(self.outbox.held_until).filter(|time| time.0 != 0);
        held.max(self.backlog_until())
    }

    fn backlog_until(&self) -> Option<Instant> {
        self.outbox.route.as_ref()?.backlog_until()
    }

    /// Sends the train so far. Then returns the headers that `train` would have, if `peer` can take
    /// it as a direct copy.
    pub(super) fn reach(
        &mut self,
        path: &Path,
        peer: &Qp,
        train: &Outbound<'_>,
    ) -> Option<Encapsulation> {
        self.flush().ok()?;
        if self.outbox.route.is_none() {
            self.outbox.resolve(path, self.sender, train.header.dest_qp);
        }
        self.outbox.refresh();
        let route = self.outbox.route.as_ref()?;
        route
            .reaches(
                self.sender.host(),
                peer,
                train.header.pkey,
                train.longest_len(),
            )
            .then(|| self.encapsulation())?
    }

    /// Returns the headers that packets on the present route have.
    pub(super) fn encapsulation(&self) -> Option<Encapsulation> {
        self.outbox
            .route
            .as_ref()?
            .encapsulation(self.sender.host())
    }

    /// Counts the packets of a direct copy to `peer`: for this side, at both ports, and on the way
    /// between them.
    pub(super) fn count_direct_copy(&mut self, peer: &Qp, size: TrainSize) {
        self.outbox.traffic.add(size.packets, size.bytes);
        self.sender.counters().add_sent(size.packets, size.bytes);
        peer.counters().add_received(size.packets, size.bytes);
        if let Some(route) = &self.outbox.route {
            route.count_direct_copy(self.sender.host(), size);
        }
    }

    /// Encodes packets of `train` into the outbox, and returns how many. They leave when the outbox
    /// is full or the step ends.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        path: &Path,
        train: &Outbound<'_>,
        memory: &mut impl Memory,
    ) -> Result<u32, SendError> {
        // A UD packet has a path of its own, and so shares no train.
        if train.ah.is_some() || self.outbox.is_held {
            self.flush()?;
        }
        if self.outbox.tx_train.packets() == 0 {
            let must_resolve = train.ah.is_some() || self.outbox.route.is_none();
            if must_resolve && self.outbox.resolve(path, self.sender, train.header.dest_qp) {
                self.end_turn();
            }
            self.outbox.refresh();
        }

        let wire = self.outbox.route.as_ref().filter(|route| route.is_wire());
        let bypasses_gso = !train.singly && wire.is_some_and(|route| route.distrusts_gso());
        let singly = wire.is_some() && (train.singly || bypasses_gso);
        // An ACK needs no turn, since behind every other QP's data it would come too late for the
        // peer's timer.
        let is_ack = matches!(train.header.body, Body::Ack(_));
        let needs_turn = wire.is_some() && (!is_ack || self.outbox.was_refused);
        let len = train.wire_len();
        if singly || self.room_for(len) == 0 || (needs_turn && self.turn.is_none()) {
            if self.unlocked_turn().is_some() {
                let cost = self.outbox.tx_train.len().saturating_add(SKB_OVERHEAD);
                let is_spent = self.turn.as_ref().is_some_and(|turn| turn.left <= cost);
                (self.outbox.was_cut_short, self.outbox.has_spent_turn) = (true, is_spent);
                return Err(SendError::Busy);
            }
            self.flush()?;
        }
        if needs_turn && !self.take_turn(!singly) {
            return Err(SendError::Busy);
        }
        if train.may_overtake && self.outbox.tx_train.packets() == 0 {
            self.outbox.route.iter_mut().for_each(Route::forget_trains);
        }
        if !singly {
            let most = self.room_for(len).min(train.packets as usize);
            return self.append(train, len, most, memory);
        }

        // A UC or UD WQE completes once this succeeds, and its QP may then be destroyed. So the
        // packet must not stay in the outbox.
        self.append(train, len, 1, memory)?;
        self.flush().inspect_err(|_| self.outbox.withdraw_train())?;
        if bypasses_gso && !is_ack {
            self.sender.counters().add(Counter::GsoBypassed, 1);
        }
        Ok(1)
    }

    /// Sends a CNP ahead of the train, with no turn. One that the link refuses is not repeated,
    /// since the next mark brings another.
    #[cold]
    pub(super) fn send_cnp(&mut self, path: &Path, cnp: Header) -> Option<()> {
        if self.outbox.tx_train.packets() == 0 {
            if self.outbox.route.is_none() {
                self.outbox.resolve(path, self.sender, cnp.dest_qp);
            }
            self.outbox.refresh();
        }
        let mut packet = [0; CNP_LEN];
        cnp.encode(0, &mut packet);
        self.outbox.transmit_alone(self.sender, &mut packet).ok()
    }

    /// Makes the task wait for its pacer. Until `time` the packets count as held, since the one
    /// that asks for an ACK may be among them.
    pub(super) fn pause_until(&mut self, time: Instant) {
        self.defer(Some(time));
        self.outbox.held_until = time;
    }

    /// Ends the step, and sends the train unless that is to leave after the step. Returns when to
    /// run the task again, if no wake-up is sure to come.
    #[inline]
    pub(super) fn finish(&mut self) -> Option<Instant> {
        if let Some(is_counted) = self.unlocked_turn() {
            self.close_train();
            (self.outbox.unlocked_turn, self.keeps_ticket) = (Some(is_counted), true);
        } else {
            // A train that is held has arranged for its own retry.
            let _ = self.flush();
        }
        if let Some(chunk) = self.chunk.take() {
            self.sender.hca.registry.buffers.give_back(chunk);
        }
        if !self.keeps_ticket {
            self.outbox.ticket = None;
        }
        self.retry_at
    }

    /// Returns [`Turn::is_counted`] if the train so far is one for [`Qp::send_unlocked`]. Taps see a
    /// train under the lock, which keeps their packets in order.
    #[inline]
    fn unlocked_turn(&self) -> Option<bool> {
        let is_long = self.outbox.tx_train.len() >= LONG_TRAIN_LEN && !self.outbox.is_held;
        let may_wait = is_long && self.is_requester && !self.sender.hca.taps.exist();
        may_wait.then_some(self.turn.as_ref()?.is_counted)
    }

    /// Adds the packets in the current chunk to the train.
    #[inline]
    fn close_train(&mut self) {
        if let Some(chunk) = &mut self.chunk {
            self.outbox.tx_train.adopt(chunk);
        }
    }

    #[cold]
    fn resume(&mut self) {
        self.outbox.held_until = self.now;
        if core::mem::take(&mut self.outbox.is_held) {
            self.outbox.refresh();
            self.dispatch();
        }
    }

    /// Returns how many packets of `len` bytes may join the train.
    #[inline]
    fn room_for(&self, len: usize) -> usize {
        let tx_train = &self.outbox.tx_train;
        let by_turn = self.turn.as_ref().and_then(|turn| {
            let packets = turn
                .quantum
                .saturating_sub(tx_train.len())
                .checked_div(len)?;
            Some(packets.max((tx_train.packets() == 0).into()))
        });
        tx_train.room_for(len).min(by_turn.unwrap_or(usize::MAX))
    }

    /// Encodes up to `most` packets of `train`, each of `len` bytes, into the outbox, and returns
    /// how many.
    #[inline]
    fn append(
        &mut self,
        train: &Outbound<'_>,
        len: usize,
        most: usize,
        memory: &mut impl Memory,
    ) -> Result<u32, SendError> {
        let in_head = most == 1 && self.outbox.tx_train.head_room(len).is_some();
        let packets = match in_head {
            true => most,
            false => most.min(self.make_room(len)),
        };

        let Outbox {
            route, tx_train, ..
        } = &mut *self.outbox;
        let first = tx_train.packets();
        let mut fill = |frames: &mut [u8]| {
            train.encode(frames, memory)?;
            if let Some(route) = route {
                route.seal(first, len, frames);
            }
            Ok::<(), AccessError>(())
        };
        let written = match &mut self.chunk {
            _ if in_head => tx_train.head_room(len).map(fill),
            Some(chunk) => chunk.append(packets.saturating_mul(len), &mut fill),
            None => None,
        };
        written.ok_or(SendError::Busy)??;
        tx_train.grow(packets, len, in_head);
        Ok(packets as u32)
    }

    /// Returns how many packets of `len` bytes fit in the current chunk, taking a new chunk if none
    /// does.
    fn make_room(&mut self, len: usize) -> usize {
        let buffers = &self.sender.hca.registry.buffers;
        if let Some(mut full) = self.chunk.take_if(|chunk| chunk.room() < len) {
            self.outbox.tx_train.adopt(&mut full);
            buffers.give_back(full);
        }
        if self.chunk.is_none() {
            self.chunk = buffers.take(len);
        }
        let Some(chunk) = &self.chunk else {
            self.back_off();
            return 0;
        };
        chunk.room().checked_div(len).unwrap_or(0)
    }

    /// Sends the train so far. Fails if part of it has to be held.
    #[inline]
    fn flush(&mut self) -> Result<(), SendError> {
        if self.outbox.tx_train.packets() != 0 && !self.outbox.is_held {
            self.close_train();
            self.dispatch();
        }
        match self.outbox.is_held {
            true => Err(SendError::Busy),
            false => Ok(()),
        }
    }

    /// Sends as much of the train as the link has room for, and holds the rest.
    fn dispatch(&mut self) {
        let packets = self.outbox.tx_train.packets();
        while self.outbox.sent < packets {
            // A train that the qdisc has refused goes packet by packet, since a small qdisc may
            // never take it whole.
            let is_repeat = self.outbox.was_refused && self.outbox.uses_wire();
            if is_repeat && !self.take_turn(false) {
                self.outbox.is_held = true;
                return;
            }
            let end = match is_repeat {
                true => self.outbox.sent.saturating_add(1),
                false => packets,
            };
            let turn = self.turn.as_ref();
            let options = SendOptions {
                charge_to: turn
                    .filter(|turn| turn.is_counted)
                    .map(|turn| turn.queue.account()),
                // The stack has looped a multicast packet back already, before it refused the
                // packet.
                without_loopback: turn.filter(|_| is_repeat).map(|turn| turn.queue.account()),
                ..SendOptions::default()
            };
            let is_lost = match self.outbox.transmit(self.sender, end, options) {
                Ok(len) => {
                    if let Some(turn) = &mut self.turn {
                        turn.left = turn.left.saturating_sub(len.saturating_add(SKB_OVERHEAD));
                    }
                    false
                }
                Err(Unsent::NoRoom) if self.outbox.uses_wire() => {
                    self.outbox.was_refused = true;
                    let turn = self.turn.take();
                    turn.is_some_and(|turn| !turn.queue.refused(self.now))
                }
                Err(Unsent::NoRoom | Unsent::OutOfMemory) => {
                    self.outbox.is_held = true;
                    return self.back_off();
                }
                Err(Unsent::NoRoute) => true,
            };
            if is_lost {
                self.outbox.report_unsent(self.sender);
                break;
            }
        }
        self.outbox.finish_train();
    }

    /// Returns whether the task has a turn that is not spent, or can get one now.
    #[inline]
    fn take_turn(&mut self, uses_gso: bool) -> bool {
        let was_cut_short = match &self.turn {
            Some(turn) if turn.left != 0 => return true,
            Some(_) => uses_gso,
            None => core::mem::take(&mut self.outbox.has_spent_turn),
        };
        self.end_turn();
        let Outbox { route, ticket, .. } = &mut *self.outbox;
        let (sender, role) = (self.sender, self.role);
        let queue = route
            .as_ref()
            .and_then(|route| Some((route, route.egress_queue(sender.host(), ticket.as_ref())?)));
        let Some((route, queue)) = queue else {
            return true;
        };
        let applicant = Applicant {
            waker: || Trigger {
                qp: sender.handle(),
                role,
            },
            was_cut_short,
            // Only a task that has had to wait pays for the neighbour lookup.
            has_neighbour: ticket.is_none() || route.has_neighbour(),
        };
        let answer = queue.admit(&applicant, ticket, self.now);
        self.keeps_ticket = answer.is_err();
        match answer {
            Ok(turn) => self.turn = Some(turn),
            Err(Denial::Behind) => self.defer(None),
            Err(Denial::FullUntil(time)) => self.defer(Some(time)),
            Err(Denial::NoMemory) => self.back_off(),
        }
        self.turn.is_some()
    }

    #[inline]
    fn end_turn(&mut self) {
        if self.turn.take().is_some() {
            self.outbox.ticket = None;
        }
    }

    pub(super) fn back_off(&mut self) {
        // The sender comes back while its timed cable still has half of its packets to send.
        let backlog = self
            .backlog_until()
            .map_or(0, |end| end.0.saturating_sub(self.now.0));
        self.defer(Some(self.now.after(BACKOFF_NS.max(backlog / 2))));
    }

    #[cold]
    fn defer(&mut self, retry_at: Option<Instant>) {
        self.outbox.held_until = self.now;
        self.retry_at = Instant::earliest(self.retry_at, retry_at);
        self.sender.counters().add(Counter::SendsDeferred, 1);
    }
}
