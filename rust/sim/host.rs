// SPDX-License-Identifier: GPL-2.0

//! The context of one queue pair: what the driver is to the transport in the kernel.

use std::{collections::VecDeque, convert::Infallible};

use softib::proto::{
    congestion::{Permit, Stream, Throttle},
    counter::Counter,
    fifo::Storage,
    reason::{Failure, Reason},
    time::Instant,
    transport::{
        context::{
            Congestion, Keys, Memory, PacketSink, QueuePair, RecvContext, Rejection, SendContext,
            SendError,
        },
        encode_sge, Access, AccessError, Bind, Cause, Data, LocalOp, Migration, Mtu, Operation,
        Outbound, QpEvent, QpState, RecvWr, SendWr, Strided, WcStatus, WorkCompletion,
    },
    wire::{AtomicOp, Body, Header, IpUdpHeaders, MrRange, DEFAULT_PKEY},
};

use crate::{Endpoint, Frame, Regions};

/// The host's allocator.
pub struct Heap;

impl Storage for Heap {
    type Array<T> = Vec<T>;
    type Error = Infallible;

    fn array<T: Clone>(value: T, len: usize) -> Result<Vec<T>, Infallible> {
        Ok(vec![value; len])
    }

    fn array_of_defaults<T: Default>(len: usize) -> Result<Vec<T>, Infallible> {
        Ok(std::iter::repeat_with(T::default).take(len).collect())
    }

    fn array_at_once<T: Clone>(value: T, len: usize) -> Option<Vec<T>> {
        Some(vec![value; len])
    }
}

/// An entry of the send queue.
#[derive(Clone, Debug)]
pub struct PostedSend {
    /// The request.
    pub request: SendWr,
    /// Its SGEs or inline data.
    pub area: Vec<u8>,
}

/// An entry of the receive queue.
#[derive(Clone, Debug)]
pub struct PostedReceive {
    /// The poster's label.
    pub id: u64,
    /// Where the message goes.
    pub sges: Vec<MrRange>,
}

impl PostedSend {
    /// A signalled request with a scatter/gather list.
    pub fn new(id: u64, operation: Operation, sges: &[MrRange]) -> Self {
        let request = SendWr {
            wr_id: id,
            operation,
            data: Data::Sges(sges.len() as u32),
            signalled: true,
            solicited: false,
            fence: false,
        };
        let area = sges.iter().copied().flat_map(encode_sge).collect();
        Self { request, area }
    }

    /// A signalled request with inline data.
    pub fn inline(id: u64, operation: Operation, bytes: &[u8]) -> Self {
        let mut send = Self::new(id, operation, &[]);
        send.request.data = Data::Inline(bytes.len() as u32);
        send.area = bytes.to_vec();
        send
    }
}

/// Memory, work queues, a link and a clock, and a record of all that the transport reported.
pub struct Host {
    /// The clock.
    pub now: Instant,
    /// The queue pair's state.
    pub state: QpState,
    /// Its migration state.
    pub migration: Migration,
    /// Why it has entered an error state.
    pub cause: Option<Cause>,
    /// What fault rules answer for the next work requests, and after those nothing.
    pub failures: VecDeque<Option<WcStatus>>,
    /// The same for request packets.
    pub refusals: VecDeque<Option<Rejection>>,
    /// The registered memory.
    pub memory: Regions,
    /// The IP and UDP headers of what it sends.
    pub ip_udp: IpUdpHeaders,
    /// The port's P_Key table.
    pub pkeys: Vec<u16>,
    /// Whether a packet that finds no receive waits for one.
    pub awaits_receives: bool,
    /// Since when the responder has been waiting for a page.
    pub paging_since: Option<Instant>,
    /// The packets that the link takes before it is busy.
    pub link_room: usize,
    /// Whether the link says that it is congested.
    pub congested: bool,
    /// When it last was.
    pub held_until: Option<Instant>,
    /// The QP's congestion control and pacer.
    pub throttle: Throttle,
    /// The port's bits per second, from which congestion control starts.
    pub line_rate: u64,
    /// The bits per second that the path allows.
    pub static_rate: Option<u64>,
    /// Whether its NIC gives each segment of a GSO buffer the IPv4 identification of the first.
    pub repeats_ids: bool,
    /// The packets that had to have a buffer of their own.
    pub sent_singly: u64,
    /// A peer on the same host, which takes trains straight from this memory.
    pub local_peer: Option<Box<Endpoint>>,
    /// The packets and the bytes of each train that it has taken.
    pub direct_copies: Vec<(u32, usize)>,
    /// The packets that a capture would be shown for those.
    pub captured: Vec<Frame>,
    /// The completions of the send queue.
    pub sent: Vec<WorkCompletion>,
    /// The completions of the receive queue.
    pub received: Vec<WorkCompletion>,
    /// The changes of keys that were carried out.
    pub key_changes: Vec<LocalOp>,
    /// The failures that were reported.
    pub reports: Vec<Failure>,
    /// The asynchronous events.
    pub events: Vec<QpEvent>,
    /// The entries of the send queue that have been freed.
    pub sends_retired: usize,
    pub(crate) sends: VecDeque<PostedSend>,
    pub(crate) receives: VecDeque<PostedReceive>,
    pub(crate) train_out: Vec<Frame>,
    /// The headers of the train, and of the packets that the same step has copied directly.
    pub(crate) departed: Vec<Header>,
    /// The peer's memory, during its direct copy.
    pub(crate) copy_source: Option<Regions>,
    /// The length of the packets in the GSO buffer that the next one may join.
    pub(crate) segment_len: Option<usize>,
    pub(crate) was_busy: bool,
    /// When the pacer wants the present step's task to run again.
    pub(crate) paused_until: Option<Instant>,
    pub(crate) has_failed: bool,
    sends_taken: usize,
    counters: Vec<u64>,
}

impl Host {
    /// The only address handle that exists.
    pub const HANDLE: u32 = 7;
    /// The only key that cannot be invalidated or bound.
    pub const FIXED_KEY: u32 = 9;
    /// The port's MTU.
    pub const PORT_MTU: u32 = 1024;

    pub(crate) fn new(ip_udp: IpUdpHeaders) -> Self {
        Self {
            now: Instant(0),
            state: QpState::ReadyToSend,
            migration: Migration::Migrated,
            cause: None,
            failures: VecDeque::new(),
            refusals: VecDeque::new(),
            memory: Regions::default(),
            ip_udp,
            pkeys: vec![DEFAULT_PKEY],
            awaits_receives: false,
            paging_since: None,
            link_room: usize::MAX,
            congested: false,
            held_until: None,
            throttle: Throttle::default(),
            line_rate: 10_000_000_000,
            static_rate: None,
            repeats_ids: false,
            sent_singly: 0,
            local_peer: None,
            direct_copies: Vec::new(),
            captured: Vec::new(),
            sent: Vec::new(),
            received: Vec::new(),
            key_changes: Vec::new(),
            reports: Vec::new(),
            events: Vec::new(),
            sends_retired: 0,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            train_out: Vec::new(),
            departed: Vec::new(),
            copy_source: None,
            segment_len: None,
            was_busy: false,
            paused_until: None,
            has_failed: false,
            sends_taken: 0,
            counters: vec![0; Counter::NAMES.len()],
        }
    }

    pub(crate) fn has_unread_sends(&self) -> bool {
        !self.sends.is_empty()
    }

    /// The value of a counter.
    pub fn counted(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }

    fn ask_pacer(&mut self, train: &Outbound<'_>) -> Result<Option<Permit>, SendError> {
        let stream = match train.header.body {
            body if body.is_acknowledgement() => return Ok(None),
            Body::ReadResponse { .. } => Stream::Responses,
            _ => Stream::Requests,
        };
        let answer = self
            .throttle
            .admit(stream, train.wire_len(), self.static_rate, self.now);
        self.paused_until = answer.err();
        if stream == Stream::Requests {
            self.held_until = self.paused_until.or(self.held_until);
        }
        answer.map(Some).or(Err(SendError::Busy))
    }

    /// Offers `train` to the local peer, and returns whether that has taken it.
    fn copy_directly(&mut self, train: &Outbound<'_>) -> bool {
        let Some(local_peer) = self.local_peer.as_mut().filter(|_| train.packets > 1) else {
            return false;
        };
        let taken =
            self.train_out.is_empty() && local_peer.take_direct_copy(train, &mut self.memory);
        if taken {
            self.departed.extend(headers_of(train));
            for packet in train.split() {
                let mut bytes = vec![0; packet.wire_len()];
                packet
                    .encode(&mut bytes, &mut self.memory)
                    .expect("the peer has read it");
                assert!(bytes.len() <= train.longest_len());
                self.captured.push(Frame::seal(&self.ip_udp, &bytes));
            }
            self.direct_copies.push((train.packets, train.total_len()));
        }
        taken
    }
}

impl PacketSink for Host {
    fn send(&mut self, train: &Outbound<'_>) -> Result<u32, SendError> {
        if self.copy_directly(train) {
            return Ok(train.packets);
        }
        let packet = &train.leading();
        if packet.ah.is_some_and(|handle| handle != Self::HANDLE) {
            return Err(SendError::BadAh);
        }
        if self.link_room == 0 {
            self.was_busy = true;
            self.count(Counter::SendsDeferred);
            return Err(SendError::Busy);
        }
        let permit = self.ask_pacer(packet)?;
        let packet = &packet.shortened(permit.map_or(u32::MAX, |permit| permit.packets));
        let packets = self.link_room.min(packet.packets as usize);
        // Not zeros, so that a byte that the encoder forgets shows.
        let mut frames = vec![0xa5; packets * packet.wire_len()];
        packet.encode(&mut frames, &mut self.memory)?;
        for frame in frames.chunks(packet.wire_len()) {
            let mut frame = Frame::seal(&self.ip_udp, frame);
            self.departed.push(frame.header());
            self.sent_singly += u64::from(packet.singly);
            let len = packet.wire_len();
            let shares_buffer =
                !packet.singly && self.segment_len.is_some_and(|first| len <= first);
            self.segment_len = match self.segment_len.filter(|_| shares_buffer) {
                Some(first) => (len == first).then_some(first),
                None => (!packet.singly).then_some(len),
            };
            if shares_buffer && self.repeats_ids {
                // The ICRC was computed for another identification than the packet has.
                frame.bytes[5] ^= 1;
            }
            self.train_out.push(frame);
            self.count(Counter::SentPackets);
        }
        self.link_room -= packets;
        if let Some(permit) = permit {
            self.throttle.spend(permit, packets as u32);
        }
        Ok(packets as u32)
    }

    fn held_until(&self) -> Option<Instant> {
        match self.congested || self.memory.missed {
            true => Some(self.now),
            false => self.held_until,
        }
    }

    fn port_mtu(&self) -> Mtu {
        Mtu::at_most(Self::PORT_MTU)
    }
}

impl Congestion for Host {
    fn notify(&mut self, cnp: Header) -> bool {
        let is_due = self.throttle.on_mark(self.now);
        if is_due {
            self.train_out.push(Frame::forge(&self.ip_udp, cnp, &[]));
        }
        is_due
    }

    fn slow_down(&mut self) -> bool {
        self.throttle.on_cnp(self.now, self.line_rate);
        true
    }
}

impl Memory for Host {
    fn check(&mut self, range: MrRange, access: Access) -> Result<(), Reason> {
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
        self.memory.scatter(range, access, from)
    }

    fn copy_from_source(
        &mut self,
        to: MrRange,
        access: Access,
        from: MrRange,
        lent: Access,
    ) -> Result<(), AccessError> {
        let mut bytes = vec![0; from.len as usize];
        let copy_source = self.copy_source.as_mut().ok_or(AccessError::Absent)?;
        copy_source
            .gather(from, lent, &mut bytes)
            .or(Err(AccessError::Absent))?;
        self.memory.scatter(to, access, bytes[..].into())
    }

    fn atomic(&mut self, range: MrRange, op: AtomicOp) -> Result<u64, AccessError> {
        self.memory.atomic(range, op)
    }

    fn store(&mut self, range: MrRange, value: [u8; 8]) -> Result<(), AccessError> {
        self.memory.store(range, value)
    }
}

/// The tables of keys are the driver's, so here a change is only recorded.
impl Keys for Host {
    fn change(&mut self, change: &LocalOp) -> Result<(), Reason> {
        if let LocalOp::Invalidate(Self::FIXED_KEY)
        | LocalOp::Bind(Bind {
            mw_rkey: Self::FIXED_KEY,
            ..
        }) = change
        {
            return Err(Reason::WrongKindOfKey {
                key: Self::FIXED_KEY,
            });
        }
        self.key_changes.push(*change);
        Ok(())
    }

    fn invalidate(&mut self, key: u32) -> Result<(), Reason> {
        self.change(&LocalOp::Invalidate(key))
    }

    fn check_key(&mut self, key: u32, access: Access) -> Result<(), Reason> {
        self.memory.check_key(key, access)
    }
}

impl QueuePair for Host {
    fn now(&self) -> Instant {
        self.now
    }

    fn state(&self) -> QpState {
        self.state
    }

    fn fail(&mut self, state: QpState, cause: Cause) {
        if self.state != QpState::Error {
            self.state = state;
            self.cause = Some(cause);
            self.has_failed = true;
        }
    }

    fn migration(&self) -> Migration {
        self.migration
    }

    fn change_migration(&mut self, from: Migration, to: Migration) -> bool {
        let is_from = self.migration == from;
        if is_from {
            self.migration = to;
        }
        is_from
    }

    fn pkey(&self, index: u16) -> Option<u16> {
        self.pkeys.get(usize::from(index)).copied()
    }

    fn raise(&mut self, event: QpEvent) {
        self.events.push(event);
    }

    fn count(&mut self, counter: Counter) {
        self.counters[counter as usize] += 1;
    }

    fn report(&mut self, failure: Failure) {
        self.reports.push(failure);
    }
}

impl SendContext for Host {
    fn read_send_wqe(&mut self, data: &mut [u8]) -> Option<SendWr> {
        let PostedSend { request, area } = self.sends.pop_front()?;
        copy_what_fits(data, area);
        self.sends_taken += 1;
        Some(request)
    }

    fn injected_failure(&mut self, _: &Operation) -> Option<WcStatus> {
        (!self.state.flushes_sends()).then(|| self.failures.pop_front()?)?
    }

    fn retire_send_wqe(&mut self, completion: Option<WorkCompletion>) {
        assert!(self.sends_retired < self.sends_taken, "nothing to retire");
        self.sends_retired += 1;
        self.sent.extend(completion);
    }
}

impl RecvContext for Host {
    fn take_recv_wqe(
        &mut self,
        sges: &mut [u8],
        suits: impl FnOnce(&RecvWr, &[u8]) -> bool,
    ) -> Option<RecvWr> {
        let receive = self.receives.front()?;
        copy_what_fits(sges, receive.sges.iter().copied().flat_map(encode_sge));
        let request = RecvWr {
            wr_id: receive.id,
            num_sge: receive.sges.len() as u32,
        };
        suits(&request, sges).then(|| self.receives.pop_front())?;
        Some(request)
    }

    fn paging_since(&self) -> Option<Instant> {
        self.paging_since
    }

    fn injected_failure(&mut self) -> Option<WcStatus> {
        (self.state != QpState::Error).then(|| self.failures.pop_front()?)?
    }

    fn injected_refusal(&mut self, _: &Header) -> Option<Rejection> {
        self.refusals.pop_front()?
    }

    fn awaits_receive(&mut self) -> bool {
        self.was_busy |= self.awaits_receives;
        self.awaits_receives
    }

    fn complete_receive(&mut self, completion: WorkCompletion) {
        self.received.push(completion);
    }
}

/// The header of `train`, with the PSN of each of its packets.
pub(crate) fn headers_of(train: &Outbound<'_>) -> impl Iterator<Item = Header> {
    let header = train.header;
    (0..train.packets).map(move |index| Header {
        psn: header.psn.plus(index),
        ..header
    })
}

fn copy_what_fits(into: &mut [u8], from: impl IntoIterator<Item = u8>) {
    for (slot, byte) in into.iter_mut().zip(from) {
        *slot = byte;
    }
}
