// SPDX-License-Identifier: GPL-2.0

//! A QP's send side, which its requester and completer share: takes send WQEs from the queue,
//! validates them and retires them.

use super::{
    context::SendContext,
    early_resend::EarlyResend,
    gso::GsoTrust,
    sge::SgeList,
    timeouts::ack_timeout,
    window::PsnWindow,
    wqes::{ActiveWqe, ActiveWqes},
    Access, Data, Operation, QpAttributes, SendLimits, SendWr, Service, Step, WcOpcode, WcStatus,
    WorkCompletion,
};
use crate::proto::{
    counter::Counter,
    fifo::Storage,
    reason::{Attribute, Effect, Reason},
    time::Instant,
    wire::Psn,
};

/// The most WQEs in progress. The room for them is allocated in a step, and so has to stay small.
const MAX_ACTIVE_WQES: u32 = 256;

/// The retries that the oldest unacknowledged packet has used up. Any progress resets them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Retries {
    pub(super) lost: u8,
    pub(super) rnr: u8,
    /// The packet has been resent, so further signs of its loss are echoes of the same loss.
    pub(super) resending: bool,
}

/// The timer that is running on the send side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timer {
    Off,
    /// The local ACK timeout: the oldest packet counts as lost at this time.
    Ack(Instant),
    /// The RNR timer: an RNR NAK has stopped the requester until this time.
    Rnr(Instant),
}

/// The status with which a WQE fails, and the reason for it.
pub(super) type Verdict = (WcStatus, Reason);

/// The progress of the send side, as `rdma resource show qp -dd` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The PSN of the oldest unacknowledged packet.
    pub oldest: Psn,
    /// The unacknowledged packets that have been sent since the last rewind.
    pub in_flight: u32,
    /// The most packets that may be unacknowledged just now.
    pub window: u32,
    /// The retries that the oldest packet has used up.
    pub retries: u8,
    /// The RNR NAKs that the oldest packet has met.
    pub rnr_retries: u8,
    /// The RNR timer is running.
    pub awaits_receiver: bool,
}

/// A QP's requester and completer.
pub struct Sender<S: Storage> {
    pub(super) attributes: QpAttributes,
    pub(super) wqes: ActiveWqes<S>,
    /// The position in `wqes` of the WQE that the next PSN belongs to.
    pub(super) cursor: usize,
    /// The position of a WQE that has failed locally, and completes once it is the oldest. The
    /// requester never passes it, so there is at most one.
    pub(super) failed: Option<(usize, Verdict)>,
    pub(super) window: PsnWindow,
    /// READ and atomic requests before the cursor that are not fully answered.
    pub(super) rd_atomic_in_flight: u8,
    pub(super) retries: Retries,
    pub(super) timer: Timer,
    /// The early resend, which applies only while the ACK timer runs.
    pub(super) early_resend: EarlyResend,
    pub(super) gso: GsoTrust,
    pub(super) report_drained: bool,
}

impl<S: Storage> Sender<S> {
    /// Allocates the send side of a QP in the RESET state.
    pub fn new(attributes: QpAttributes, limits: SendLimits) -> Result<Self, S::Error> {
        // A UC or UD WQE is done once it is sent.
        let capacity = match attributes.service {
            Service::Rc => limits.depth.clamp(1, MAX_ACTIVE_WQES) as usize,
            Service::Uc | Service::Ud => 1,
        };
        Ok(Self {
            attributes,
            wqes: ActiveWqes::new(limits, capacity)?,
            cursor: 0,
            failed: None,
            window: PsnWindow::new(Psn::default()),
            rd_atomic_in_flight: 0,
            retries: Retries::default(),
            timer: Timer::Off,
            early_resend: EarlyResend::default(),
            gso: GsoTrust::new(),
            report_drained: false,
        })
    }

    /// Applies the attributes of a `modify_qp`. The MTU must not change while [`Self::is_busy`].
    pub fn configure(&mut self, attributes: QpAttributes) {
        self.attributes = attributes;
    }

    /// Drops all work without completing it, and makes `psn` the next to be sent.
    pub fn restart(&mut self, psn: Psn) {
        self.wqes.queue.clear();
        self.window = PsnWindow::new(psn);
        self.early_resend = EarlyResend::default();
        self.gso = GsoTrust::new();
        self.report_drained = false;
        self.forget_progress();
    }

    /// Asks for [`super::QpEvent::SqDrained`] once the WQEs in progress have completed.
    pub fn report_when_drained(&mut self, report: bool) {
        self.report_drained = report;
    }

    /// Frees the memory that only a busy QP needs, if the QP is idle.
    pub fn rest(&mut self) {
        self.wqes.shrink();
    }

    /// Returns whether any WQE is in progress.
    pub fn is_busy(&self) -> bool {
        !self.wqes.queue.is_empty()
    }

    /// Returns whether a WQE in progress still has packets to send.
    pub fn has_unsent(&self) -> bool {
        self.cursor < self.wqes.queue.len()
    }

    /// Returns how many of the WQEs in progress have no packet left to send.
    pub fn sent_wqes(&self) -> usize {
        self.cursor
    }

    /// Returns the QP's attributes.
    pub fn attributes(&self) -> QpAttributes {
        self.attributes
    }

    /// Returns the PSN of the next packet.
    pub fn next_psn(&self) -> Psn {
        self.window.next()
    }

    /// Returns the progress of the send side.
    pub fn progress(&self) -> Progress {
        Progress {
            oldest: self.window.oldest(),
            in_flight: self.window.in_flight(),
            window: self.window.size(),
            retries: self.retries.lost,
            rnr_retries: self.retries.rnr,
            awaits_receiver: matches!(self.timer, Timer::Rnr(_)),
        }
    }

    pub(super) fn forget_progress(&mut self) {
        self.cursor = 0;
        self.failed = None;
        self.rd_atomic_in_flight = 0;
        self.retries = Retries::default();
        self.timer = Timer::Off;
    }

    /// Copies the next WQE out of the send queue and validates the copy. Returns `None` if there is
    /// no WQE, or no room for one.
    pub(super) fn take_wqe(&mut self, ctx: &mut impl SendContext) -> Option<()> {
        let limits = self.wqes.limits;
        let area = self.wqes.next_area()?;
        let request = ctx.read_send_wqe(area)?;
        let verdict = validate_send_wqe(&request, area, &limits, &self.attributes, ctx);
        let len = verdict.unwrap_or_else(|verdict| {
            self.failed = Some((self.wqes.queue.len(), verdict));
            0
        });
        let wqe = ActiveWqe {
            request,
            len,
            first_psn: self.window.next(),
            packets: match request.operation {
                Operation::Datagram { .. } => 1,
                Operation::Local(_) => 0,
                _ => self.attributes.mtu.packets(len),
            },
            performed: false,
        };
        self.wqes.queue.push(wqe).ok()
    }

    /// Retires the oldest WQE, which has succeeded. It gets a CQE if it is signalled (IBA 10.7.3.1).
    pub(super) fn retire(&mut self, ctx: &mut impl SendContext) {
        let Some(ActiveWqe { request, len, .. }) = self.pop() else {
            return;
        };
        let opcode = request.operation.opcode();
        if opcode == WcOpcode::Send {
            ctx.count(Counter::Sends);
        }
        ctx.retire_send_wqe(request.signalled.then(|| WorkCompletion {
            byte_len: len,
            ..WorkCompletion::new(request.wr_id, opcode)
        }));
    }

    /// Retires the oldest WQE, which has failed and so gets a CQE in any case.
    #[cold]
    pub(super) fn retire_failed(&mut self, (status, reason): Verdict, ctx: &mut impl SendContext) {
        if let Some(ActiveWqe { request, .. }) = self.pop() {
            ctx.report(request.failure(reason, Effect::SendFailed(status)));
            ctx.retire_send_wqe(Some(WorkCompletion::failed(request.wr_id, status, &reason)));
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<ActiveWqe> {
        self.cursor = self.cursor.saturating_sub(1);
        match &mut self.failed {
            None => {}
            Some((0, _)) => self.failed = None,
            Some((position, _)) => *position = position.saturating_sub(1),
        }
        self.wqes.queue.pop()
    }

    /// Returns when the local ACK timeout expires, if it starts at `start`.
    pub(super) fn ack_deadline(&self, start: Instant) -> Option<Instant> {
        let (timeout, retry_count) = (self.attributes.timeout, self.attributes.retry_count);
        ack_timeout(timeout, self.retries.lost, retry_count).map(|wait| start.after(wait))
    }

    /// Restarts the local ACK timer, or stops it if no packet is unacknowledged.
    pub(super) fn restart_ack_timer(&mut self, now: Instant) {
        self.timer = match self.ack_deadline(now) {
            Some(end) if !self.window.is_empty() => Timer::Ack(end),
            _ => Timer::Off,
        };
        self.early_resend.enabled &= self.window.is_shrunken();
        self.early_resend.arm(now);
    }

    pub(super) fn step(&self, more: bool) -> Step {
        let deadline = match self.timer {
            Timer::Off => None,
            Timer::Ack(at) => Instant::earliest(Some(at), self.early_resend.due()),
            Timer::Rnr(at) => Some(at),
        };
        Step { more, deadline }
    }
}

/// Checks the private copy of a send WQE: its opcode, length, SGEs and lkeys. Returns the length of
/// its message. A WQE that passes may still be failed by a fault rule.
fn validate_send_wqe(
    request: &SendWr,
    area: &[u8],
    limits: &SendLimits,
    attributes: &QpAttributes,
    ctx: &mut impl SendContext,
) -> Result<u32, Verdict> {
    use Operation::*;
    let invalid = |reason| Err((WcStatus::LocalOperation, reason));
    let device = ctx.device_limits();
    let (feature, most_sges) = match request.operation {
        Read { .. } => (Ok(()), limits.sges.min(device.max_sge_rd)),
        Atomic { .. } => (Attribute::Atomics.require(device.atomics), limits.sges),
        AtomicWrite { .. } => (Attribute::AtomicWrite.require(device.atomic_write), 0),
        Flush(_) => (Attribute::Flush.require(device.flush), limits.sges),
        _ => (Ok(()), limits.sges),
    };
    feature.map_err(|reason| (WcStatus::LocalOperation, reason))?;
    let lengths = match (request.operation, attributes.service) {
        (Datagram { .. }, Service::Ud) => 0..=ctx.port_mtu().bytes(),
        (Send { .. } | Write { .. }, Service::Rc | Service::Uc)
        | (SendInvalidate { .. } | Read { .. }, Service::Rc) => 0..=device.max_msg_sz,
        (Atomic { .. } | AtomicWrite { .. }, Service::Rc) => 8..=8,
        (Local(_), Service::Rc | Service::Uc) | (Flush(_), Service::Rc) => 0..=0,
        (_, service) => return invalid(Reason::BadOpcode { service }),
    };
    if request.operation.is_rd_atomic() && attributes.max_rd_atomic == 0 {
        return invalid(Reason::NoInitiatorDepth);
    }
    let scatters = matches!(request.operation, Read { .. } | Atomic { .. });
    let must_be_inline = matches!(request.operation, AtomicWrite { .. });

    let (sges, len) = match request.data {
        // The operand of an ATOMIC WRITE fits any WQE.
        Data::Inline(len) if (len <= limits.inline || must_be_inline) && !scatters => (None, len),
        Data::Inline(len) => {
            let most = if scatters { 0 } else { limits.inline };
            return invalid(Reason::BadInlineData { len, most });
        }
        Data::Sges(count) => match SgeList::new(area, count) {
            Some(sges) if count <= most_sges && !must_be_inline => (Some(sges), sges.len()),
            _ => {
                return invalid(Reason::TooManySges {
                    count,
                    most: most_sges,
                })
            }
        },
    };
    if !lengths.contains(&len) {
        let (least, most) = lengths.into_inner();
        return Err((
            WcStatus::LocalLength,
            Reason::BadLength { len, least, most },
        ));
    }

    // Every lkey is checked before the first packet, so that a bad one does not send half a
    // message.
    let access = if scatters {
        Access::LOCAL_WRITE
    } else {
        Access::LOCAL_READ
    };
    if let Some(sges) = sges {
        sges.check(access, ctx)
            .map_err(|reason| (WcStatus::LocalProtection, reason))?;
    }
    match ctx.injected_failure(&request.operation) {
        Some(status) => Err((status, Reason::INJECTED)),
        None => Ok(len),
    }
}
