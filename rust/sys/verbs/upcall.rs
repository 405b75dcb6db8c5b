// SPDX-License-Identifier: GPL-2.0

//! Calling a client's completion and event handlers.
//!
//! Each CQ, QP and SRQ has a work item that calls its handlers in a softirq. So they run with no
//! lock held, one at a time, never from inside a verb, and never once the object is destroyed.

use core::mem::ManuallyDrop;

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full},
};

use super::Objection;
use crate::sys::{
    atomic::fetch_update,
    bindings,
    callback::Callback,
    owner::{Handle, Owner},
    work::{new_work, Work, WorkContext},
};

/// The bit of `pending` for a completion event. The other bits are indexed by `ib_event_type`.
const COMPLETION: u32 = 1 << 31;

/// The values of `enum ib_event_type` that concern a QP.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum QpEvent {
    Fatal = bindings::IB_EVENT_QP_FATAL,
    ReqErr = bindings::IB_EVENT_QP_REQ_ERR,
    AccessErr = bindings::IB_EVENT_QP_ACCESS_ERR,
    CommEst = bindings::IB_EVENT_COMM_EST,
    SqDrained = bindings::IB_EVENT_SQ_DRAINED,
    LastWqeReached = bindings::IB_EVENT_QP_LAST_WQE_REACHED,
    PathMig = bindings::IB_EVENT_PATH_MIG,
    PathMigErr = bindings::IB_EVENT_PATH_MIG_ERR,
}

/// The object whose handlers are called.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Cq(*mut bindings::ib_cq),
    Qp(*mut bindings::ib_qp),
    Srq(*mut bindings::ib_srq),
}

/// The pending events of one CQ, QP or SRQ, and the work item that delivers them.
///
/// # Invariants
///
/// `target` is valid.
#[pin_data]
pub(super) struct Dispatcher {
    target: Target,
    pending: Atomic<u32>,
    #[pin]
    work: Work<Upcalls>,
}

// SAFETY: The core lets a driver call the handlers of `target` from any context.
unsafe impl Send for Dispatcher {}
// SAFETY: `target` never changes, `pending` is atomic, and `Work` is `Sync`.
unsafe impl Sync for Dispatcher {}

/// A handle for raising the events of one CQ, QP or SRQ. May be used in any context.
#[derive(Clone)]
pub(crate) struct Upcalls(Handle<Dispatcher>);

impl Dispatcher {
    /// Creates a dispatcher whose handlers run on `cpu`, or else on the CPU that raises the event.
    ///
    /// # Safety
    ///
    /// `target` stays valid until the returned `Owner` has been dropped.
    pub(super) unsafe fn new(
        target: Target,
        cpu: Option<u32>,
    ) -> Result<(Owner<Self>, Upcalls), Objection> {
        let place = cpu.map_or(WorkContext::Softirq, WorkContext::SoftirqOf);
        let owner = Owner::new(|handle| {
            pin_init!(Self {
                target,
                pending: Atomic::new(0),
                work <- new_work!(place, Upcalls(handle)),
            })
        });
        let owner = owner.map_err(Objection::Failed)?;
        let upcalls = Upcalls(owner.handle());
        Ok((owner, upcalls))
    }

    fn report(&self, event: bindings::ib_event_type) {
        // SAFETY: The event consists of raw pointers and integers, for which zeros are valid.
        let mut raw: bindings::ib_event = unsafe { core::mem::zeroed() };
        // SAFETY: By the invariant the target is valid, and these fields are set when it is created.
        let (device, handler, context) = unsafe {
            match self.target {
                Target::Cq(cq) => {
                    raw.element.cq = ManuallyDrop::new(cq);
                    ((*cq).device, (*cq).event_handler, (*cq).cq_context)
                }
                Target::Srq(srq) => {
                    raw.element.srq = ManuallyDrop::new(srq);
                    ((*srq).device, (*srq).event_handler, (*srq).srq_context)
                }
                Target::Qp(qp) => {
                    raw.element.qp = ManuallyDrop::new(qp);
                    ((*qp).device, (*qp).event_handler, (*qp).qp_context)
                }
            }
        };
        (raw.device, raw.event) = (device, event);
        if let Some(handler) = handler {
            // SAFETY: The handler gets an event of its own object, and the context that was registered
            // with it.
            unsafe { handler(&mut raw, context) };
        }
    }

    fn report_completion(&self) {
        let Target::Cq(cq) = self.target else {
            return;
        };
        // SAFETY: By the invariant the CQ is valid, and the handler gets the context that was
        // registered with it.
        unsafe {
            if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        }
    }
}

impl Upcalls {
    /// Raises a completion event on a CQ.
    pub(crate) fn completion(&self) {
        self.queue(COMPLETION);
    }

    /// Raises `IB_EVENT_CQ_ERR` on a CQ that has overrun.
    pub(crate) fn overflow(&self) {
        self.queue(1 << bindings::IB_EVENT_CQ_ERR);
    }

    /// Raises `IB_EVENT_SRQ_LIMIT_REACHED` on an SRQ that has fallen below its limit.
    pub(crate) fn limit_reached(&self) {
        self.queue(1 << bindings::IB_EVENT_SRQ_LIMIT_REACHED);
    }

    /// Raises the asynchronous `event` on a QP.
    pub(crate) fn event(&self, event: QpEvent) {
        self.queue(1 << event as u32);
    }

    /// Returns the `struct ib_qp` of this handle, unless the QP has been destroyed.
    pub(super) fn qp(&self) -> Option<*mut bindings::ib_qp> {
        match self.0.get()?.target {
            Target::Qp(qp) => Some(qp),
            Target::Cq(_) | Target::Srq(_) => None,
        }
    }

    fn queue(&self, bit: u32) {
        if let Some(dispatcher) = self.0.get() {
            fetch_update(&dispatcher.pending, |pending| Some(pending | bit));
            dispatcher.work.queue();
        }
    }
}

impl Callback for Upcalls {
    fn call(&self) {
        let Some(dispatcher) = self.0.get() else {
            return;
        };
        let pending = dispatcher.pending.xchg(0, Full);
        if pending & COMPLETION != 0 {
            dispatcher.report_completion();
        }
        let mut events = pending & !COMPLETION;
        while events != 0 {
            dispatcher.report(events.trailing_zeros());
            events &= events.wrapping_sub(1);
        }
    }
}
