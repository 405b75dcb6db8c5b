// SPDX-License-Identifier: GPL-2.0

//! The requester: turns send WQEs into request packets.

use super::{
    context::{spend, SendContext, SendError},
    outbound::{TxPayload, MAX_TRAIN_LEN},
    sender::Timer,
    wqes::ActiveWqe,
    LocalOp, Operation, Outbound, QpState, Sender, Service, Step, WcStatus,
};
use crate::proto::{
    fifo::Storage,
    reason::Reason,
    wire::{mad::QP1, Body, Header, Part, Reth},
};

/// A Q_Key with this bit set in a WR stands for the QP's own Q_Key (IBA 10.2.5).
const OWN_QKEY: u32 = 1 << 31;

impl<S: Storage> Sender<S> {
    /// Runs one step of the requester: sends up to `budget` packets.
    pub fn request(&mut self, ctx: &mut impl SendContext, budget: usize) -> Step {
        self.attributes.load_pkey(self.attributes.pkey_index, ctx);
        let mut more = spend(budget, |left| self.send_next(left, ctx));
        more |= self.settle(ctx, budget);
        self.step(more)
    }

    /// Sends up to `budget` packets of the WQE at the cursor, and returns how many. Returns `None`
    /// if there is no WQE, or if it has to wait.
    fn send_next(&mut self, budget: u32, ctx: &mut impl SendContext) -> Option<u32> {
        let state = ctx.state();
        if !state.sends() || matches!(self.timer, Timer::Rnr(_)) {
            return None;
        }
        if self.cursor == self.wqes.queue.len() && state == QpState::ReadyToSend {
            self.take_wqe(ctx)?;
        }
        let wqe = self.wqes.queue.get(self.cursor)?;
        if matches!(self.failed, Some((position, _)) if position == self.cursor) {
            return None;
        }
        if let Operation::Local(change) = &wqe.request.operation {
            return self.change_keys(*wqe, *change, ctx).map(|()| 0);
        }
        if let (Operation::Datagram { to, .. }, QP1) =
            (&wqe.request.operation, self.attributes.number)
        {
            self.attributes.load_pkey(to.pkey_index, ctx);
        }
        let index = self.window.next().since(wqe.first_psn);
        if !self.may_send(wqe, index, wqe.psns_at(index)) {
            return None;
        }

        let (is_rd_atomic, end_psn) = (wqe.request.operation.is_rd_atomic(), wqe.end_psn());
        let left = wqe.packets.saturating_sub(index);
        let longest = self.attributes.mtu.packets(MAX_TRAIN_LEN);
        let packets = match is_rd_atomic {
            true => 1,
            false => left.min(longest).min(self.window.room()).max(1),
        };
        let mut train = self.train(wqe, index, packets)?;
        // A qdisc may drop part of a GSO buffer, or refuse one of which a part has left. Only RC
        // could find out which packets were lost.
        train.singly =
            self.attributes.service != Service::Rc || !self.gso.allows(self.window.in_flight());
        train.may_overtake = self.window.in_flight() == 0;
        if packets > 1 {
            train.until_ack_request = self.until_ack_request();
            let middles = left.saturating_sub(1).min(train.until_ack_request);
            train.alike = if index == 0 {
                1
            } else {
                middles.min(budget).max(1)
            };
        }
        let packets = match ctx.send(&train) {
            Ok(packets) => packets,
            Err(error) => {
                let verdict = match error {
                    SendError::Busy => return None,
                    SendError::Fault(reason) => (WcStatus::LocalProtection, reason),
                    SendError::BadAh => (WcStatus::LocalOperation, Reason::BadAh),
                };
                self.failed = Some((self.cursor, verdict));
                return None;
            }
        };

        let ack_requested = train.requests_ack(packets);
        let psns = if is_rd_atomic {
            wqe.psns_at(index)
        } else {
            packets
        };
        self.window.sent(psns, ack_requested, ctx.now());
        if is_rd_atomic {
            self.rd_atomic_in_flight = self.rd_atomic_in_flight.saturating_add(1);
        }
        if self.window.next() == end_psn {
            self.cursor = self.cursor.saturating_add(1);
        }
        match self.attributes.service {
            Service::Rc if self.timer == Timer::Off => self.restart_ack_timer(ctx.now()),
            Service::Rc => {}
            Service::Uc | Service::Ud => self.advance(psns, ctx),
        }
        Some(packets)
    }

    fn until_ack_request(&self) -> u32 {
        match self.attributes.service {
            Service::Rc => self.window.until_ack_request(),
            Service::Uc | Service::Ud => u32::MAX,
        }
    }

    /// Executes the fast registration, MW bind or local invalidate at the cursor, unless that was
    /// done before a rewind.
    fn change_keys(
        &mut self,
        wqe: ActiveWqe,
        change: LocalOp,
        ctx: &mut impl SendContext,
    ) -> Option<()> {
        if !wqe.performed {
            // An invalidate waits for all earlier WQEs, as with the local invalidate fence (IBA
            // 10.6.5.1), since one of them may have to be resent and would need the key.
            let removes = matches!(change, LocalOp::Invalidate(_));
            if (removes && self.cursor > 0) || (wqe.request.fence && self.rd_atomic_in_flight > 0) {
                return None;
            }
            let wqe = self.wqes.queue.get_mut(self.cursor)?;
            if let Err(reason) = ctx.change(&change) {
                let status = match change {
                    LocalOp::Bind(_) => WcStatus::Bind,
                    _ => WcStatus::LocalOperation,
                };
                self.failed = Some((self.cursor, (status, reason)));
                return None;
            }
            wqe.performed = true;
        }
        self.cursor = self.cursor.saturating_add(1);
        self.retire_performed(ctx);
        Some(())
    }

    /// Returns whether the PSN window, `max_rd_atomic` and the fence let the WQE's packet at
    /// `index` go. A fenced WQE waits for all earlier READs and atomics (IBA 10.8.3.3).
    fn may_send(&self, wqe: &ActiveWqe, index: u32, psns: u32) -> bool {
        let fenced = wqe.request.fence && index == 0 && self.rd_atomic_in_flight > 0;
        let too_deep = wqe.request.operation.is_rd_atomic()
            && self.rd_atomic_in_flight >= self.attributes.max_rd_atomic;
        !fenced && !too_deep && self.window.admits(psns)
    }

    /// Builds the headers for `packets` of the WQE at the cursor, from its packet `index` on.
    #[inline]
    fn train(&self, wqe: &ActiveWqe, index: u32, packets: u32) -> Option<Outbound<'_>> {
        let psns = wqe.psns_at(index).max(packets);
        let mtu = self.attributes.mtu;
        let offset = mtu.span(index);
        let part = Part {
            first: index == 0,
            last: index.saturating_add(psns) == wqe.packets,
        };
        let len = if part.last {
            wqe.len.saturating_sub(offset)
        } else {
            mtu.span(packets)
        };
        let data = self.wqes.payload(self.cursor, offset, len);
        let remote = |rkey, address| Reth {
            key: rkey,
            address,
            len: wqe.len,
        };
        let solicited = wqe.request.solicited && part.last;

        let (body, payload, solicited) = match wqe.request.operation {
            Operation::Send { immediate } => (Body::Send { part, immediate }, data, solicited),
            Operation::Write {
                rkey,
                address,
                immediate,
            } => {
                let reth = part.first.then(|| remote(rkey, address));
                let body = Body::Write {
                    reth,
                    last: part.last,
                    immediate,
                };
                (body, data, solicited && immediate.is_some())
            }
            Operation::Read { rkey, address } => {
                let reth = remote(rkey, address).slice(offset, mtu.span(psns));
                (Body::Read(reth), TxPayload::NONE, false)
            }
            Operation::Atomic { rkey, address, op } => {
                (Body::Atomic { rkey, address, op }, TxPayload::NONE, false)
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
                packet.ah = Some(to.ah);
                packet.checksums = to.checksums;
                return Some(packet);
            }
            Operation::SendInvalidate { rkey } if part.last => (
                Body::SendInvalidate {
                    first: part.first,
                    rkey,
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
            Operation::Flush(flush) => (Body::Flush(flush), TxPayload::NONE, false),
            Operation::AtomicWrite { rkey, address } => {
                let value = self.wqes.inline(self.cursor)?;
                (
                    Body::AtomicWrite {
                        rkey,
                        address,
                        value,
                    },
                    TxPayload::NONE,
                    false,
                )
            }
            Operation::Local(_) | Operation::Invalid => return None,
        };
        let wants_ack =
            part.last || wqe.request.operation.is_rd_atomic() || packets > self.until_ack_request();
        let header = Header {
            solicited,
            ack_request: wants_ack && self.attributes.service == Service::Rc,
            ..self.attributes.header(self.window.next(), body)
        };
        Some(Outbound::new(header, packets, payload))
    }
}
