// SPDX-License-Identifier: GPL-2.0

//! The responder: executes the peer's requests in order, each exactly once, and answers them.

use core::cmp::Ordering;

use super::{
    reply::{Content, Reply},
    sge::SgeList,
    world::{Inbound, Inbox, ReceiveWorld, SendError},
    Access, Attributes, Completion, Event, Opcode, QpState, ReceiveRequest, Service, Source,
    Status, Step, MAX_MESSAGE_LEN, SGE_LEN,
};
use crate::proto::{
    counter::Counter,
    fifo::{Fifo, Storage},
    wire::{psn_compare, AtomicOp, Body, Nak, Packet, Part, Psn, Range, Syndrome},
};

/// The results of the latest atomic requests, to answer their duplicates.
pub type AtomicHistory<S> = Fifo<(Psn, u64), S>;

/// The message whose first packet has come, and whose last has not.
#[derive(Clone, Copy, Debug)]
enum Partial {
    Send { placed: u32 },
    Write { target: Range, placed: u32 },
}

/// Why a request was not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    NoReceive,
    Invalid,
    Forbidden,
    /// The receive that it took cannot hold it, and completes with this status.
    BadReceive(Status),
}

/// The receiving half of a queue pair.
pub struct Responder<S: Storage> {
    pub(super) attributes: Attributes,
    expected: Psn,
    msn: u32,
    partial: Option<Partial>,
    /// The receive that has been taken from the queue, with its scatter/gather entries.
    receive: Option<ReceiveRequest>,
    sges: S::Array<u8>,
    atomics: AtomicHistory<S>,
    reply: Option<Reply>,
    /// One ACK at the end of the step answers every request that asked for one.
    ack_due: bool,
    /// A NAK has asked for the expected PSN, so later packets are dropped in silence.
    nak_sent: bool,
    established: bool,
}

impl<S: Storage> Responder<S> {
    /// Allocates the receiving half of a queue pair in the reset state.
    pub fn new(attributes: Attributes, max_sges: u32) -> Result<Self, S::Error> {
        Ok(Self {
            attributes,
            expected: Psn::default(),
            msn: 0,
            partial: None,
            receive: None,
            sges: S::array(0, (max_sges as usize).saturating_mul(SGE_LEN))?,
            atomics: Fifo::new(0)?,
            reply: None,
            ack_due: false,
            nak_sent: false,
            established: false,
        })
    }

    /// Takes new settings.
    pub fn configure(&mut self, attributes: Attributes) {
        self.attributes = attributes;
    }

    /// Moves the saved atomic results to `history`, which must be empty and have room for
    /// `max_dest_rd_atomic` of them. Hands back the old memory, to be freed outside any lock.
    pub fn replace_history(&mut self, history: AtomicHistory<S>) -> AtomicHistory<S> {
        let old = core::mem::replace(&mut self.atomics, history);
        old.iter()
            .for_each(|&(psn, original)| self.remember(psn, original));
        old
    }

    /// Drops all work without completing it, and expects `psn` next.
    pub fn restart(&mut self, psn: Psn) {
        self.expected = psn;
        self.msn = 0;
        self.partial = None;
        self.receive = None;
        self.atomics.clear();
        self.reply = None;
        self.ack_due = false;
        self.nak_sent = false;
        self.established = false;
    }

    /// The PSN of the next new request.
    pub fn expected_psn(&self) -> Psn {
        self.expected
    }

    /// Runs the responder: takes or sends up to `budget` packets.
    pub fn respond(
        &mut self,
        inbox: &mut impl Inbox,
        world: &mut impl ReceiveWorld,
        budget: usize,
    ) -> Step {
        let mut more = (0..budget).all(|_| {
            if let Some(reply) = self.reply {
                return self.send_reply(reply, world);
            }
            let arrival = inbox.take();
            match &arrival {
                Some(Ok(inbound)) => self.on_request(inbound, world),
                Some(Err(reason)) => world.count(*reason),
                None => {}
            }
            arrival.is_some()
        });
        if self.ack_due && self.reply.is_none() {
            let ack = Reply {
                psn: self.expected.previous(),
                content: Content::Verdict(Syndrome::Ack),
            };
            self.ack_due = ack.send(&self.attributes, self.msn, world).is_err();
        }
        if world.state() == QpState::Error {
            more |= (0..budget).all(|_| {
                let found = self.take_receive(world).is_ok();
                self.fail_receive(Status::Flushed, world);
                found
            });
        }
        Step {
            more,
            deadline: None,
        }
    }

    /// Sends a packet of `reply`. Returns false if the link is busy.
    fn send_reply(&mut self, reply: Reply, world: &mut impl ReceiveWorld) -> bool {
        if world.state() == QpState::Error && matches!(reply.content, Content::Data { .. }) {
            self.reply = None;
            self.ack_due = false;
            return true;
        }
        match reply.send(&self.attributes, self.msn, world) {
            Ok(left) => self.reply = left,
            Err(SendError::Busy) => return false,
            // The region was deregistered in the middle of a READ. See `repeat` for a replay.
            Err(_) if matches!(reply.content, Content::Data { replay: true, .. }) => {
                self.reply = None;
                world.count(Counter::Misdirected);
            }
            Err(_) => self.refuse(reply.psn, Refusal::Forbidden, world),
        }
        true
    }

    fn on_request(&mut self, inbound: &Inbound<'_>, world: &mut impl ReceiveWorld) {
        let packet = &inbound.packet;
        if !self.attributes.shares_partition(packet.header.pkey) {
            world.count(Counter::PkeyViolations);
            return world.count(Counter::Misdirected);
        }
        let service = match packet.header.body {
            Body::Datagram { .. } => Service::Datagram,
            _ => Service::Reliable,
        };
        let state = world.state();
        if service != self.attributes.service || !state.receives() {
            return world.count(Counter::Misdirected);
        }
        if service == Service::Datagram {
            return self.on_datagram(inbound, world);
        }

        if state == QpState::ReadyToReceive && !self.established {
            self.established = true;
            world.raise(Event::Established);
        }
        match psn_compare(packet.header.psn, self.expected) {
            Ordering::Equal => {
                if let Err(refusal) = self.execute(packet, world) {
                    self.refuse(packet.header.psn, refusal, world);
                }
            }
            Ordering::Less => self.repeat(packet, world),
            Ordering::Greater => {
                world.count(Counter::EarlyRequests);
                if !self.nak_sent {
                    self.nak(self.expected, Syndrome::Nak(Nak::Sequence));
                }
            }
        }
    }

    /// Executes the request that was expected.
    fn execute(
        &mut self,
        packet: &Packet<'_>,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        let psn = packet.header.psn;
        let mut psns = 1;
        match (packet.header.body, self.partial) {
            (Body::Send { part, immediate }, None) if part.first => {
                self.place_send(packet, part, immediate, 0, world)?;
            }
            (Body::Send { part, immediate }, Some(Partial::Send { placed })) if !part.first => {
                self.place_send(packet, part, immediate, placed, world)?;
            }
            (
                Body::Write {
                    target: Some(target),
                    last,
                    immediate,
                },
                None,
            ) => {
                self.authorise(target, Access::REMOTE_WRITE, world)?;
                self.place_write(packet, last, immediate, target, 0, world)?;
            }
            (
                Body::Write {
                    target: None,
                    last,
                    immediate,
                },
                Some(Partial::Write { target, placed }),
            ) => {
                self.place_write(packet, last, immediate, target, placed, world)?;
            }
            (Body::Read(range), None) => {
                self.start_read(psn, range, world)?;
                psns = self.attributes.mtu.packets(range.len);
            }
            (Body::Atomic { key, address, op }, None) => {
                self.run_atomic(
                    psn,
                    Range {
                        key,
                        address,
                        len: 8,
                    },
                    op,
                    world,
                )?;
            }
            _ => return Err(Refusal::Invalid),
        }

        self.expected = psn.plus(psns);
        self.nak_sent = false;
        if self.partial.is_none() {
            self.msn = self.msn.wrapping_add(1);
        }
        // A reply acknowledges everything before it.
        self.ack_due = self.reply.is_none() && (self.ack_due || packet.header.ack_request);
        Ok(())
    }

    /// Answers a request that was executed before, because the requester missed the answer.
    fn repeat(&mut self, packet: &Packet<'_>, world: &mut impl ReceiveWorld) {
        world.count(Counter::DuplicateRequests);
        let psn = packet.header.psn;
        match packet.header.body {
            Body::Read(range) => {
                // A stale copy may name a region that has gone since, which is nobody's fault. So
                // only a duplicate that can be served is answered.
                let repeats = self.attributes.mtu.packets(range.len) <= self.expected.since(psn);
                if repeats && self.start_read(psn, range, world).is_err() {
                    world.count(Counter::Misdirected);
                }
            }
            Body::Atomic { .. } => {
                let saved = self.atomics.iter().rfind(|saved| saved.0 == psn);
                self.reply = saved.map(|&(psn, original)| Reply {
                    psn,
                    content: Content::Original(original),
                });
            }
            _ => self.ack_due = true,
        }
    }

    fn place_send(
        &mut self,
        packet: &Packet<'_>,
        part: Part,
        immediate: Option<[u8; 4]>,
        placed: u32,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        let len = self.payload_len(packet, part)?;
        self.take_receive(world)?;
        self.fill_receive(placed, packet.payload, world)?;
        let placed = placed.saturating_add(len);
        self.partial = (!part.last).then_some(Partial::Send { placed });
        if part.last {
            self.deliver(packet, Opcode::Receive, placed, immediate, None, world);
        }
        Ok(())
    }

    fn place_write(
        &mut self,
        packet: &Packet<'_>,
        last: bool,
        immediate: Option<[u8; 4]>,
        target: Range,
        placed: u32,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        let len = self.payload_len(
            packet,
            Part {
                first: placed == 0,
                last,
            },
        )?;
        let end = placed.saturating_add(len);
        if end > target.len || last != (end == target.len) {
            return Err(Refusal::Invalid);
        }
        if immediate.is_some() {
            self.take_receive(world)?;
        }
        if len != 0 {
            world
                .scatter(
                    target.slice(placed, len),
                    Access::REMOTE_WRITE,
                    packet.payload,
                )
                .map_err(|_| Refusal::Forbidden)?;
        }
        self.partial = (!last).then_some(Partial::Write {
            target,
            placed: end,
        });
        if immediate.is_some() {
            self.deliver(packet, Opcode::ReceiveWrite, end, immediate, None, world);
        }
        Ok(())
    }

    fn start_read(
        &mut self,
        psn: Psn,
        range: Range,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        if self.attributes.max_dest_rd_atomic == 0 {
            return Err(Refusal::Invalid);
        }
        self.authorise(range, Access::REMOTE_READ, world)?;
        let content = Content::Data {
            rest: range,
            first: true,
            replay: psn != self.expected,
        };
        self.reply = Some(Reply { psn, content });
        Ok(())
    }

    fn run_atomic(
        &mut self,
        psn: Psn,
        range: Range,
        op: AtomicOp,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        if self.attributes.max_dest_rd_atomic == 0 || range.address % 8 != 0 {
            return Err(Refusal::Invalid);
        }
        self.authorise(range, Access::REMOTE_ATOMIC, world)?;
        let original = world.atomic(range, op).map_err(|_| Refusal::Forbidden)?;
        self.remember(psn, original);
        self.reply = Some(Reply {
            psn,
            content: Content::Original(original),
        });
        Ok(())
    }

    fn remember(&mut self, psn: Psn, original: u64) {
        if self.atomics.room() == 0 {
            self.atomics.pop();
        }
        // This fails only if the peer may send no atomics, and then there is nothing to keep.
        let _ = self.atomics.push((psn, original));
    }

    /// Checks a whole remote access before any of it is done. An empty one needs no key.
    fn authorise(
        &self,
        range: Range,
        access: Access,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        // An access error is about the key. What the queue pair does not enable is unsupported.
        if range.len > MAX_MESSAGE_LEN || !self.attributes.access.contains(access) {
            return Err(Refusal::Invalid);
        }
        let allowed = range.len == 0 || world.check(range, access).is_ok();
        allowed.then_some(()).ok_or(Refusal::Forbidden)
    }

    /// The length of the payload, if it suits the packet's place in its message.
    fn payload_len(&self, packet: &Packet<'_>, part: Part) -> Result<u32, Refusal> {
        let mtu = self.attributes.mtu.bytes();
        let shortest = if part.last {
            u32::from(!part.first)
        } else {
            mtu
        };
        let len = u32::try_from(packet.payload.len()).ok();
        len.filter(|len| (shortest..=mtu).contains(len))
            .ok_or(Refusal::Invalid)
    }

    /// Takes a receive from the queue, unless one is in use already.
    pub(super) fn take_receive(&mut self, world: &mut impl ReceiveWorld) -> Result<(), Refusal> {
        if self.receive.is_none() {
            self.receive = Some(
                world
                    .next_receive(&mut self.sges)
                    .ok_or(Refusal::NoReceive)?,
            );
        }
        Ok(())
    }

    /// Places `bytes` at `offset` in the receive.
    pub(super) fn fill_receive(
        &self,
        offset: u32,
        bytes: &[u8],
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        let sges = self
            .receive
            .and_then(|receive| SgeList::new(&self.sges, receive.sges))
            .ok_or(Refusal::BadReceive(Status::LocalOperation))?;
        if offset.saturating_add(bytes.len() as u32) > sges.len().min(MAX_MESSAGE_LEN) {
            return Err(Refusal::BadReceive(Status::LocalLength));
        }
        sges.scatter(offset, bytes, world)
            .map_err(|_| Refusal::BadReceive(Status::LocalProtection))
    }

    /// Completes the receive with the message that `packet` ends.
    pub(super) fn deliver(
        &mut self,
        packet: &Packet<'_>,
        opcode: Opcode,
        len: u32,
        immediate: Option<[u8; 4]>,
        source: Option<Source>,
        world: &mut impl ReceiveWorld,
    ) {
        if let Some(receive) = self.receive.take() {
            world.complete_receive(Completion {
                len,
                immediate,
                solicited: packet.header.solicited,
                source,
                ..Completion::new(receive.id, opcode, Status::Success)
            });
        }
    }

    pub(super) fn fail_receive(&mut self, status: Status, world: &mut impl ReceiveWorld) {
        if let Some(receive) = self.receive.take() {
            world.complete_receive(Completion::new(receive.id, Opcode::Receive, status));
        }
    }

    /// Answers with a NAK. Any refusal but for a missing receive also fails the queue pair, which
    /// is reported by the receive in use, or else by an event.
    fn refuse(&mut self, psn: Psn, refusal: Refusal, world: &mut impl ReceiveWorld) {
        let (nak, status, event) = match refusal {
            Refusal::NoReceive => {
                world.count(Counter::RnrNaksSent);
                return self.nak(psn, Syndrome::NotReady(self.attributes.min_rnr_timer));
            }
            Refusal::Invalid => (
                Nak::InvalidRequest,
                Status::RemoteInvalidRequest,
                Event::InvalidRequest,
            ),
            Refusal::Forbidden => (Nak::Access, Status::LocalAccess, Event::AccessViolation),
            Refusal::BadReceive(Status::LocalLength) => {
                (Nak::InvalidRequest, Status::LocalLength, Event::Fatal)
            }
            Refusal::BadReceive(status) => (Nak::Operation, status, Event::Fatal),
        };
        world.fail(QpState::Error);
        match self.receive {
            Some(_) => self.fail_receive(status, world),
            None => world.raise(event),
        }
        self.nak(psn, Syndrome::Nak(nak));
    }

    fn nak(&mut self, psn: Psn, syndrome: Syndrome) {
        self.reply = Some(Reply {
            psn,
            content: Content::Verdict(syndrome),
        });
        self.nak_sent = true;
        self.ack_due = false;
    }
}
