// SPDX-License-Identifier: GPL-2.0

//! The packets that wait for a task.

use kernel::{prelude::*, sync::Arc};

use super::Wrapping;
use crate::{
    driver::roce::envelope,
    proto::{
        scheduling::Stream,
        transport::{Origin, Via},
        wire::{read_len, Routing, ICRC_LEN, READ_REQUEST_LEN},
    },
    sys::{
        lock::{new_bh_lock, BhLock},
        net::{Charge, MemoryAccount, Skb, SkbQueue},
    },
};

/// The memory that one task's packets may tie up: more than a window of the largest, sent singly.
const MAX_FOOTPRINT: usize = 4 << 20;
/// So few bytes are not worth charging, and may wait whatever the state of their owner's memory.
const UNCHARGED: usize = 16 << 10;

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
    backlog: BhLock<Backlog>,
}

struct Backlog {
    queue: SkbQueue<Run>,
    stream: Stream,
    /// It covers all but the newest buffer, and lasts until the queue is empty. A kernel client has none.
    charge: Option<Charge>,
}

/// What has become of a run that arrived.
#[derive(PartialEq, Eq)]
pub(super) enum Admission {
    Queued,
    /// It is queued, and part of a stream.
    Streaming,
    NoRoom,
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
    pub(super) fn origin(self, wrapping: &Wrapping, index: u16, len: usize) -> Option<Origin> {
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

impl Backlog {
    #[inline]
    fn has_room(&mut self) -> bool {
        let footprint = self.queue.footprint();
        let is_covered = |charge: &mut Charge| charge.cover(footprint);
        footprint <= UNCHARGED
            || (footprint < MAX_FOOTPRINT && self.charge.as_mut().is_none_or(is_covered))
    }

    #[inline]
    fn pop(&mut self) -> Option<(Skb, Run)> {
        let oldest = self.queue.pop()?;
        if let Some(charge) = self.charge.as_mut().filter(|_| self.queue.footprint() == 0) {
            charge.release();
        }
        Some(oldest)
    }
}

impl Arrivals {
    pub(in crate::driver) fn new(account: Option<Arc<MemoryAccount>>) -> impl PinInit<Self> {
        let backlog = Backlog {
            queue: SkbQueue::new(),
            stream: Stream::default(),
            charge: account.map(Charge::new),
        };
        pin_init!(Self { backlog <- new_bh_lock!(backlog) })
    }

    pub(super) fn push(&self, skb: Skb, run: Run) -> Admission {
        let load = run.load(&skb);
        let mut backlog = self.backlog.lock();
        if !backlog.has_room() {
            return Admission::NoRoom;
        }
        backlog.queue.push(skb, run);
        match run.came.is_wire() && backlog.stream.arrive(load, !run.unfinished) {
            true => Admission::Streaming,
            false => Admission::Queued,
        }
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<(Skb, Run)> {
        self.backlog.lock().pop()
    }

    /// Whether `matches` holds for one of the first `limit` runs.
    pub(super) fn any(&self, limit: usize, matches: impl FnMut(&Skb, Run) -> bool) -> bool {
        self.backlog.lock().queue.any(limit, matches)
    }

    pub(super) fn has_room(&self) -> bool {
        self.backlog.lock().has_room()
    }

    pub(in crate::driver) fn is_empty(&self) -> bool {
        self.backlog.lock().queue.footprint() == 0
    }

    pub(in crate::driver) fn clear(&self) {
        let mut backlog = self.backlog.lock();
        while backlog.pop().is_some() {}
    }
}
