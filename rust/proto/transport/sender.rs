// SPDX-License-Identifier: GPL-2.0

//! The sending half of a queue pair: the state that its requester and completer share.

use super::{
    outbound::Payload, sge::SgeList, time::ack_timeout, window::Window, world::SendWorld, Access,
    Attributes, Completion, Data, Instant, Opcode, Operation, SendRequest, Service, Status, Step,
    MAX_MESSAGE_LEN, MAX_READ_PACKETS, MAX_WINDOW, SGE_LEN,
};
use crate::proto::{
    counter::Counter,
    fifo::{Fifo, Storage},
    wire::Psn,
};

/// The size of a send queue.
#[derive(Clone, Copy, Debug)]
pub struct SendLimits {
    /// Entries in the queue.
    pub depth: u32,
    /// Scatter/gather entries in each.
    pub sges: u32,
    /// Bytes of inline data in each.
    pub inline: u32,
}

/// A request that the requester has taken from the send queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    pub(super) request: SendRequest,
    pub(super) len: u32,
    pub(super) first_psn: Psn,
    /// The PSNs that it takes: its packets, or those of its response. A local operation takes none.
    pub(super) packets: u32,
    /// It is a local operation, and has been carried out.
    pub(super) performed: bool,
    /// It goes no further, and completes with this status once it is the oldest.
    pub(super) failure: Option<Status>,
}

/// The messages in progress, each with a private copy of its data area.
pub(super) struct Messages<S: Storage> {
    pub(super) queue: Fifo<Message, S>,
    areas: S::Array<u8>,
    limits: SendLimits,
}

/// The attempts that the oldest packet has used up. Any progress renews them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Retries {
    pub(super) lost: u8,
    pub(super) not_ready: u8,
    /// It has been resent, so further signs of its loss are echoes of the same loss.
    pub(super) resending: bool,
}

/// What the sender waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timer {
    Off,
    /// The oldest packet counts as lost at this time.
    Ack(Instant),
    /// An RNR NAK has stopped the requester until this time.
    NotReady(Instant),
}

/// A queue pair's requester and completer.
pub struct Sender<S: Storage> {
    pub(super) attributes: Attributes,
    pub(super) messages: Messages<S>,
    /// The position of the message that the window's next PSN belongs to.
    pub(super) cursor: usize,
    pub(super) window: Window,
    /// READ and atomic requests before the cursor that are not fully answered.
    pub(super) fetches: u8,
    pub(super) retries: Retries,
    pub(super) timer: Timer,
    pub(super) report_drained: bool,
}

impl SendLimits {
    /// Bytes in the data area of an entry, which holds either SGEs or inline data.
    pub fn area_len(&self) -> usize {
        (self.sges as usize)
            .saturating_mul(SGE_LEN)
            .max(self.inline as usize)
    }
}

impl Message {
    /// How many PSNs the request packet at `index` takes.
    ///
    /// A READ is split at fixed places. So a request that resumes it never reaches past the one
    /// that it repeats, into PSNs that the responder has not seen.
    pub(super) fn psns_at(&self, index: u32) -> u32 {
        match self.request.operation {
            Operation::Read { .. } => {
                let to_split = MAX_READ_PACKETS.saturating_sub(index % MAX_READ_PACKETS);
                self.packets.saturating_sub(index).min(to_split)
            }
            _ => 1,
        }
    }

    pub(super) fn end_psn(&self) -> Psn {
        self.first_psn.plus(self.packets)
    }
}

impl<S: Storage> Messages<S> {
    fn area_span(&self, position: usize) -> core::ops::Range<usize> {
        let start = self
            .queue
            .slot(position)
            .saturating_mul(self.limits.area_len());
        start..start.saturating_add(self.limits.area_len())
    }

    fn area(&self, position: usize) -> &[u8] {
        self.areas.get(self.area_span(position)).unwrap_or_default()
    }

    /// The scatter/gather list of the message at `position`, unless its data is inline.
    pub(super) fn sges(&self, position: usize) -> Option<SgeList<'_>> {
        match self.queue.get(position)?.request.data {
            Data::Sges(count) => SgeList::new(self.area(position), count),
            Data::Inline(_) => None,
        }
    }

    /// The first `N` bytes of the inline data of the message at `position`.
    pub(super) fn inline<const N: usize>(&self, position: usize) -> Option<[u8; N]> {
        self.area(position).first_chunk().copied()
    }

    /// `len` bytes from `offset` in the message at `position`.
    pub(super) fn payload(&self, position: usize, offset: u32, len: u32) -> Payload<'_> {
        match self.sges(position) {
            Some(sges) => Payload::Posted { sges, offset, len },
            None => {
                let span = offset as usize..offset.saturating_add(len) as usize;
                Payload::Bytes(self.area(position).get(span).unwrap_or_default())
            }
        }
    }
}

impl<S: Storage> Sender<S> {
    /// Allocates the sending half of a queue pair in the reset state.
    pub fn new(attributes: Attributes, limits: SendLimits) -> Result<Self, S::Error> {
        // More than a window of messages cannot be in flight, and an unreliable one is done once sent.
        let capacity = match attributes.service {
            Service::Reliable => limits.depth.clamp(1, MAX_WINDOW) as usize,
            Service::Unreliable | Service::Datagram => 1,
        };
        Ok(Self {
            attributes,
            messages: Messages {
                queue: Fifo::new(capacity)?,
                areas: S::array(0, capacity.saturating_mul(limits.area_len()))?,
                limits,
            },
            cursor: 0,
            window: Window::new(Psn::default()),
            fetches: 0,
            retries: Retries::default(),
            timer: Timer::Off,
            report_drained: false,
        })
    }

    /// Takes new settings. The MTU must not change while [`Self::is_busy`].
    pub fn configure(&mut self, attributes: Attributes) {
        self.attributes = attributes;
    }

    /// Drops all work without completing it, and makes `psn` the next to be sent.
    pub fn restart(&mut self, psn: Psn) {
        self.messages.queue.clear();
        self.window = Window::new(psn);
        self.report_drained = false;
        self.forget_progress();
    }

    /// Asks for [`super::Event::Drained`] once the messages in progress have finished.
    pub fn report_when_drained(&mut self, report: bool) {
        self.report_drained = report;
    }

    /// Whether any message is in progress.
    pub fn is_busy(&self) -> bool {
        !self.messages.queue.is_empty()
    }

    /// Whether a message in progress still has packets to send.
    pub fn has_unsent(&self) -> bool {
        self.cursor < self.messages.queue.len()
    }

    /// The settings.
    pub fn attributes(&self) -> Attributes {
        self.attributes
    }

    /// The PSN of the next packet.
    pub fn next_psn(&self) -> Psn {
        self.window.next()
    }

    pub(super) fn forget_progress(&mut self) {
        self.cursor = 0;
        self.fetches = 0;
        self.retries = Retries::default();
        self.timer = Timer::Off;
    }

    /// Takes the next request from the send queue, if there is one and it fits.
    pub(super) fn take_request(&mut self, world: &mut impl SendWorld) -> Option<()> {
        if self.messages.queue.room() == 0 {
            return None;
        }
        let span = self.messages.area_span(self.messages.queue.len());
        let area = self.messages.areas.get_mut(span)?;
        let request = world.next_send(area)?;
        let verdict = validate(
            &request,
            area,
            &self.messages.limits,
            &self.attributes,
            world,
        );
        let len = verdict.unwrap_or(0);
        let message = Message {
            request,
            len,
            first_psn: self.window.next(),
            packets: match request.operation {
                Operation::Datagram { .. } => 1,
                Operation::Local(_) => 0,
                _ => self.attributes.mtu.packets(len),
            },
            performed: false,
            failure: verdict.err(),
        };
        self.messages.queue.push(message).ok()
    }

    /// Completes the oldest message.
    pub(super) fn retire(&mut self, status: Status, world: &mut impl SendWorld) {
        let Some(Message { request, len, .. }) = self.messages.queue.pop() else {
            return;
        };
        self.cursor = self.cursor.saturating_sub(1);
        let opcode = request.operation.opcode();
        if (opcode, status) == (Opcode::Send, Status::Success) {
            world.count(Counter::Sends);
        }
        let completion = Completion {
            len,
            ..Completion::new(request.id, opcode, status)
        };
        world.retire_send((request.signalled || status != Status::Success).then_some(completion));
    }

    /// Starts to wait afresh for the oldest packet's acknowledgement.
    pub(super) fn restart_ack_timer(&mut self, now: Instant) {
        let Attributes {
            timeout,
            retry_count,
            ..
        } = self.attributes;
        self.timer = match ack_timeout(timeout, self.retries.lost, retry_count) {
            Some(wait) if !self.window.is_empty() => Timer::Ack(now.after(wait)),
            _ => Timer::Off,
        };
    }

    pub(super) fn step(&self, more: bool) -> Step {
        let deadline = match self.timer {
            Timer::Off => None,
            Timer::Ack(at) | Timer::NotReady(at) => Some(at),
        };
        Step { more, deadline }
    }
}

/// Checks the private copy of a request, and returns the length of its message.
fn validate(
    request: &SendRequest,
    area: &[u8],
    limits: &SendLimits,
    attributes: &Attributes,
    world: &mut impl SendWorld,
) -> Result<u32, Status> {
    use Operation::*;
    let lengths = match (request.operation, attributes.service) {
        (Datagram { .. }, Service::Datagram) => 0..=world.port_mtu().bytes(),
        (Send { .. } | Write { .. }, Service::Reliable | Service::Unreliable)
        | (SendInvalidate { .. } | Read { .. }, Service::Reliable) => 0..=MAX_MESSAGE_LEN,
        (Atomic { .. } | AtomicWrite { .. }, Service::Reliable) => 8..=8,
        (Local(_), Service::Reliable | Service::Unreliable) | (Flush(_), Service::Reliable) => {
            0..=0
        }
        _ => return Err(Status::LocalOperation),
    };
    if request.operation.fetches() && attributes.max_rd_atomic == 0 {
        return Err(Status::LocalOperation);
    }
    let scatters = matches!(request.operation, Read { .. } | Atomic { .. });
    let must_be_inline = matches!(request.operation, AtomicWrite { .. });

    let (sges, len) = match request.data {
        Data::Inline(len) if len <= limits.inline && !scatters => (None, len),
        Data::Sges(count) if count <= limits.sges && !must_be_inline => {
            let sges = SgeList::new(area, count).ok_or(Status::LocalOperation)?;
            (Some(sges), sges.len())
        }
        _ => return Err(Status::LocalOperation),
    };
    if !lengths.contains(&len) {
        return Err(Status::LocalLength);
    }

    // Every key is checked before the first packet, so that a bad one sends no half message.
    let access = if scatters {
        Access::LOCAL_WRITE
    } else {
        Access::LOCAL_READ
    };
    match sges.map(|sges| sges.check(access, world)) {
        Some(Err(_)) => Err(Status::LocalProtection),
        _ => Ok(len),
    }
}
