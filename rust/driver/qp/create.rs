// SPDX-License-Identifier: GPL-2.0

//! Creates and destroys a QP.

use core::convert::Infallible;

use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

use super::{
    Failover, Inbox, Pacing, Posting, Qp, QpOwner, Role, Side, Steering, Task, Trigger, Watch,
};
use crate::{
    driver::{
        abi::{sge_bytes, RecvWqe, SendWqe},
        cq::Cq,
        failures::kernel_error,
        hca::Hca,
        ring::{allocate_ring, share_ring, Ring},
        traffic::ErrorCounts,
    },
    proto::{
        check::Mode,
        limits::Limits,
        reason::{Attribute, Reason},
        scheduling::{PostBatcher, Wakeup},
        transport::{
            Cause, QpAttributes, QpState, Responder, SendLimits, Sender, Service, SGE_LEN,
        },
        wire::mad::{QP0, QP1},
    },
    sys::{
        compat::new_spinlock_irq,
        lock::{new_bh_lock, BottomHalvesOff},
        owner::{Handle, UninitOwner},
        timer::Timer,
        verbs::{QpCap, QpInitAttr, QpType, Upcalls, UserCall},
    },
};

/// The module whose QPs wait for receive WQEs. IPoIB allows no RNR retry, and refills its queue
/// from a softirq that may share a CPU with the sender.
const IPOIB: &[u8] = b"ib_ipoib";

/// The number of steps that flush the deepest queue. A program that keeps posting is not waited
/// for.
const MAX_FLUSH_STEPS: u32 = 2 * Limits::MOST.max_qp_wr / super::step::WIRE_BUDGET as u32;

/// Allocates the send queue and the receive queue, and returns them with their real capacity.
fn allocate_queues(least: QpCap, limits: &Limits) -> Result<(Ring, Ring, QpCap), Reason> {
    Attribute::MaxSendWr.check(least.max_send_wr, 0..=limits.max_qp_wr)?;
    Attribute::MaxRecvWr.check(least.max_recv_wr, 0..=limits.max_qp_wr)?;
    Attribute::MaxSendSge.check(least.max_send_sge, 0..=limits.max_send_sge)?;
    Attribute::MaxRecvSge.check(least.max_recv_sge, 0..=limits.max_recv_sge)?;
    Attribute::MaxInlineData.check(least.max_inline_data, 0..=limits.max_inline_data)?;
    // SGEs and inline data share one area of the WQE, so each may fill it. The area always has room
    // for the data of an ATOMIC WRITE.
    let inline_sges = least.max_inline_data.div_ceil(SGE_LEN as u32);
    let send_sges = least.max_send_sge.max(inline_sges).max(1);
    let wqe_len = size_of::<SendWqe>().saturating_add(sge_bytes(send_sges));
    let sends = allocate_ring(least.max_send_wr, wqe_len)?;
    let receives = allocate_ring(least.max_recv_wr, RecvWqe::len_with(least.max_recv_sge))?;
    let capacity = QpCap {
        max_send_wr: sends.capacity().min(limits.max_qp_wr),
        max_send_sge: send_sges.min(limits.max_send_sge),
        max_inline_data: (sge_bytes(send_sges) as u32).min(limits.max_inline_data),
        max_recv_wr: receives.capacity().min(limits.max_qp_wr),
        ..least
    };
    Ok((sends, receives, capacity))
}

impl QpOwner {
    pub(crate) fn new(
        hca: &Arc<Hca<Qp>>,
        request: QpInitAttr<'_, Hca<Qp>>,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Self, Reason> {
        let mut least = request.capacity;
        if request.srq.is_some() {
            (least.max_recv_wr, least.max_recv_sge) = (0, 0);
        }
        let (sends, receives, capacity) = allocate_queues(least, &hca.limits)?;
        let receive_sges = request.srq.map_or(capacity.max_recv_sge, |srq| srq.sges);
        let (service, port, number) = match request.kind {
            QpType::Rc => (Service::Rc, 1, None),
            QpType::Uc => Attribute::Uc
                .require(hca.limits.uc)
                .map(|()| (Service::Uc, 1, None))?,
            QpType::Ud => (Service::Ud, 1, None),
            QpType::Smi(port) => (Service::Ud, port, Some(QP0)),
            QpType::Gsi(port) => (Service::Ud, port, Some(QP1)),
        };
        let uninit = UninitOwner::new().map_err(kernel_error)?;
        // QP0 and QP1 belong to the RDMA core, and so do not count against `max_qp`.
        let share = number
            .is_none()
            .then(|| hca.quotas.qps.take(Attribute::MaxQp))
            .transpose()?;
        let published = match number {
            Some(number) => hca
                .add_management_qp(port, number, uninit.handle())
                .map(|entry| (number, entry)),
            None => hca.registry.qps.insert(&uninit.handle()),
        };
        let (qp_num, entry) = published.map_err(kernel_error)?;
        let initial = QpAttributes::new(service, qp_num);
        let limits = SendLimits {
            depth: capacity.max_send_wr,
            sges: capacity.max_send_sge,
            inline: capacity.max_inline_data,
        };
        let from_user = user.is_some();
        let check = request.pd.creator.check.as_ref();
        let watching = match check.filter(|_| number.is_none()) {
            Some(check) => Some((check.mode, check.add_qp().wrapping_mul(2))),
            None => (from_user && hca.registry.settings.read_late).then(|| (Mode::default(), 0)),
        };
        let watch = |cq: &Arc<Cq>, depth: Option<u32>| {
            let new =
                |(mode, stream)| Watch::new(mode, cq, depth, stream | u64::from(depth.is_some()));
            watching.map(new).transpose()
        };
        // A program's producer sees only the consumer's index, and a kernel client's is our own.
        let depth = hca.limits.max_qp_wr;
        let consumer = |ring: &Ring| match from_user {
            true => ring.consumer().holding(depth),
            false => ring.consumer(),
        };
        let send_side = Side::new(
            Sender::new(initial, limits)?,
            consumer(&sends),
            watch(request.send_cq, Some(capacity.max_send_wr))?,
        );
        let recv_side = Side::new(
            Responder::new(initial, receive_sges)?,
            consumer(&receives),
            watch(request.receive_cq, None)?,
        );
        let recv_side =
            KBox::pin_init(new_bh_lock!(recv_side), GFP_KERNEL_ACCOUNT).map_err(kernel_error)?;

        let account = from_user.then(|| request.pd.account());
        let account = account.transpose().map_err(kernel_error)?;
        let requests = Inbox::new(account.clone()).map_err(kernel_error)?;
        let responses = Inbox::new(account).map_err(kernel_error)?;
        let awaits_receives = hca.attr.is_lossless
            && (number.is_some() || request.client.map(CStr::to_bytes) == Some(IPOIB));
        let posting = match user {
            Some(user) => {
                let mappings = [share_ring(&receives, user)?, share_ring(&sends, user)?];
                user.respond(&mappings).map_err(kernel_error)?;
                None
            }
            None => {
                let posting = Posting {
                    sends: sends.producer().holding(depth),
                    receives: receives.producer().holding(depth),
                    chain: 0,
                    batcher: PostBatcher::default(),
                };
                Some(KBox::new(posting, GFP_KERNEL_ACCOUNT)?)
            }
        };

        let qp = uninit.handle();
        let trigger = |qp: &Handle<Qp>, role| Trigger {
            qp: qp.clone(),
            role,
        };
        let Ok(qp) = uninit.fill::<Infallible>(pin_init!(Qp {
            send_timer <- Timer::new(trigger(&qp, Role::Requester.after_waiting())),
            receive_timer <- Timer::new(trigger(&qp, Role::Responder)),
            batch_timer <- Timer::new(trigger(&qp, Role::Requester)),
            requester <- Task::new(qp.clone(), Role::Requester),
            completer <- Task::new(qp.clone(), Role::Completer),
            responder <- Task::new(qp.clone(), Role::Responder),
            steering <- Steering::new(qp, from_user),
            state: Atomic::new(QpState::Reset as u32),
            port: Atomic::new(port.into()),
            dest_qp: Atomic::new(0),
            interface: Atomic::new(0),
            send_side <- new_bh_lock!(send_side),
            recv_side,
            requests <- requests,
            responses <- responses,
            posting <- new_spinlock_irq!(posting),
            pacing <- Pacing::new(),
            failover <- Failover::new(),
            error_counts: ErrorCounts::new(),
            initial,
            pd: request.pd.number,
            creator: request.pd.creator.clone(),
            capacity,
            signal_all: request.signal_all,
            from_user,
            is_watched: watching.is_some(),
            awaits_receives,
            send_cq: request.send_cq.clone(),
            receive_cq: request.receive_cq.clone(),
            srq: request.srq.cloned(),
            upcalls,
            hca: hca.clone(),
        }));
        Ok(Self {
            _entry: entry,
            _share: share,
            qp,
        })
    }
}

impl Drop for QpOwner {
    fn drop(&mut self) {
        let qp = &*self.qp;
        if qp.is_watched {
            qp.end_watch();
        }
        // When a device is removed, the RDMA core destroys the objects of programs that still run.
        // Their rings stay mapped, so flushed CQEs are what tells a program that is polling.
        if qp.from_user && qp.hca.is_withdrawn() {
            qp.fail_for(Cause::Removal, Reason::DeviceRemoved);
            for &role in Wakeup::Failed.tasks() {
                for _ in 0..MAX_FLUSH_STEPS {
                    let _off = BottomHalvesOff::new();
                    if !qp.step(role) {
                        break;
                    }
                }
            }
        }
    }
}
