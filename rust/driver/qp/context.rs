// SPDX-License-Identifier: GPL-2.0

//! The driver's implementation of the transport's context, which lasts for one step.

use super::{
    direct_copy::{Acks, CopySource},
    transmitter::Transmitter,
    Paging, Qp, Role, SideIo, Watch,
};
use crate::{
    driver::{
        abi::{RecvWqe, SendWqe},
        link::{Endpoint, Link, Path},
        mr::MrAccessor,
        ring::Consumer,
    },
    proto::{
        counter::Counter,
        inject::{self, Site},
        limits::Limits,
        reason::{Effect, Failure, Reason},
        time::Instant,
        transport::{
            context::{
                Keys, Memory, PacketSink, QueuePair, RecvContext, Rejection, SendContext, SendError,
            },
            Access, AccessError, Cause, LocalOp, Migration, Mtu, Operation, Outbound, QpEvent,
            QpState, RecvWr, SendWr, Strided, WcStatus, WorkCompletion,
        },
        wire::{AtomicOp, Header, MrRange},
    },
    sys::verbs,
};

/// How long a packet waits for a receive WQE, on a QP that has `awaits_receives`.
const RECEIVE_PATIENCE_NS: u64 = 500_000_000;
/// The retry delay of a task that waits for a receive WQE, or could not start a worker for an ODP
/// fault.
const POLL_NS: u64 = 250_000;

pub(super) struct StepContext<'a> {
    pub(super) qp: &'a Qp,
    pub(super) role: Role,
    pub(super) queue: &'a mut Consumer,
    pub(super) watch: Option<&'a mut Watch>,
    paging: &'a mut Paging,
    starved_since: &'a mut Option<Instant>,
    awaits_receive: bool,
    pub(super) path: Option<&'a Path>,
    pub(super) transmitter: Transmitter<'a>,
    pub(super) memory: MrAccessor<'a>,
    pub(super) copy_source: Option<CopySource<'a>>,
    /// See [`DirectCopy::acks`](super::direct_copy::DirectCopy::acks).
    pub(super) acks: &'a mut Acks,
    pub(super) may_copy_directly: bool,
    pub(super) now: Instant,
}

impl<'a> StepContext<'a> {
    #[inline]
    pub(super) fn new(
        qp: &'a Qp,
        role: Role,
        io: &'a mut SideIo,
        path: Option<&'a Path>,
        copy_source: Option<CopySource<'a>>,
        acks: &'a mut Acks,
        now: Instant,
    ) -> Self {
        let mut memory = qp.view(role);
        memory.unreachable = io.paging.take_failure(role);
        Self {
            qp,
            role,
            queue: &mut io.queue,
            watch: io.watch.as_deref_mut(),
            paging: &mut io.paging,
            starved_since: &mut io.starved_since,
            awaits_receive: false,
            path,
            may_copy_directly: !io.outbox.uses_wire()
                && copy_source.is_none()
                && !qp.hca.registry.settings.force_tasklets,
            transmitter: Transmitter::new(qp, role, &mut io.outbox, now),
            memory,
            copy_source,
            acks,
            now,
        }
    }

    /// Sends the train, and starts any ODP fault that the step has met. Returns when to run the
    /// task again, if no wake-up is sure to come.
    #[inline]
    pub(super) fn finish(&mut self) -> Option<Instant> {
        let lacks_worker = self.memory.missed.is_some_and(|missed| {
            self.paging
                .want(self.qp, self.role, missed, self.now)
                .is_err()
        });
        let retry = (self.awaits_receive || lacks_worker).then(|| self.now.after(POLL_NS));
        let deadline = Instant::earliest(self.transmitter.finish(), retry);
        match self.watch {
            Some(_) => Instant::earliest(deadline, self.finish_watched()),
            None => deadline,
        }
    }

    #[inline]
    fn complete(&mut self, completion: WorkCompletion) {
        match self.watch {
            Some(_) => self.complete_watched(completion),
            None => self.write_cqe(completion),
        }
    }

    /// Writes a CQE to this side's CQ. If the CQ overruns, the QP fails.
    pub(super) fn write_cqe(&mut self, completion: WorkCompletion) {
        let cq = match self.role {
            Role::Responder => &self.qp.receive_cq,
            Role::Requester | Role::Completer => &self.qp.send_cq,
        };
        let lost = cq
            .write_cqe(completion, self.qp.initial.number, &self.qp.upcalls)
            .is_err();
        if lost {
            self.qp.fail_fatally(
                Cause::Overrun,
                Reason::CqOverrun {
                    capacity: cq.entries(),
                },
            );
        }
    }
}

impl PacketSink for StepContext<'_> {
    fn send(&mut self, train: &Outbound<'_>) -> Result<u32, SendError> {
        if self.deliver_directly(train) {
            return Ok(train.packets);
        }
        let leading;
        let packet = match train.packets {
            1 => train,
            _ => {
                leading = train.leading();
                &leading
            }
        };
        let qp = self.qp;
        let mut ah_pace = None;
        let own_path = packet.ah.and_then(|handle| {
            qp.hca.ahs.find(handle, |ah| {
                (ah.pd == qp.pd).then(|| {
                    ah_pace = ah.pace(&qp.hca.link, qp.port());
                    ah.path.clone()
                })
            })
        });
        let path = own_path.as_ref().or(self.path).ok_or(SendError::BadAh)?;
        if qp.pacing.is_active() || ah_pace.is_some() {
            return self.send_paced(path, packet, ah_pace);
        }
        self.transmitter.send(path, packet, &mut self.memory)
    }

    fn held_until(&self) -> Option<Instant> {
        match self.paging_since() {
            Some(_) => Some(self.now),
            None => self.transmitter.held_until(),
        }
    }

    fn port_mtu(&self) -> Mtu {
        self.qp.hca.link.mtu(self.qp.port())
    }
}

impl Memory for StepContext<'_> {
    fn check(&mut self, range: MrRange, access: Access) -> Result<(), Reason> {
        if self.watch.is_some() && self.role == Role::Responder {
            self.check_mapping(range, access, |reason| {
                Failure::new(reason, Effect::Finding)
            });
        }
        self.memory.check(range, access)
    }

    fn gather(
        &mut self,
        range: MrRange,
        access: Access,
        into: &mut [u8],
    ) -> Result<(), AccessError> {
        self.memory.gather(range, access, into)
    }

    fn scatter(
        &mut self,
        range: MrRange,
        access: Access,
        from: Strided<'_>,
    ) -> Result<(), AccessError> {
        match self.watch {
            Some(_) => self.scatter_watched(range, access, from),
            None => self.memory.scatter(range, access, from),
        }
    }

    fn copy_from_source(
        &mut self,
        to: MrRange,
        access: Access,
        from: MrRange,
        source_access: Access,
    ) -> Result<(), AccessError> {
        // A shaken QP places packets, which it can do out of order.
        if self.watch.as_ref().is_some_and(|watch| watch.is_shaken()) {
            return Err(AccessError::Absent);
        }
        let copy_source = self.copy_source.as_mut().ok_or(AccessError::Absent)?;
        self.memory
            .copy_from(to, access, &mut copy_source.memory, from, source_access)
    }

    fn atomic(&mut self, range: MrRange, op: AtomicOp) -> Result<u64, AccessError> {
        self.memory.atomic(range, op)
    }

    fn store(&mut self, range: MrRange, value: [u8; 8]) -> Result<(), AccessError> {
        self.memory.store(range, value)
    }
}

impl Keys for StepContext<'_> {
    fn change(&mut self, change: &LocalOp) -> Result<(), Reason> {
        self.memory.change(change)
    }

    fn invalidate(&mut self, key: u32) -> Result<(), Reason> {
        self.memory.invalidate(key)
    }

    fn check_key(&mut self, key: u32, access: Access) -> Result<(), Reason> {
        self.memory.check_key(key, access)
    }
}

impl QueuePair for StepContext<'_> {
    #[inline]
    fn device_limits(&self) -> &Limits {
        &self.qp.hca.limits
    }

    fn now(&self) -> Instant {
        self.now
    }

    #[inline(always)]
    fn state(&self) -> QpState {
        self.qp.state()
    }

    fn fail(&mut self, state: QpState, cause: Cause) {
        self.qp.fail(state, cause);
    }

    fn migration(&self) -> Migration {
        self.qp.failover.state()
    }

    fn change_migration(&mut self, from: Migration, to: Migration) -> bool {
        self.qp.change_migration(from, to)
    }

    #[inline]
    fn pkey(&self, index: u16) -> Option<u16> {
        self.qp.hca.link.pkey(self.qp.port(), index)
    }

    fn raise(&mut self, event: QpEvent) {
        self.release_completions();
        self.qp.upcalls.event(match event {
            QpEvent::Fatal => verbs::QpEvent::Fatal,
            QpEvent::InvalidRequest => verbs::QpEvent::ReqErr,
            QpEvent::AccessViolation => verbs::QpEvent::AccessErr,
            QpEvent::CommEstablished => verbs::QpEvent::CommEst,
            QpEvent::SqDrained => verbs::QpEvent::SqDrained,
            QpEvent::LastWqeReached => verbs::QpEvent::LastWqeReached,
            QpEvent::PathMigrationError => verbs::QpEvent::PathMigErr,
        });
    }

    #[inline(always)]
    fn count(&mut self, counter: Counter) {
        self.qp.counters().add(counter, 1);
        self.qp.error_counts.count(counter);
        if let Counter::PkeyViolations | Counter::QkeyViolations | Counter::IcrcErrors = counter {
            self.qp.hca.link.count_violation(self.qp.port(), counter);
        }
    }

    fn report(&mut self, failure: Failure) {
        self.qp
            .report(&failure, self.path.map(|path| &path.outward));
    }
}

impl SendContext for StepContext<'_> {
    fn read_send_wqe(&mut self, data: &mut [u8]) -> Option<SendWr> {
        if self.watch.is_some() && !self.may_read_send_wqe() {
            return None;
        }
        Some(self.qp.decode(&self.queue.read(data, SendWqe::data_len)?))
    }

    #[inline]
    fn injected_failure(&mut self, operation: &Operation) -> Option<WcStatus> {
        self.qp
            .injected_status(Site::SendQueue, || operation.packet_opcode())
    }

    fn retire_send_wqe(&mut self, completion: Option<WorkCompletion>) {
        self.queue.retire();
        if self.watch.is_some() {
            self.retire_watched();
        }
        if let Some(completion) = completion {
            self.queue.free_retired();
            self.complete(completion);
        }
    }
}

impl RecvContext for StepContext<'_> {
    #[inline]
    fn take_recv_wqe(
        &mut self,
        sges: &mut [u8],
        suits: impl FnOnce(&RecvWr, &[u8]) -> bool,
    ) -> Option<RecvWr> {
        let request = match &self.qp.srq {
            None => RecvWqe::take(self.queue, sges, suits),
            Some(_) if self.state() == QpState::Error => None,
            Some(srq) => srq.take(sges, suits),
        }?;
        if self.watch.is_some() {
            self.check_recv_wqe(&request, sges);
        }
        Some(request)
    }

    #[inline]
    fn paging_since(&self) -> Option<Instant> {
        let pending = self.paging.pending_since();
        pending.or(self.memory.missed.map(|_| self.now))
    }

    #[inline]
    fn injected_failure(&mut self) -> Option<WcStatus> {
        self.qp.injected_status(Site::ReceiveQueue, || None)
    }

    #[inline]
    fn injected_refusal(&mut self, header: &Header) -> Option<Rejection> {
        match self
            .qp
            .injected(Site::Request, || Some(header.body.opcode()))?
        {
            inject::Fault::Refuse(nak) => Some(nak),
            _ => None,
        }
    }

    fn awaits_receive(&mut self) -> bool {
        if self.qp.awaits_receives && self.state() != QpState::Error {
            let since = *self.starved_since.get_or_insert(self.now);
            self.awaits_receive = self.now < since.after(RECEIVE_PATIENCE_NS);
        }
        self.awaits_receive
    }

    fn complete_receive(&mut self, completion: WorkCompletion) {
        *self.starved_since = None;
        self.complete(completion);
    }
}
