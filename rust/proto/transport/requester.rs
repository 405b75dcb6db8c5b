// SPDX-License-Identifier: GPL-2.0

//! The requester: turns send requests into packets.

use super::{
    messages::Message,
    outbound::{send_run, Payload},
    sender::Timer,
    world::{spend, SendError, SendWorld},
    KeyChange, Operation, Outbound, QpState, Sender, Service, Status, Step,
};
use crate::proto::{
    fifo::Storage,
    wire::{mad::GENERAL_QP, Body, Header, Part, Range},
};

/// Marks a Q_Key in a request that stands for the queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

impl<S: Storage> Sender<S> {
    /// Runs the requester: sends up to `budget` packets.
    pub fn request(&mut self, world: &mut impl SendWorld, budget: usize) -> Step {
        self.attributes.load_pkey(self.attributes.pkey_index, world);
        let mut more = spend(budget, |left| self.send_next(left, world));
        more |= self.settle(world, budget);
        self.step(more)
    }

    /// Sends up to `budget` packets from the cursor on, unless something holds them back, and returns
    /// how many.
    fn send_next(&mut self, budget: u32, world: &mut impl SendWorld) -> Option<u32> {
        let state = world.state();
        if !state.sends() || matches!(self.timer, Timer::NotReady(_)) {
            return None;
        }
        if self.cursor == self.messages.queue.len() && state == QpState::ReadyToSend {
            self.take_request(world)?;
        }
        let message = self.messages.queue.get(self.cursor)?;
        if let (Operation::Local(change), None) = (&message.request.operation, message.failure) {
            return self.change_keys(*message, *change, world).map(|()| 0);
        }
        if let (Operation::Datagram { to, .. }, GENERAL_QP) =
            (&message.request.operation, self.attributes.number)
        {
            self.attributes.load_pkey(to.pkey_index, world);
        }
        let index = self.window.next().since(message.first_psn);
        if message.failure.is_some() || !self.may_send(message, index, message.psns_at(index)) {
            return None;
        }

        let (fetches, end_psn) = (message.request.operation.fetches(), message.end_psn());
        let left = message.packets.saturating_sub(index);
        let (most, middles) = match index {
            _ if fetches => (1, 0),
            0 => (left, 0),
            _ => (left, left.saturating_sub(1).min(self.until_ack_request())),
        };
        let most = most.min(self.window.room()).min(budget);
        // A qdisc may drop part of a GSO buffer, or refuse one of which a part has left. Only a
        // reliable connection could find out which.
        let singly = self.attributes.service != Service::Reliable
            || !self.gso.allows(self.window.in_flight());
        let run = |packets| {
            let run = self.run(message, index, packets)?;
            Some(Outbound { singly, ..run })
        };
        let (packets, ack_requested) =
            match send_run(world, self.attributes.mtu, most, middles, run) {
                Ok(sent) => sent,
                Err(error) => {
                    self.messages.queue.get_mut(self.cursor)?.failure = match error {
                        SendError::Busy => None,
                        SendError::Fault => Some(Status::LocalProtection),
                        SendError::BadHandle => Some(Status::LocalOperation),
                    };
                    return None;
                }
            };

        let psns = if fetches {
            message.psns_at(index)
        } else {
            packets
        };
        self.window.sent(psns, ack_requested);
        if fetches {
            self.fetches = self.fetches.saturating_add(1);
        }
        if self.window.next() == end_psn {
            self.cursor = self.cursor.saturating_add(1);
        }
        match self.attributes.service {
            Service::Reliable if self.timer == Timer::Off => self.restart_ack_timer(world.now()),
            Service::Reliable => {}
            Service::Unreliable | Service::Datagram => self.advance(psns, world),
        }
        Some(packets)
    }

    fn until_ack_request(&self) -> u32 {
        match self.attributes.service {
            Service::Reliable => self.window.until_ack_request(),
            Service::Unreliable | Service::Datagram => u32::MAX,
        }
    }

    /// Carries out the local operation at the cursor, unless that was done before a rewind.
    fn change_keys(
        &mut self,
        message: Message,
        change: KeyChange,
        world: &mut impl SendWorld,
    ) -> Option<()> {
        if !message.performed {
            // An earlier message may have to be resent, and would need the key that this removes.
            let removes = matches!(change, KeyChange::Invalidate(_));
            if (removes && self.cursor > 0) || (message.request.fence && self.fetches > 0) {
                return None;
            }
            let message = self.messages.queue.get_mut(self.cursor)?;
            if world.change(&change).is_err() {
                message.failure = Some(match change {
                    KeyChange::Bind(_) => Status::Bind,
                    _ => Status::LocalOperation,
                });
                return None;
            }
            message.performed = true;
        }
        self.cursor = self.cursor.saturating_add(1);
        self.retire_performed(world);
        Some(())
    }

    fn may_send(&self, message: &Message, index: u32, psns: u32) -> bool {
        let fenced = message.request.fence && index == 0 && self.fetches > 0;
        let too_deep =
            message.request.operation.fetches() && self.fetches >= self.attributes.max_rd_atomic;
        !fenced && !too_deep && self.window.admits(psns)
    }

    /// The `packets` from `index` on of the message at the cursor.
    #[inline]
    fn run(&self, message: &Message, index: u32, packets: u32) -> Option<Outbound<'_>> {
        let psns = message.psns_at(index).max(packets);
        let mtu = self.attributes.mtu;
        let offset = mtu.span(index);
        let part = Part {
            first: index == 0,
            last: index.saturating_add(psns) == message.packets,
        };
        let len = if part.last {
            message.len.saturating_sub(offset)
        } else {
            mtu.span(packets)
        };
        let data = self.messages.payload(self.cursor, offset, len);
        let remote = |key, address| Range {
            key,
            address,
            len: message.len,
        };
        let solicited = message.request.solicited && part.last;

        let (body, payload, solicited) = match message.request.operation {
            Operation::Send { immediate } => (Body::Send { part, immediate }, data, solicited),
            Operation::Write {
                key,
                address,
                immediate,
            } => {
                let target = part.first.then(|| remote(key, address));
                let body = Body::Write {
                    target,
                    last: part.last,
                    immediate,
                };
                (body, data, solicited && immediate.is_some())
            }
            Operation::Read { key, address } => {
                let range = remote(key, address).slice(offset, mtu.span(psns));
                (Body::Read(range), Payload::NONE, false)
            }
            Operation::Atomic { key, address, op } => {
                (Body::Atomic { key, address, op }, Payload::NONE, false)
            }
            Operation::Datagram { to, immediate } => {
                let body = Body::Datagram {
                    qkey: if to.qkey & OWN_QKEY == 0 {
                        to.qkey
                    } else {
                        self.attributes.qkey
                    },
                    source_qp: self.attributes.number,
                    immediate,
                };
                let header = Header {
                    dest_qp: to.qp,
                    solicited,
                    ..self.attributes.header(self.window.next(), body)
                };
                let mut packet = Outbound::new(header, 1, data);
                packet.handle = Some(to.handle);
                packet.checksums = to.checksums;
                return Some(packet);
            }
            Operation::SendInvalidate { key } if part.last => (
                Body::SendInvalidate {
                    first: part.first,
                    key,
                },
                data,
                solicited,
            ),
            Operation::SendInvalidate { .. } => (
                Body::Send {
                    part,
                    immediate: None,
                },
                data,
                false,
            ),
            Operation::Flush(flush) => (Body::Flush(flush), Payload::NONE, false),
            Operation::AtomicWrite { key, address } => {
                let value = self.messages.inline(self.cursor)?;
                (
                    Body::AtomicWrite {
                        key,
                        address,
                        value,
                    },
                    Payload::NONE,
                    false,
                )
            }
            Operation::Local(_) | Operation::Invalid => return None,
        };
        let wants_ack =
            part.last || message.request.operation.fetches() || packets > self.until_ack_request();
        let header = Header {
            solicited,
            ack_request: wants_ack && self.attributes.service == Service::Reliable,
            ..self.attributes.header(self.window.next(), body)
        };
        Some(Outbound::new(header, packets, payload))
    }
}
