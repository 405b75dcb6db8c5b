// SPDX-License-Identifier: GPL-2.0

//! Executing a request packet of a connection.

use super::{
    receive::arrival,
    reply::{Content, Reply},
    responder::Refusal,
    world::ReceiveWorld,
    Access, Completion, Inbound, Opcode, Responder, MAX_MESSAGE_LEN,
};
use crate::proto::{
    fifo::Storage,
    wire::{Body, Flush, Part, Psn, Range},
};

/// The message whose first packet has come, and whose last has not.
#[derive(Clone, Copy, Debug)]
pub(super) enum Partial {
    Send { placed: u32 },
    Write { target: Range, placed: u32 },
}

impl<S: Storage> Responder<S> {
    /// Executes the packet whose turn it is, and expects the PSN after it.
    pub(super) fn execute(
        &mut self,
        packet: &Inbound<'_>,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        let psn = packet.header.psn;
        let mut psns = packet.packets;
        match (packet.header.body, self.partial) {
            (Body::Send { part, .. }, _) => self.place_send(packet, part, None, world)?,
            (Body::SendInvalidate { first, key }, _) => {
                self.place_send(packet, Part { first, last: true }, Some(key), world)?;
            }
            (Body::Write { target, last, .. }, _) => {
                self.place_write(packet, target, last, world)?
            }
            (Body::Read(range), None) => {
                self.start_read(psn, range, world)?;
                self.history.add_read(range.key);
                psns = self.attributes.mtu.packets(range.len);
            }
            (Body::Atomic { key, address, op }, None) => {
                let word = self.authorise_word(key, address, Access::REMOTE_ATOMIC, world)?;
                let original = world.atomic(word, op)?;
                self.history.add_atomic(psn, original);
                self.reply = Some(Reply {
                    psn,
                    content: Content::Original(original),
                });
            }
            (
                Body::AtomicWrite {
                    key,
                    address,
                    value,
                },
                None,
            ) => {
                let word = self.authorise_word(key, address, Access::REMOTE_WRITE, world)?;
                world.store(word, value)?;
                self.reply = Some(Reply::done(psn));
            }
            (Body::Flush(flush), None) => {
                self.authorise_flush(flush, world)?;
                self.reply = Some(Reply::done(psn));
            }
            _ => return Err(Refusal::Invalid),
        }
        self.expected = psn.plus(psns);
        Ok(())
    }

    pub(super) fn start_read(
        &mut self,
        psn: Psn,
        range: Range,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        self.require_resources()?;
        self.authorise(range, Access::REMOTE_READ, world)?;
        let content = Content::Data {
            rest: range,
            first: true,
            replay: psn != self.expected,
        };
        self.reply = Some(Reply { psn, content });
        Ok(())
    }

    fn place_send(
        &mut self,
        packet: &Inbound<'_>,
        part: Part,
        invalidated: Option<u32>,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        let placed = match (part.first, self.partial) {
            (true, None) => 0,
            (false, Some(Partial::Send { placed })) => placed,
            _ => return Err(Refusal::Invalid),
        };
        let len = self.payload_len(packet, part)?;
        let end = placed.saturating_add(len);
        self.receive.take(world)?;
        self.receive.fill(placed, packet.payload, len, world)?;
        if let Some(key) = invalidated {
            world.invalidate(key)?;
        }
        self.partial = (!part.last).then_some(Partial::Send { placed: end });
        if part.last {
            let completion = Completion {
                invalidated,
                ..arrival(packet, Opcode::Receive, end)
            };
            self.receive.complete(completion, world);
        }
        Ok(())
    }

    fn place_write(
        &mut self,
        packet: &Inbound<'_>,
        target: Option<Range>,
        last: bool,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        let first = target.is_some();
        let notifies = packet.header.body.immediate().is_some();
        let (target, placed) = match (target, self.partial) {
            (Some(target), None) => {
                let verdict = self.authorise(target, Access::REMOTE_WRITE, world);
                // The receive reports the violation, but only a message's last packet shows that it has one.
                let has_receive = notifies && packet.packets == 1 && !packet.header.unreliable;
                if has_receive && verdict == Err(Refusal::Forbidden) {
                    let _ = self.receive.take(world);
                }
                verdict.map(|()| (target, 0))?
            }
            (None, Some(Partial::Write { target, placed })) => (target, placed),
            _ => return Err(Refusal::Invalid),
        };
        let len = self.payload_len(packet, Part { first, last })?;
        let end = placed.saturating_add(len);
        if end > target.len || last != (end == target.len) {
            return Err(Refusal::Invalid);
        }
        if notifies {
            self.receive.take(world)?;
        }
        if len != 0 {
            let piece = target.slice(placed, len);
            packet
                .payload
                .place(0, piece, Access::REMOTE_WRITE, world)?;
        }
        self.partial = (!last).then_some(Partial::Write {
            target,
            placed: end,
        });
        if notifies {
            self.receive
                .complete(arrival(packet, Opcode::ReceiveWrite, end), world);
        }
        Ok(())
    }

    /// The length of the payload, if it suits the number of packets and their place in the message.
    fn payload_len(&self, packet: &Inbound<'_>, part: Part) -> Result<u32, Refusal> {
        let (mtu, len) = (self.attributes.mtu, packet.len());
        let suits = match part.last {
            true => mtu.packets(len) == packet.packets && (part.first || len != 0),
            false => len == mtu.span(packet.packets),
        };
        suits.then_some(len).ok_or(Refusal::Invalid)
    }

    /// Checks that the peer may send requests that have a response of their own.
    fn require_resources(&self) -> Result<(), Refusal> {
        (self.attributes.max_dest_rd_atomic != 0)
            .then_some(())
            .ok_or(Refusal::Invalid)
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

    fn authorise_word(
        &self,
        key: u32,
        address: u64,
        access: Access,
        world: &mut impl ReceiveWorld,
    ) -> Result<Range, Refusal> {
        self.require_resources()?;
        if address % 8 != 0 {
            return Err(Refusal::Invalid);
        }
        let word = Range {
            key,
            address,
            len: 8,
        };
        self.authorise(word, access, world).map(|()| word)
    }

    /// There is nothing more to a FLUSH. What the CPU has written is visible already, and a region
    /// that allows a FLUSH to persistence makes each write persist at once.
    fn authorise_flush(&self, flush: Flush, world: &mut impl ReceiveWorld) -> Result<(), Refusal> {
        self.require_resources()?;
        let access = Access::for_flush(flush.placement);
        if flush.placement == 0 || !self.attributes.access.contains(access) {
            return Err(Refusal::Invalid);
        }
        let allowed = match flush.whole_region || flush.range.len == 0 {
            true => world.check_key(flush.range.key, access),
            false => world.check(flush.range, access),
        };
        Ok(allowed?)
    }
}
