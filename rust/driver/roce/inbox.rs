// SPDX-License-Identifier: GPL-2.0

//! The packets that wait for a task, and their checks.

use kernel::prelude::*;

use super::{receive::envelope, Buffers, Path};
use crate::{
    proto::{
        counter::Counter,
        transport::{
            world::{Inbound, Inbox},
            Origin,
        },
        wire::{Body, Envelope, Packet, ICRC_LEN},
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
    pub(super) bytes: (usize, usize),
    /// The length of each, but the last may be shorter.
    pub(super) packet_len: usize,
    /// The first one's place in the buffer's aggregate.
    pub(super) index: u16,
    pub(super) vlan: Option<u16>,
    /// They never left the host, and have no ICRC.
    pub(super) local: bool,
}

/// The queue between the receive softirq and a task.
#[pin_data]
pub(in crate::driver) struct Arrivals {
    #[pin]
    queue: BhLock<SkbQueue<Run>>,
}

/// The run that a task has begun. It stays with the task between steps.
#[derive(Default)]
pub(in crate::driver) struct Begun(Option<(Skb, Envelope, Run)>);

/// A task's inbox during one step.
pub(in crate::driver) struct Reader<'a> {
    arrivals: &'a Arrivals,
    begun: &'a mut Begun,
    /// The connection, whose peer is the only one that may send.
    path: Option<&'a Path>,
    buffers: &'a Buffers,
    scratch: Option<BhGuard<'a, KVec<u8>>>,
    /// Where in its buffer the packet that was taken last starts.
    taken: usize,
}

impl Run {
    pub(super) fn len(&self) -> usize {
        self.bytes.1.saturating_sub(self.bytes.0)
    }

    pub(super) fn packets(&self) -> usize {
        self.len().div_ceil(self.packet_len.max(1))
    }

    /// Drops the first packet, and returns its length.
    pub(super) fn advance(&mut self) -> usize {
        let len = self.packet_len.min(self.len());
        self.bytes.0 = self.bytes.0.saturating_add(len);
        self.index = self.index.wrapping_add(1);
        len
    }
}

impl Arrivals {
    pub(in crate::driver) fn new() -> impl PinInit<Self> {
        pin_init!(Self { queue <- new_bh_lock!(SkbQueue::new()) })
    }

    /// Queues a run, and returns whether there was room.
    pub(super) fn push(&self, skb: Skb, run: Run) -> bool {
        let mut queue = self.queue.lock();
        let has_room = queue.footprint() < MAX_FOOTPRINT;
        if has_room {
            queue.push(skb, run);
        }
        has_room
    }

    pub(in crate::driver) fn clear(&self) {
        self.queue.lock().clear();
    }
}

impl<'a> Reader<'a> {
    pub(in crate::driver) fn new(
        arrivals: &'a Arrivals,
        begun: &'a mut Begun,
        path: Option<&'a Path>,
        buffers: &'a Buffers,
    ) -> Self {
        Self {
            arrivals,
            begun,
            path,
            buffers,
            scratch: None,
            taken: 0,
        }
    }

    /// Takes the next packet of the run that was begun.
    fn packet(&mut self) -> Result<Inbound<'_>, Counter> {
        let (skb, aggregate, run) = self.begun.0.as_mut().ok_or(Counter::Malformed)?;
        let (offset, index) = (run.bytes.0, run.index);
        self.taken = offset;
        let len = run.advance();
        let bytes = match skb.contiguous(offset, len) {
            Some(bytes) => bytes,
            None => {
                self.scratch = self.scratch.take().or_else(|| self.buffers.scratch());
                let copy = self
                    .scratch
                    .as_mut()
                    .and_then(|scratch| scratch.get_mut(..len))
                    .ok_or(Counter::Malformed)?;
                skb.copy(offset, copy).ok_or(Counter::Malformed)?;
                copy
            }
        };

        // GRO merges packets whose IPv4 identification counts up, and also those where it stays the
        // same, and does not say which it was.
        let fits = |index| aggregate.segment(index, len).verifies::<KernelCrc>(bytes);
        if !(run.local || fits(index) || (index != 0 && fits(0))) {
            return Err(Counter::IcrcErrors);
        }
        let (covered, _) = bytes
            .split_last_chunk::<ICRC_LEN>()
            .ok_or(Counter::Malformed)?;
        let packet = Packet::parse(covered).map_err(|_| Counter::Malformed)?;
        if self
            .path
            .is_some_and(|path| !path.address.is_reverse_of(aggregate))
        {
            return Err(Counter::Misdirected);
        }
        let origin = matches!(packet.header.body, Body::Datagram { .. }).then(|| Origin {
            grh: aggregate.segment(index, len).grh(),
            network: aggregate.network(),
            vlan: run.vlan,
        });
        Ok(Inbound { packet, origin })
    }
}

impl Inbox for Reader<'_> {
    fn take(&mut self) -> Option<Result<Inbound<'_>, Counter>> {
        if self
            .begun
            .0
            .as_ref()
            .is_none_or(|(_, _, run)| run.len() == 0)
        {
            self.begun.0 = None;
            let (skb, run) = self.arrivals.queue.lock().pop()?;
            self.begun.0 = envelope(&skb).map(|envelope| (skb, envelope, run));
        }
        Some(self.packet())
    }

    fn put_back(&mut self) {
        if let Some((_, _, run)) = &mut self.begun.0 {
            run.bytes.0 = self.taken;
            run.index = run.index.wrapping_sub(1);
        }
    }
}
