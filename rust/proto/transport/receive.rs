// SPDX-License-Identifier: GPL-2.0

//! The receive that a responder is filling.

use super::{
    inbound::Carried, responder::Refusal, sge::SgeList, world::ReceiveWorld, Completion, Inbound,
    Opcode, ReceiveRequest, Status, MAX_MESSAGE_LEN, SGE_LEN,
};
use crate::proto::{counter::Counter, fifo::Storage};

/// The request that has been taken from the receive queue, with its scatter/gather entries.
pub(super) struct Receive<S: Storage> {
    request: Option<ReceiveRequest>,
    sges: S::Array<u8>,
}

/// The completion for a message of `len` bytes that `packet` ends, but for the receive's id.
pub(super) fn arrival(packet: &Inbound<'_>, opcode: Opcode, len: u32) -> Completion {
    Completion {
        len,
        immediate: packet.header.body.immediate(),
        solicited: packet.header.solicited,
        ..Completion::new(0, opcode)
    }
}

impl<S: Storage> Receive<S> {
    pub(super) fn new(max_sges: u32) -> Result<Self, S::Error> {
        Ok(Self {
            request: None,
            sges: S::array(0, (max_sges as usize).saturating_mul(SGE_LEN))?,
        })
    }

    pub(super) fn is_taken(&self) -> bool {
        self.request.is_some()
    }

    /// Takes a request from the queue, unless one is in use already.
    #[inline(always)]
    pub(super) fn take(&mut self, world: &mut impl ReceiveWorld) -> Result<(), Refusal> {
        self.take_for(0, world)
    }

    /// Like [`Self::take`], but a request with room for fewer than `len` bytes stays in the queue.
    #[inline(always)]
    pub(super) fn take_for(
        &mut self,
        len: u32,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        let mut is_short = false;
        if self.request.is_none() {
            self.request = world.next_receive(&mut self.sges, |request, sges| {
                is_short = len != 0
                    && SgeList::new(sges, request.sges).is_some_and(|sges| sges.len() < len);
                !is_short
            });
            if let Some(status) = self.request.and_then(|_| world.injected_failure()) {
                return Err(Refusal::BadReceive(status));
            }
        }
        match self.request {
            Some(_) => Ok(()),
            None if is_short => Err(Refusal::Invalid),
            None if world.awaits_receive() => Err(Refusal::Later),
            None => Err(Refusal::NotReady),
        }
    }

    /// Places `len` bytes at `offset`.
    pub(super) fn fill(
        &self,
        offset: u32,
        from: Carried<'_>,
        len: u32,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Refusal> {
        let sges = self
            .request
            .and_then(|request| SgeList::new(&self.sges, request.sges))
            .ok_or(Refusal::BadReceive(Status::LocalOperation))?;
        if offset.saturating_add(len) > sges.len().min(MAX_MESSAGE_LEN) {
            return Err(Refusal::BadReceive(Status::LocalLength));
        }
        sges.scatter(offset, from, len, world)
            .map_err(|fault| Refusal::of(fault, Refusal::BadReceive(Status::LocalProtection)))
    }

    pub(super) fn complete(&mut self, completion: Completion, world: &mut impl ReceiveWorld) {
        let Some(ReceiveRequest { id, .. }) = self.request.take() else {
            return;
        };
        if completion.opcode == Opcode::Receive {
            world.count(Counter::Receives);
        }
        world.complete_receive(Completion { id, ..completion });
    }

    pub(super) fn fail(&mut self, status: Status, world: &mut impl ReceiveWorld) {
        self.complete(Completion::failed(0, status), world);
    }

    pub(super) fn forget(&mut self) {
        self.request = None;
    }
}
