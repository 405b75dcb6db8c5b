// SPDX-License-Identifier: GPL-2.0

//! Queue pairs (QPs).
//!
//! A QP has two sides, each with its own lock. The requester and the completer share the send side,
//! and the responder has the receive side. A verb or a [migration] takes both locks, the send side's
//! first, and a [direct copy](direct_copy) tries the lock of a second QP. Every other lock here is
//! taken inside those.

mod context;
mod create;
mod debts;
mod direct_copy;
mod doorbell;
mod faults;
mod inbox;
mod migration;
mod modify;
mod outbox;
mod pacing;
mod paging;
mod reader;
mod report;
mod state;
mod statistics;
mod steering;
mod step;
mod task;
mod transmitter;
mod unlocked;
mod verbs;
mod watch;

use kernel::{
    alloc::allocator::Kmalloc,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use self::{
    inbox::Inbox,
    migration::Failover,
    outbox::Outbox,
    pacing::Pacing,
    paging::Paging,
    steering::Steering,
    task::{Alarm, Task, Trigger},
    watch::Watch,
};
use super::{
    abi::SendWqe,
    counters::PortCounters,
    cq::Cq,
    environment::Accounted,
    failures::Creator,
    hca::{Hca, HostedQp},
    link::{Endpoint, Path, RxTrain},
    mr::MrAccessor,
    quota::Share,
    ring::{Consumer, Producer},
    srq::Srq,
    tap::TappedQp,
    traffic::{ErrorCounts, TrafficCount},
};
use crate::{
    proto::{
        inject::Fault,
        reason::Reason,
        scheduling::{DoorbellCoalescer, LastTxCpu, PostBatcher, Role},
        time::Instant,
        transport::{QpAttributes, Responder, SendWr, Sender, Service},
        wire::Header,
    },
    sys::{
        atomic::read_once,
        compat::SpinLockIrq,
        lock::BhLock,
        net::{InterfaceId, NamespaceId, Skb},
        owner::{Handle, Owner},
        table::Entry,
        timer::Timer,
        verbs::{QpCap, Upcalls},
    },
};

/// A QP, as the RDMA core holds it. Dropping it unpublishes the QP number, waits for running tasks,
/// and then stops the timers and tasklets and frees the queues.
pub(crate) struct QpOwner {
    _entry: Entry<Handle<Qp>>,
    _share: Option<Share>,
    pub(super) qp: Owner<Qp>,
}

/// A QP, as its tasks and the packet path see it.
#[pin_data]
pub(crate) struct Qp {
    #[pin]
    send_timer: Timer<Trigger>,
    #[pin]
    receive_timer: Timer<Trigger>,
    #[pin]
    batch_timer: Timer<Trigger>,
    #[pin]
    requester: Task,
    #[pin]
    completer: Task,
    #[pin]
    responder: Task,
    #[pin]
    steering: Steering,

    /// The QP's state in the low byte, and the cause of an error state above it.
    state: Atomic<u32>,
    /// The QP's port, which a verb or a migration changes under both locks.
    port: Atomic<u32>,
    /// A copy of `dest_qp_num`, for those that hold no lock.
    dest_qp: Atomic<u32>,
    /// The [`InterfaceId`] of the netdev that has the path's SGID, or zero. A verb changes it under
    /// both locks.
    interface: Atomic<u64>,
    #[pin]
    send_side: BhLock<SendSide>,
    /// The receive side has its own allocation, since the whole QP would just exceed a slab size.
    recv_side: Pin<KBox<BhLock<RecvSide>>>,
    #[pin]
    requests: Inbox,
    #[pin]
    responses: Inbox,
    /// A kernel client's ends of the two work queues, which it may use with interrupts off.
    #[pin]
    posting: SpinLockIrq<Option<KBox<Posting>>>,
    #[pin]
    pacing: Pacing,
    #[pin]
    failover: Failover,
    error_counts: ErrorCounts,

    /// The attributes of the RESET state, which include all that never changes.
    initial: QpAttributes,
    pd: u64,
    creator: Arc<Creator>,
    capacity: QpCap,
    signal_all: bool,
    from_user: bool,
    /// Both sides have a [`Watch`].
    is_watched: bool,
    /// A packet that finds no receive WQE waits for one. Only QP0, QP1 and IPoIB's QPs on a native
    /// HCA have this.
    awaits_receives: bool,
    send_cq: Arc<Cq>,
    receive_cq: Arc<Cq>,
    /// The SRQ, if any. It replaces the receive queue, which then stays empty.
    srq: Option<Arc<Srq>>,
    upcalls: Upcalls,
    hca: Arc<Hca<Qp>>,
}

/// The requester and the completer. They resize their WQE copies under the lock, and so use
/// `Kmalloc`.
type SendSide = Side<Sender<Accounted<Kmalloc>>, SendTiming>;
type RecvSide = Side<Responder<Accounted>, ReceiveTiming>;

// The QP and its receive side nearly fill a slab object each, and the next sizes are twice as large.
const _: () = assert!(size_of::<SendSide>() <= 1112);
const _: () = assert!(size_of::<RecvSide>() <= 1016);

/// The send side or the receive side of a QP: its transport state, with its work queue, path and
/// timer.
struct Side<T, Timing> {
    transport: T,
    io: SideIo,
    path: Option<Path>,
    received: TrafficCount,
    alarm: Alarm,
    timing: Timing,
}

#[derive(Default)]
struct SendTiming {
    coalescer: DoorbellCoalescer,
    last_tx_cpu: LastTxCpu,
    /// The ACK that a direct copy has brought back, until the completer has taken it.
    ack: Option<Header>,
}

#[derive(Default)]
struct ReceiveTiming {
    /// In ERR, the time since which the receive queue has been empty.
    quiet_since: Option<Instant>,
}

/// What a side's [`StepContext`](context::StepContext) keeps between steps.
struct SideIo {
    /// The send queue or the receive queue.
    queue: Consumer,
    outbox: Outbox,
    paging: Paging,
    /// The time since which a packet has been waiting for a receive WQE.
    starved_since: Option<Instant>,
    watch: Option<KBox<Watch>>,
}

struct Posting {
    sends: Producer,
    receives: Producer,
    /// The WQEs that the running `post_send` has added.
    chain: u32,
    batcher: PostBatcher,
}

impl<T, Timing: Default> Side<T, Timing> {
    fn new(transport: T, queue: Consumer, watch: Option<KBox<Watch>>) -> Self {
        Self {
            transport,
            io: SideIo {
                queue,
                outbox: Outbox::default(),
                paging: Paging::default(),
                starved_since: None,
                watch,
            },
            path: None,
            received: TrafficCount::default(),
            alarm: Alarm::default(),
            timing: Timing::default(),
        }
    }

    /// Switches to another path. Packets that were held for the old one are lost.
    fn follow(&mut self, path: Option<Path>) {
        self.path = path;
        self.io.outbox.clear();
    }

    /// Forgets the connection, the posted WQEs and the packets in progress, for the RESET state.
    fn reset(&mut self) {
        self.io.queue.discard();
        if let Some(watch) = &mut self.io.watch {
            watch.clear();
        }
        self.follow(None);
        self.io.starved_since = None;
        self.timing = Timing::default();
    }
}

impl Endpoint for Qp {
    type Host = Hca<Self>;

    fn host(&self) -> &Hca<Self> {
        &self.hca
    }

    fn number(&self) -> u32 {
        self.initial.number
    }

    fn port(&self) -> u8 {
        read_once(&self.port) as u8
    }

    fn is_connected(&self) -> bool {
        self.initial.service != Service::Ud
    }

    #[inline]
    fn is_connected_through(&self, interface: InterfaceId) -> bool {
        self.interface.load(Relaxed) == interface.to_bits()
    }
}

impl HostedQp for Qp {
    fn creator(&self) -> &Creator {
        &self.creator
    }

    #[inline]
    fn listens_on(&self, port: u8) -> bool {
        port == self.port() || self.failover.listens_on(port)
    }

    fn has_room(&self, is_response: bool) -> bool {
        self.inbox(Role::receiving(is_response)).has_room()
    }

    fn enqueue(&self, is_response: bool, skb: Skb, train: RxTrain) {
        let role = Role::receiving(is_response);
        if !self.inbox(role).push(skb, train, self.hca.attr.is_lossless) {
            self.report_drop(Reason::NoRoom, train.packets(), None);
        }
        if train.ingress.is_wire && self.steer(role, &train) {
            return;
        }
        // The task runs in its tasklet if the sender is in this kernel, because that holds its own
        // lock. It also does for an unfinished message, so that one step takes the rest too.
        match train.ingress.is_wire && !train.unfinished {
            true => self.run(role),
            false => self.schedule(role),
        }
    }

    fn release_routes(&self, namespace: NamespaceId) {
        self.send_side.lock().io.outbox.release_route(namespace);
        self.recv_side.lock().io.outbox.release_route(namespace);
    }

    fn inject(&self, fault: Fault, on_receipt: bool) {
        self.inject_fault(fault, on_receipt);
    }
}

impl Qp {
    fn handle(&self) -> Handle<Self> {
        self.steering.qp().clone()
    }

    #[inline]
    fn counters(&self) -> PortCounters<'_> {
        self.hca.counters.of(self.port())
    }

    fn tapped(&self) -> TappedQp<'_> {
        TappedQp {
            hca: &*self.hca,
            port: self.port(),
            number: self.number(),
        }
    }

    /// Returns the completer's inbox for that role, and the responder's for any other.
    fn inbox(&self, role: Role) -> &Inbox {
        match role {
            Role::Completer => &self.responses,
            _ => &self.requests,
        }
    }

    #[inline(always)]
    fn decode(&self, wqe: &SendWqe) -> SendWr {
        wqe.request(
            self.initial.service,
            self.signal_all,
            self.hca.attr.has_checksum_offload,
        )
    }

    /// Returns the accessor through which the task in `role` reaches registered memory.
    fn view(&self, role: Role) -> MrAccessor<'_> {
        let srq = self.srq.as_ref().filter(|_| role == Role::Responder);
        let local_pd = srq.map_or(self.pd, |srq| srq.pd);
        MrAccessor::new(
            &self.hca.mr_table,
            self.creator.user,
            self.initial.number,
            self.pd,
            local_pd,
        )
    }
}
