// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues (SRQs).

use kernel::{prelude::*, sync::Arc, transmute::AsBytes, uaccess::UserSlice};

use super::{
    abi::{sge_count, RecvWqe},
    failures::kernel_error,
    quota::Share,
    ring::{allocate_ring, post, share_ring, Consumer, Producer, Ring},
};
use crate::{
    proto::{
        limits::Limits,
        reason::{Attribute, Reason},
        transport::RecvWr,
    },
    sys::{
        compat::{new_spinlock_irq, SpinLockIrq},
        verbs::{SharedReceiveQueue, SrqAttr, Upcalls, UserCall},
    },
};

#[pin_data]
pub(crate) struct Srq {
    pub(super) pd: u64,
    pub(super) sges: u32,
    max_depth: u32,
    can_resize: bool,
    upcalls: Upcalls,
    /// The lock keeps interrupts off, because kernel clients may post with them off.
    #[pin]
    state: SpinLockIrq<State>,
    _share: Share,
}

struct State {
    consumer: Consumer,
    /// The end of the ring that a kernel client posts to.
    producer: Option<Producer>,
    limit: u32,
}

fn allocate(depth: u32, sges: u32, max_depth: u32) -> Result<Ring, Reason> {
    Attribute::MaxWr.check(depth, 1..=max_depth)?;
    allocate_ring(depth, RecvWqe::len_with(sges))
}

impl Srq {
    pub(super) fn new(
        pd: u64,
        least: SrqAttr,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
        share: Share,
        limits: &Limits,
    ) -> Result<Arc<Self>, Reason> {
        let sges = least.max_sge.max(1);
        let (max_depth, can_resize) = (limits.max_srq_wr, limits.srq_resize);
        Attribute::MaxSge.check(sges, 0..=limits.max_srq_sge)?;
        let ring = allocate(least.max_wr, sges, max_depth)?;
        let state = State {
            consumer: ring.consumer().holding(max_depth),
            producer: user.is_none().then(|| ring.producer()),
            limit: least.srq_limit,
        };
        if let Some(user) = user {
            // The response struct goes on with an XRC SRQ number, which stays zero.
            let mapping = share_ring(&ring, user)?;
            user.respond(&mapping).map_err(kernel_error)?;
        }
        Arc::pin_init(
            pin_init!(Self { pd, sges, max_depth, can_resize, upcalls, state <- new_spinlock_irq!(state), _share: share }),
            GFP_KERNEL_ACCOUNT,
        )
        .map_err(kernel_error)
    }

    /// Copies the receive WQE at `position`, and its SGEs to `sges`.
    pub(super) fn peek(&self, position: u32, sges: &mut [u8]) -> Option<RecvWr> {
        RecvWqe::peek(&self.state.lock().consumer, position, sges)
    }

    /// Takes the next receive WQE if it `suits`, and copies its SGEs to `sges`. Raises
    /// `SRQ_LIMIT_REACHED` when fewer WQEs than the limit remain.
    pub(super) fn take(
        &self,
        sges: &mut [u8],
        suits: impl FnOnce(&RecvWr, &[u8]) -> bool,
    ) -> Option<RecvWr> {
        let mut state = self.state.lock();
        let request = RecvWqe::take(&mut state.consumer, sges, suits)?;
        if state.consumer.unread() < state.limit {
            state.limit = 0;
            self.upcalls.limit_reached();
        }
        Some(request)
    }
}

impl SharedReceiveQueue<Reason> for Arc<Srq> {
    fn query_attr(&self) -> SrqAttr {
        let state = self.state.lock();
        SrqAttr {
            max_wr: state.consumer.capacity(),
            max_sge: self.sges,
            srq_limit: state.limit,
        }
    }

    fn modify(
        &self,
        depth: Option<u32>,
        limit: Option<u32>,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<(), Reason> {
        Attribute::SrqResize.require(self.can_resize || depth.is_none())?;
        let ring = depth
            .map(|depth| allocate(depth, self.sges, self.max_depth))
            .transpose()?;
        if let Some((ring, user)) = ring.as_ref().zip(user) {
            // `modify_srq` has no response, so the command says where to put the mapping.
            let mapping = share_ring(ring, user)?;
            let address = user.command::<u64>().map_err(kernel_error)?;
            UserSlice::new(UserPtr::from_addr(address as usize), size_of_val(&mapping))
                .writer()
                .write(&mapping)
                .map_err(kernel_error)?;
        }

        // The old consumer is declared before the guard, so that its ring is freed after unlocking.
        let _old;
        let mut state = self.state.lock();
        let limit = limit.unwrap_or(state.limit);
        Attribute::SrqLimit.check(limit, 0..=depth.unwrap_or(state.consumer.capacity()))?;
        if let Some((ring, depth)) = ring.as_ref().zip(depth) {
            let producer = state
                .consumer
                .move_to(ring, depth)
                .ok_or(Reason::ResizeBelowContents { entries: depth })?;
            let producer = state.producer.is_some().then_some(producer);
            let consumer = ring.consumer().holding(self.max_depth);
            state.producer = producer;
            _old = core::mem::replace(&mut state.consumer, consumer);
        }
        state.limit = limit;
        Ok(())
    }

    fn post(&self, wr_id: u64, sges: &[u8]) -> Result<(), Reason> {
        let num_sge = sge_count(sges);
        Attribute::NumSge.check(num_sge, 0..=self.sges)?;
        let wqe = RecvWqe::new(wr_id, num_sge);
        post(self.state.lock().producer.as_mut(), wqe.as_bytes(), sges)
    }
}
