// SPDX-License-Identifier: GPL-2.0

//! Each CPU's memory for packets.

use kernel::prelude::*;

use crate::{
    driver::per_cpu::PerCpu,
    proto::wire::MAX_PACKET_LEN,
    sys::{
        lock::{new_bh_lock, BhGuard, BhLock},
        net::Chunk,
    },
};

/// Enough for a window of packets in flight at the usual MTU.
const CHUNKS_PER_CPU: usize = 8;

pub(in crate::driver) struct Buffers {
    /// Chunks to write packets into. They are reused, because a new one has to be zeroed.
    chunks: PerCpu<BhLock<[Option<Chunk>; CHUNKS_PER_CPU]>>,
    /// Room to put together a received packet that lies in several pieces.
    scratch: PerCpu<BhLock<KVec<u8>>>,
}

impl Buffers {
    pub(in crate::driver) fn new() -> Result<Self> {
        let buffers = Self {
            chunks: PerCpu::new(|| new_bh_lock!([const { None }; CHUNKS_PER_CPU]))?,
            scratch: PerCpu::new(|| new_bh_lock!(KVec::new()))?,
        };
        for scratch in buffers.scratch.iter() {
            *scratch.lock() = KVec::from_elem(0, MAX_PACKET_LEN, GFP_KERNEL)?;
        }
        Ok(buffers)
    }

    /// A chunk with room for `len` bytes.
    pub(super) fn take(&self, len: usize) -> Option<Chunk> {
        let reusable = self.chunks.local()?.lock().iter_mut().find_map(|slot| {
            slot.take_if(|chunk| {
                chunk.recycle();
                chunk.room() >= len
            })
        });
        reusable.or_else(Chunk::new)
    }

    /// Keeps a chunk for its remaining room, and for when its packets have left.
    pub(super) fn give_back(&self, chunk: Chunk) {
        let Some(mut chunks) = self.chunks.local().map(BhLock::lock) else {
            return;
        };
        if chunks.iter().all(Option::is_some) {
            chunks.rotate_left(1);
        }
        let free = chunks.iter().position(Option::is_none);
        if let Some(slot) = chunks.get_mut(free.unwrap_or(CHUNKS_PER_CPU - 1)) {
            *slot = Some(chunk);
        }
    }

    /// `None` while it is taken: by the lender in the step of a loan, or with `PREEMPT_RT` by a preempted task.
    pub(super) fn scratch(&self) -> Option<BhGuard<'_, KVec<u8>>> {
        self.scratch.local()?.try_lock()
    }
}
