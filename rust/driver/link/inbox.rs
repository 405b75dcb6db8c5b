// SPDX-License-Identifier: GPL-2.0

//! The packets that wait for a task, and their checks.

use kernel::prelude::*;

use super::{Buffers, Path, Wrapping};
use crate::{
    driver::{roce::envelope, traffic::Volume},
    proto::{
        counter::Counter,
        scheduling::Stream,
        transport::{world::Inbox, Inbound, Origin, Via},
        wire::{read_len, Body, Icrc, Routing, ICRC_LEN, READ_REQUEST_LEN},
    },
    sys::{
        crc::KernelCrc,
        lock::{new_bh_lock, BhGuard, BhLock},
        net::{Skb, SkbQueue},
    },
};

/// The memory that one task's packets may tie up: more than a window of the largest, sent singly.
const MAX_FOOTPRINT: usize = 4 << 20;

/// Consecutive packets of a socket buffer.
#[derive(Clone, Copy)]
pub(in crate::driver) struct Run {
    /// Where in the buffer they start and end.
    pub(in crate::driver) bytes: (usize, usize),
    /// The length of each, but the last may be shorter.
    pub(in crate::driver) packet_len: usize,
    /// The first one's place in the buffer's aggregate.
    pub(in crate::driver) index: u16,
    pub(in crate::driver) came: Came,
    /// The last of them leaves its message unfinished.
    pub(in crate::driver) unfinished: bool,
}

/// How packets have reached an HCA. Only those from a wire have an ICRC. The others have zeros there,
/// unless a fault rule has corrupted them.
#[derive(Clone, Copy)]
pub(in crate::driver) enum Came {
    Wire {
        vlan: Option<u16>,
    },
    /// From a RoCE link in the same namespace.
    Host {
        vlan: Option<u16>,
    },
    Fabric {
        port: u8,
        path_bits: u8,
    },
}

/// The queue between the receive softirq and a task.
#[pin_data]
pub(in crate::driver) struct Arrivals {
    #[pin]
    queue: BhLock<(SkbQueue<Run>, Stream)>,
}

/// What has become of a run that arrived.
#[derive(PartialEq, Eq)]
pub(super) enum Admission {
    Queued,
    /// It is queued, and part of a stream.
    Streaming,
    NoRoom,
}

/// The run that a task has begun. It stays with the task between steps.
#[derive(Default)]
pub(in crate::driver) struct Begun(Option<(Skb, Wrapping, Run)>);

/// A task's inbox during one step.
pub(in crate::driver) struct Reader<'a> {
    arrivals: &'a Arrivals,
    begun: &'a mut Begun,
    received: &'a mut Volume,
    /// The connection, whose peer is the only one that may send.
    path: Option<&'a Path>,
    buffers: &'a Buffers,
    scratch: Option<BhGuard<'a, KVec<u8>>>,
    origin: Option<Origin>,
    /// What a sender on this host lends. It comes after everything that is queued.
    loan: Option<Inbound<'a>>,
    taken: Taken,
}

/// What was taken last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    /// Packets from this offset in their buffer and this index in its aggregate.
    Queued(usize, u16),
    Loan,
}

impl Came {
    pub(super) fn port(self) -> u8 {
        match self {
            Self::Wire { .. } | Self::Host { .. } => 1,
            Self::Fabric { port, .. } => port,
        }
    }

    pub(super) fn is_wire(self) -> bool {
        matches!(self, Self::Wire { .. })
    }

    #[inline(always)]
    pub(super) fn wrapping(self, skb: &Skb) -> Option<Wrapping> {
        match self {
            Self::Wire { .. } | Self::Host { .. } => envelope(skb).map(Wrapping::Ip),
            Self::Fabric { .. } => Routing::parse(skb.head()).ok().map(Wrapping::Fabric),
        }
    }

    /// That of the datagram at `index` of an aggregate, which has `len` bytes.
    fn origin(self, wrapping: &Wrapping, index: u16, len: usize) -> Option<Origin> {
        match (self, wrapping) {
            (Self::Wire { vlan } | Self::Host { vlan }, Wrapping::Ip(aggregate)) => Some(Origin {
                grh: Some(aggregate.segment(index, len).grh()),
                via: Via::Ip {
                    network: aggregate.network(),
                    vlan,
                },
            }),
            (Self::Fabric { port, path_bits }, Wrapping::Fabric(routing)) => Some(Origin {
                grh: routing.global.map(|global| global.encode(len)),
                via: Via::Fabric {
                    port,
                    source: routing.source,
                    service_level: routing.service_level,
                    path_bits,
                },
            }),
            _ => None,
        }
    }
}

impl Run {
    pub(in crate::driver) fn len(&self) -> usize {
        self.bytes.1.saturating_sub(self.bytes.0)
    }

    #[inline]
    pub(in crate::driver) fn packets(&self) -> usize {
        // `div_ceil` would leave a panic in the module.
        let padded = self.len().saturating_add(self.packet_len.saturating_sub(1));
        padded.checked_div(self.packet_len).unwrap_or(padded)
    }

    /// The bytes that it gives its task to move: its own, or those that it asks to READ.
    #[inline]
    fn load(&self, skb: &Skb) -> usize {
        let asked = (self.packet_len == READ_REQUEST_LEN + ICRC_LEN)
            .then(|| read_len(&skb.bytes(self.bytes.0)?))
            .flatten();
        asked.map_or(self.len(), |len| len as usize)
    }

    /// Drops that many packets.
    pub(in crate::driver) fn advance(&mut self, packets: u16) {
        let len = self.packet_len.saturating_mul(packets.into());
        self.bytes.0 = self.bytes.0.saturating_add(len).min(self.bytes.1);
        self.index = self.index.wrapping_add(packets);
    }
}

impl Arrivals {
    pub(in crate::driver) fn new() -> impl PinInit<Self> {
        pin_init!(Self { queue <- new_bh_lock!((SkbQueue::new(), Stream::default())) })
    }

    pub(super) fn push(&self, skb: Skb, run: Run) -> Admission {
        let load = run.load(&skb);
        let (queue, stream) = &mut *self.queue.lock();
        if queue.footprint() >= MAX_FOOTPRINT {
            return Admission::NoRoom;
        }
        queue.push(skb, run);
        match run.came.is_wire() && stream.arrive(load, !run.unfinished) {
            true => Admission::Streaming,
            false => Admission::Queued,
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.queue.lock().0.footprint() < MAX_FOOTPRINT
    }

    pub(in crate::driver) fn is_empty(&self) -> bool {
        self.queue.lock().0.footprint() == 0
    }

    pub(in crate::driver) fn clear(&self) {
        self.queue.lock().0.clear();
    }
}

impl<'a> Reader<'a> {
    pub(in crate::driver) fn new(
        arrivals: &'a Arrivals,
        begun: &'a mut Begun,
        received: &'a mut Volume,
        path: Option<&'a Path>,
        buffers: &'a Buffers,
        loan: Option<Inbound<'a>>,
    ) -> Self {
        Self {
            arrivals,
            begun,
            received,
            path,
            buffers,
            scratch: None,
            origin: None,
            loan,
            taken: Taken::Queued(0, 0),
        }
    }

    pub(in crate::driver) fn has_taken_loan(&self) -> bool {
        self.taken == Taken::Loan
    }

    /// Takes the next packets of the run that was begun.
    #[inline]
    fn packets(&mut self) -> Option<Result<Inbound<'_>, Counter>> {
        let Some((skb, wrapping, run)) = self.begun.0.as_mut() else {
            return Some(Err(Counter::Malformed));
        };
        let (offset, first) = (run.bytes.0, run.index);
        let len = run.packet_len.min(run.len());
        let mut frames = skb.piece(offset, run.len());
        if frames.len() < len {
            self.scratch = self.scratch.take().or_else(|| self.buffers.scratch());
            let copy = self.scratch.as_mut()?.get_mut(..len);
            frames = copy
                .and_then(|copy| skb.copy(offset, copy).map(|()| &*copy))
                .unwrap_or_default();
        }
        self.taken = Taken::Queued(offset, first);

        let parsed = {
            let mut icrc = match wrapping {
                Wrapping::Ip(aggregate) if run.came.is_wire() => Some(Icrc::new(aggregate, len)),
                _ => None,
            };
            let (mut crc, mut next) = (KernelCrc::default(), first);
            Inbound::parse(frames, len, |packet| {
                let index = next;
                next = next.wrapping_add(1);
                // GRO merges packets whose IPv4 identification counts up, and also those where it
                // stays the same, and does not say which it was.
                match &mut icrc {
                    Some(icrc) => {
                        icrc.verifies(index, packet, &mut crc)
                            || (index != 0 && icrc.verifies(0, packet, &mut crc))
                    }
                    None => packet.last_chunk() == Some(&[0; ICRC_LEN]),
                }
            })
        };
        let strange = self.path.is_some_and(|path| !path.is_source_of(wrapping));
        let mut inbound = match parsed {
            Ok(inbound) if !strange => inbound,
            refused => {
                run.advance(1);
                return Some(refused.and(Err(Counter::Misdirected)));
            }
        };
        run.advance(inbound.packets as u16);
        if matches!(inbound.header.body, Body::Datagram { .. }) {
            self.origin = run.came.origin(wrapping, first, len);
            inbound.origin = self.origin.as_ref();
        }
        Some(Ok(inbound))
    }
}

impl Inbox for Reader<'_> {
    #[inline]
    fn take(&mut self) -> Option<Result<Inbound<'_>, Counter>> {
        if self.has_taken_loan() {
            return None;
        }
        if self
            .begun
            .0
            .as_ref()
            .is_none_or(|(_, _, run)| run.len() == 0)
        {
            self.begun.0 = None;
            let Some((skb, run)) = self.arrivals.queue.lock().0.pop() else {
                let loan = self.loan?;
                self.taken = Taken::Loan;
                return Some(Ok(loan));
            };
            self.received.add(run.packets(), run.len());
            self.begun.0 = run.came.wrapping(&skb).map(|wrapping| (skb, wrapping, run));
        }
        self.packets()
    }

    fn put_back(&mut self) {
        match (self.taken, &mut self.begun.0) {
            (Taken::Queued(offset, index), Some((_, _, run))) => {
                (run.bytes.0, run.index) = (offset, index)
            }
            _ => self.taken = Taken::Queued(0, 0),
        }
    }
}
