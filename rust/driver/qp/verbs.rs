// SPDX-License-Identifier: GPL-2.0

//! The verbs of an existing QP, and the posts of kernel clients in particular.

use kernel::{prelude::*, transmute::AsBytes};

use super::{Qp, QpOwner};
use crate::{
    driver::{
        abi::{sge_count, RecvWqe, SendWqe},
        failures::errno_of,
        link::{Endpoint, Link},
        ring,
    },
    proto::{
        limits::Limits,
        reason::{Attribute, Reason},
        scheduling::Wakeup,
        transport::{QpState, MAX_INLINE},
        wire::{mad::QP0, Gid},
    },
    sys::{
        compat::smp_mb,
        verbs::{DriverDetails, ModifyQp, Numbered, QpDescription, QueuePair, SendWr},
    },
};

impl Qp {
    /// Adds a kernel client's WQE to the send queue, with its SGEs or inline data.
    fn push_send(&self, wqe: &SendWqe, data: &[u8]) -> Result<(), Reason> {
        let state = self.state();
        if !state.takes_sends() {
            return Err(Reason::PostedTooEarly { state });
        }
        if self.number() == QP0 && self.refuses_smp(data) {
            return Err(Reason::Injected {
                errno: errno_of(EIO),
            });
        }
        let mut posting = self.posting.lock();
        let Some(posting) = &mut *posting else {
            return ring::post(None, wqe.as_bytes(), data);
        };
        ring::post(Some(&mut posting.sends), wqe.as_bytes(), data)?;
        posting.chain = posting.chain.saturating_add(1);
        Ok(())
    }

    /// Posts a WR with a copy of its data. The function is never inlined, so that other WRs do not
    /// pay for its buffer on the stack.
    #[inline(never)]
    fn post_inline(&self, request: &SendWr<'_>) -> Result<(), Reason> {
        let mut buffer = [0; MAX_INLINE as usize];
        let data = request.payload.copy_inline(&mut buffer)?;
        Attribute::MaxInlineData.check(data.len() as u32, 0..=self.capacity.max_inline_data)?;
        self.push_send(&SendWqe::new(request, 0, data.len() as u32), data)
    }
}

impl Numbered for QpOwner {
    fn number(&self) -> u32 {
        self.qp.number()
    }
}

impl QueuePair<Reason> for QpOwner {
    fn query_attr(&self) -> QpDescription {
        self.qp.query()
    }

    fn fill_res_entry(&self, details: &mut DriverDetails) -> Result {
        self.qp.fill_res_entry(details)
    }

    fn modify(&self, change: &ModifyQp) -> Result<(), Reason> {
        self.qp.modify(change)
    }

    fn attach(&self, group: Gid) -> Result<(), Reason> {
        let hca = &self.qp.hca;
        let netdev = hca.link.netdev().map(|netdev| &**netdev);
        // IPoIB cannot work without multicast, so a profile limits only that of programs.
        let limits = if self.qp.from_user {
            &hca.limits
        } else {
            &Limits::MOST
        };
        hca.groups
            .attach(netdev, group, self.number(), self.qp.handle(), limits)
    }

    fn detach(&self, group: Gid) -> Result<(), Reason> {
        let hca = &self.qp.hca;
        hca.groups
            .detach(group, self.number(), &hca.registry.reclaimer)
    }

    fn ring_doorbell(&self) -> Result<(), Reason> {
        self.qp.ring_doorbell()
    }

    fn post_send(&self, request: &SendWr<'_>) -> Result<(), Reason> {
        let Some(sges) = request.payload.sges() else {
            return self.qp.post_inline(request);
        };
        Attribute::NumSge.check(sge_count(sges), 0..=self.qp.capacity.max_send_sge)?;
        self.qp
            .push_send(&SendWqe::new(request, sge_count(sges), 0), sges)
    }

    fn sends_posted(&self) {
        self.qp.sends_posted();
    }

    fn post_receive(&self, wr_id: u64, sges: &[u8]) -> Result<(), Reason> {
        let (qp, num_sge) = (&*self.qp, sge_count(sges));
        if qp.srq.is_some() {
            return Err(Reason::InvalidValue {
                attribute: Attribute::Srq,
                value: 0,
            });
        }
        Attribute::NumSge.check(num_sge, 0..=qp.capacity.max_recv_sge)?;
        if let state @ QpState::Reset = qp.state() {
            return Err(Reason::PostedTooEarly { state });
        }
        let mut posting = qp.posting.lock();
        let receives = (*posting).as_mut().map(|posting| &mut posting.receives);
        ring::post(receives, RecvWqe::new(wr_id, num_sge).as_bytes(), sges)?;
        drop(posting);
        // Either we see the error state, or the flush that it causes sees this WQE.
        smp_mb();
        for &role in Wakeup::ReceivePosted(qp.state()).tasks() {
            qp.schedule(role);
        }
        Ok(())
    }
}
