// SPDX-License-Identifier: GPL-2.0

//! Completion queues (CQs): writing CQEs, completion events and overruns.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
    transmute::AsBytes,
};

use super::{
    abi::Cqe,
    environment::Accounted,
    failures::kernel_error,
    quota::Share,
    ring::{allocate_ring, share_ring, Producer, Ring},
};
use crate::{
    proto::{
        fifo::Fifo,
        reason::{Attribute, Reason},
        transport::{WcStatus, WorkCompletion},
        wire::Network,
    },
    sys::{
        compat::{new_spinlock_irq, SpinLockIrq},
        net::Family,
        verbs::{CompletionQueue, CqInitAttr, Notify, Upcalls, UserCall, Wc, WcArray},
    },
};

#[pin_data]
pub(crate) struct Cq {
    upcalls: Upcalls,
    ignores_overrun: bool,
    /// The CQEs that the outstanding WRs of checked QPs will have.
    promised: Atomic<u32>,
    max_entries: u32,
    /// The lock keeps interrupts off, because kernel clients may poll with them off.
    #[pin]
    state: SpinLockIrq<State>,
    _share: Share,
}

struct State {
    entries: Entries,
    armed: Option<Notify>,
    /// The CQ has overrun. A CQE has been lost, so no later one may be written.
    overflowed: bool,
}

enum Entries {
    /// A ring of CQEs, which user space polls itself.
    User(Producer),
    /// A kernel client's work completions, each with the handle that leads to its `ib_qp`.
    Kernel(Fifo<(WorkCompletion, Upcalls), Accounted>),
}

/// The error for a CQE that did not fit its CQ.
pub(super) struct Overflow;

impl Entries {
    fn len(&self) -> u32 {
        match self {
            Self::User(ring) => ring.len(),
            Self::Kernel(queue) => queue.len() as u32,
        }
    }
}

fn check_size(entries: u32, max_entries: u32) -> Result<(), Reason> {
    Attribute::Cqe.check(entries, 1..=max_entries)
}

fn allocate_user_ring(entries: u32, user: &mut UserCall<'_>) -> Result<Ring, Reason> {
    let ring = allocate_ring(entries, size_of::<Cqe>())?;
    let mapping = share_ring(&ring, user)?;
    user.respond(&mapping).map_err(kernel_error)?;
    Ok(ring)
}

/// Returns a work completion in the form that kernel clients get.
fn ib_wc(completion: &WorkCompletion) -> Wc {
    let source = completion.source();
    let link = source.link;
    Wc {
        wr_id: completion.wr_id,
        status: completion.status as u32,
        vendor_err: completion.vendor_err.into(),
        opcode: completion.opcode as u32,
        byte_len: completion.byte_len,
        immediate: completion.immediate,
        invalidated_rkey: completion.invalidated_rkey,
        src_qp: source.qp,
        pkey_index: source.pkey_index,
        has_grh: source.has_grh,
        checksums_good: source.checksums_good,
        port: link.port,
        slid: link.slid.0,
        sl: link.sl,
        path_bits: link.path_bits,
        vlan: link.vlan,
        family: link.network.map(|network| match network {
            Network::Ipv4 => Family::Ipv4,
            Network::Ipv6 => Family::Ipv6,
        }),
    }
}

impl Cq {
    pub(super) fn new(
        init: CqInitAttr,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
        share: Share,
        max_entries: u32,
    ) -> Result<Arc<Self>, Reason> {
        let (entries, ignores_overrun) = (init.entries, init.ignores_overrun);
        check_size(entries, max_entries)?;
        let entries = match user {
            Some(user) => Entries::User(
                allocate_user_ring(entries, user)?
                    .producer()
                    .holding(max_entries),
            ),
            None => Entries::Kernel(Fifo::new(entries as usize)?),
        };
        let state = State {
            entries,
            armed: None,
            overflowed: false,
        };
        Arc::pin_init(
            pin_init!(Self { upcalls, ignores_overrun, max_entries, promised: Atomic::new(0), state <- new_spinlock_irq!(state), _share: share }),
            GFP_KERNEL_ACCOUNT,
        ).map_err(kernel_error)
    }

    /// Returns how many CQEs the CQ can hold.
    pub(super) fn entries(&self) -> u32 {
        match &self.state.lock().entries {
            Entries::User(ring) => ring.capacity(),
            Entries::Kernel(queue) => queue.len().saturating_add(queue.room()) as u32,
        }
    }

    /// Replaces the `old` number of CQEs that one work queue has promised by the `new` one. Fails if
    /// that has grown, and the CQ cannot hold all that is promised and all that is not yet polled.
    pub(super) fn promise(&self, old: u32, new: u32) -> Result<(), Reason> {
        let change = new.wrapping_sub(old);
        let before = self.promised.fetch_add(change, Full).wrapping_add(change);
        if new <= old || self.ignores_overrun {
            return Ok(());
        }
        // A promise ends before its CQE is written, so the lesser count has none that is in the CQ.
        let unpolled = self.state.lock().entries.len();
        let needed = before
            .min(self.promised.load(Relaxed))
            .saturating_add(unpolled);
        match self.entries() {
            capacity if needed > capacity => Err(Reason::CqTooSmall { needed, capacity }),
            _ => Ok(()),
        }
    }

    /// Returns how many of the oldest `most` CQEs that a program has not polled are of the QP
    /// `number`, apart from flushes.
    pub(super) fn unpolled(&self, number: u32, most: u32) -> u32 {
        let peek = |position| match &self.state.lock().entries {
            Entries::User(ring) => ring.peek::<Cqe>(position),
            Entries::Kernel(_) => None,
        };
        let is_own = |cqe: &Cqe| cqe.qp == number && cqe.status != WcStatus::Flushed as u32;
        (0..most).map_while(peek).filter(is_own).count() as u32
    }

    /// Returns whether a program has yet to poll a CQE.
    pub(super) fn has_unpolled(&self) -> bool {
        matches!(&self.state.lock().entries, Entries::User(ring) if !ring.is_empty())
    }

    /// Puts the CQ into the overrun state and raises `CQ_ERR`, for a fault rule. Any context may
    /// call this.
    pub(super) fn overflow(&self) {
        if !core::mem::replace(&mut self.state.lock().overflowed, true) {
            self.upcalls.overflow();
        }
    }

    /// Writes a CQE for the QP `number`, and raises the completion event if the CQ is armed for it.
    ///
    /// A full CQ overruns and raises `CQ_ERR`, unless it was created to ignore overruns.
    pub(super) fn write_cqe(
        &self,
        completion: WorkCompletion,
        number: u32,
        qp: &Upcalls,
    ) -> Result<(), Overflow> {
        let mut state = self.state.lock();
        if state.overflowed {
            return Err(Overflow);
        }
        let stored = match &mut state.entries {
            Entries::User(ring) => ring
                .push(Cqe::new(&completion, number).as_bytes(), &[])
                .is_some(),
            Entries::Kernel(queue) => queue.push((completion, qp.clone())).is_ok(),
        };
        if !stored && !self.ignores_overrun {
            state.overflowed = true;
            self.upcalls.overflow();
            return Err(Overflow);
        }
        let solicited = completion.solicited || completion.status != WcStatus::Success;
        if state
            .armed
            .take_if(|armed| *armed == Notify::Any || solicited)
            .is_some()
        {
            self.upcalls.completion();
        }
        Ok(())
    }

    /// Moves the CQEs of a user-space CQ to a new ring.
    pub(crate) fn resize(&self, entries: u32, user: &mut UserCall<'_>) -> Result<(), Reason> {
        check_size(entries, self.max_entries)?;
        let ring = allocate_user_ring(entries, user)?;
        let mut state = self.state.lock();
        let Entries::User(producer) = &mut state.entries else {
            return Err(Reason::InvalidValue {
                attribute: Attribute::Cq,
                value: 0,
            });
        };
        let moved = producer
            .move_to(&ring, entries)
            .ok_or(Reason::ResizeBelowContents { entries })?;
        let old = core::mem::replace(producer, moved.holding(self.max_entries));
        // Freeing a ring sleeps.
        drop(state);
        drop(old);
        Ok(())
    }
}

impl CompletionQueue for Arc<Cq> {
    fn capacity(&self) -> u32 {
        self.entries()
    }

    fn poll(&self, array: &mut WcArray<'_>) {
        if let Entries::Kernel(queue) = &mut self.state.lock().entries {
            while let Some((completion, qp)) = array.has_room().then(|| queue.pop()).flatten() {
                array.push(&ib_wc(&completion), &qp);
            }
        }
    }

    /// Implements `req_notify_cq`. Asking for a solicited event never narrows an earlier request
    /// for any event (IBA C11-31, C11-32).
    fn arm(&self, notify: Notify, catch_up: bool) {
        let mut state = self.state.lock();
        if catch_up && state.entries.len() != 0 {
            state.armed = None;
            self.upcalls.completion();
        } else {
            state.armed = state.armed.max(Some(notify));
        }
    }
}
