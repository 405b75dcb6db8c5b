// SPDX-License-Identifier: GPL-2.0

//! The traits through which the transport reaches its environment: the link, registered memory, the
//! work queues and the CQs. The driver and the simulator implement them.

use super::{
    Access, AccessError, Cause, Inbound, LocalOp, Migration, Mtu, Operation, Outbound, QpEvent,
    QpState, RecvWr, SendWr, Strided, WcStatus, WorkCompletion,
};
use crate::proto::{
    counter::Counter,
    limits::Limits,
    reason::{Effect, Failure, Reason},
    time::Instant,
    wire::{AtomicOp, Header, MrRange, Nak},
};

/// The NAK with which a fault rule makes the responder answer a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// An RNR NAK.
    Rnr,
    /// A NAK with this code.
    Nak(Nak),
}

/// The reason why a packet was not sent. No part of it has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError {
    /// The link has no room, the QP is ahead of its rate, or an ODP page is not mapped. The
    /// environment runs the task again later.
    Busy,
    /// The payload could not be gathered, because its key does not allow the access.
    Fault(Reason),
    /// The AH does not exist, or belongs to another PD.
    BadAh,
}

impl From<AccessError> for SendError {
    fn from(fault: AccessError) -> Self {
        match fault {
            AccessError::Denied(reason) => Self::Fault(reason),
            AccessError::Absent => Self::Busy,
        }
    }
}

/// The link, as the transport sees it. The packets sent in one step form a train, which leaves when
/// the step ends.
pub trait PacketSink {
    /// Sends all of `train` as a direct copy, or else at least the first of its
    /// [leading](Outbound::leading) packets. Returns how many packets it took. The transport
    /// advances its PSN only by those.
    fn send(&mut self, train: &Outbound<'_>) -> Result<u32, SendError>;

    /// Returns the last time at which packets, or the responses to them, were held up on this host.
    /// That is the present time while they still are.
    fn held_until(&self) -> Option<Instant>;

    /// Returns the port's MTU, which limits a datagram.
    fn port_mtu(&self) -> Mtu;
}

/// The QP's [`Throttle`](crate::proto::congestion::Throttle), which its two sides share.
pub trait Congestion {
    /// Sends `cnp` to the peer at once, unless the last one has only just left or the link is busy.
    /// Returns whether it was sent.
    fn notify(&mut self, cnp: Header) -> bool;

    /// Lowers the rate at which [`PacketSink::send`] takes requests and READ responses. Returns
    /// false if there is no memory for that.
    fn slow_down(&mut self) -> bool;
}

/// Registered memory, as this QP may access it. Each method checks the range's lkey or rkey first.
/// No range is ever empty.
pub trait Memory {
    /// Checks that the key of `range` allows `access` to it, without touching the memory.
    fn check(&mut self, range: MrRange, access: Access) -> Result<(), Reason>;

    /// Copies `range` to `into`, which has the same length.
    fn gather(
        &mut self,
        range: MrRange,
        access: Access,
        into: &mut [u8],
    ) -> Result<(), AccessError>;

    /// Fills `range` with the first bytes of `from`.
    fn scatter(
        &mut self,
        range: MrRange,
        access: Access,
        from: Strided<'_>,
    ) -> Result<(), AccessError>;

    /// Copies `from`, in the memory of a direct copy's source, to `to`, which has the same length.
    /// Any error at the source, and the lack of a source, is reported as [`AccessError::Absent`].
    fn copy_from_source(
        &mut self,
        _to: MrRange,
        _access: Access,
        _from: MrRange,
        _source_access: Access,
    ) -> Result<(), AccessError> {
        Err(AccessError::Absent)
    }

    /// Applies a peer's `op` to the eight aligned bytes of `range`, and returns their original
    /// value.
    fn atomic(&mut self, range: MrRange, op: AtomicOp) -> Result<u64, AccessError>;

    /// Writes a peer's `value` to the eight aligned bytes of `range` at once, after all earlier
    /// writes.
    fn store(&mut self, range: MrRange, value: [u8; 8]) -> Result<(), AccessError>;
}

/// The operations that change or check a key as a whole.
pub trait Keys {
    /// Executes a local operation of our own send queue.
    fn change(&mut self, change: &LocalOp) -> Result<(), Reason>;

    /// Invalidates an rkey for the peer's SEND with invalidate.
    fn invalidate(&mut self, key: u32) -> Result<(), Reason>;

    /// Checks that `key` allows `access`, whatever the range.
    fn check_key(&mut self, key: u32, access: Access) -> Result<(), Reason>;
}

/// The state that the send side and the receive side of a QP share.
pub trait QueuePair {
    /// Returns the limits and features of the QP's device.
    fn device_limits(&self) -> &Limits {
        &Limits::MOST
    }

    /// Returns the time at which this step began.
    fn now(&self) -> Instant;

    /// Returns the QP's state, which the other side may change at any time.
    fn state(&self) -> QpState;

    /// Moves the QP to SQE or ERR, unless it is in ERR already, and schedules the completer and the
    /// responder to flush their queues.
    fn fail(&mut self, state: QpState, cause: Cause);

    /// Returns the migration state, which the other side may change at any time.
    fn migration(&self) -> Migration;

    /// Changes the migration state if it is `from`, and returns whether it was. The environment
    /// carries out a migration that becomes due after the step, and then runs all tasks.
    fn change_migration(&mut self, from: Migration, to: Migration) -> bool;

    /// Returns the entry at `index` of the port's P_Key table.
    fn pkey(&self, index: u16) -> Option<u16>;

    /// Reports an asynchronous event of the QP.
    fn raise(&mut self, event: QpEvent);

    /// Adds one to a counter of the port.
    fn count(&mut self, counter: Counter);

    /// Records a failure of the QP.
    fn report(&mut self, failure: Failure);
}

/// The context of the requester and the completer.
pub trait SendContext: PacketSink + Congestion + Memory + Keys + QueuePair {
    /// Copies the next unread WQE of the send queue, and its SGEs or inline data if they fit
    /// `data`.
    fn read_send_wqe(&mut self, data: &mut [u8]) -> Option<SendWr>;

    /// Returns the status with which a fault rule fails the WQE that was read last. No rule fires
    /// on a WQE that is being flushed.
    fn injected_failure(&mut self, operation: &Operation) -> Option<WcStatus>;

    /// Retires the oldest WQE that was read. With a `completion`, this writes a CQE and frees the
    /// WQE's slot, together with the slots of the unsignalled WQEs before it.
    fn retire_send_wqe(&mut self, completion: Option<WorkCompletion>);
}

/// The context of the responder.
pub trait RecvContext: PacketSink + Congestion + Memory + Keys + QueuePair {
    /// Takes the next WQE of the receive queue or SRQ, and copies its SGEs to `sges`. The WQE stays
    /// queued if `suits` turns it down. An SRQ gives nothing to a QP in ERR.
    fn take_recv_wqe(
        &mut self,
        sges: &mut [u8],
        suits: impl FnOnce(&RecvWr, &[u8]) -> bool,
    ) -> Option<RecvWr>;

    /// Returns when the responder began to wait for an ODP page, if it is waiting.
    fn paging_since(&self) -> Option<Instant>;

    /// Returns the status with which a fault rule fails the receive WQE that was taken last. No
    /// rule fires on a WQE that is being flushed.
    fn injected_failure(&mut self) -> Option<WcStatus>;

    /// Returns the NAK with which a fault rule refuses the in-sequence request with this header.
    fn injected_refusal(&mut self, header: &Header) -> Option<Rejection>;

    /// Returns whether a packet that finds no receive WQE should wait for one, instead of getting
    /// an RNR NAK or being dropped. The environment then runs the responder again.
    fn awaits_receive(&mut self) -> bool;

    /// Writes the CQE of the receive WQE that was taken last.
    fn complete_receive(&mut self, completion: WorkCompletion);
}

/// A task's inbox: the request packets for the responder, or the response packets for the
/// completer.
pub trait PacketSource {
    /// Takes the next packet or train. The error is why the link drops a packet.
    fn take(&mut self) -> Option<Result<Inbound<'_>, Reason>>;

    /// Notes that what was taken last has been dropped, and not consumed.
    fn discard(&mut self) {}

    /// Puts back what was taken last, so that a later step takes it again.
    fn put_back(&mut self);

    /// Returns whether a READ request whose header `is_wanted` waits in the inbox. Only a packet
    /// that [`Self::take`] would accept counts.
    fn has_read(&self, is_wanted: impl Fn(&Header) -> bool) -> bool;
}

/// Why a task has not consumed a packet.
pub(super) enum Unconsumed {
    /// The packet must stay in the inbox until an ODP page or a receive WQE is there, or the QP has
    /// migrated.
    Later,
    Dropped(Reason),
}

impl From<Reason> for Unconsumed {
    fn from(reason: Reason) -> Self {
        Self::Dropped(reason)
    }
}

/// Passes the next packet or train to `handle`. Returns the number of its packets, or `None` if the
/// inbox is empty or the packet has to wait.
#[inline]
pub(super) fn take_one<W: QueuePair>(
    inbox: &mut impl PacketSource,
    ctx: &mut W,
    handle: impl FnOnce(&Inbound<'_>, &mut W) -> Result<(), Unconsumed>,
) -> Option<u32> {
    let (failure, packets) = match &inbox.take()? {
        Ok(inbound) => match handle(inbound, ctx) {
            Ok(()) => return Some(inbound.packets),
            Err(Unconsumed::Dropped(reason)) => {
                (inbound.failure(reason, Effect::Dropped), inbound.packets)
            }
            Err(Unconsumed::Later) => {
                inbox.put_back();
                return None;
            }
        },
        Err(reason) => (Failure::new(*reason, Effect::Dropped), 1),
    };
    report_drop(failure, ctx);
    inbox.discard();
    Some(packets)
}

#[cold]
pub(super) fn report_drop(failure: Failure, ctx: &mut impl QueuePair) {
    for &counter in failure.reason.drop_counters() {
        ctx.count(counter);
    }
    ctx.report(failure);
}

/// Repeats `action`, which gets the budget that is left and returns the packets that it has used,
/// until it returns `None` or the budget is spent. Returns whether the budget is spent.
#[inline]
pub(super) fn spend(mut budget: usize, mut action: impl FnMut(u32) -> Option<u32>) -> bool {
    while budget != 0 {
        let Some(packets) = action(budget.try_into().unwrap_or(u32::MAX)) else {
            return false;
        };
        budget = budget.saturating_sub(packets.max(1) as usize);
    }
    true
}
