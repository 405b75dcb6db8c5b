// SPDX-License-Identifier: GPL-2.0

//! The per-CPU memory that packets are built and reassembled in.

use kernel::prelude::*;

use crate::{
    driver::{environment::Accounted, per_cpu::PerCpu},
    proto::{
        fifo::{Fifo, Storage},
        wire::MAX_PACKET_LEN,
    },
    sys::{
        lock::{new_bh_lock, BhGuard, BhLock},
        net::Chunk,
    },
};

/// The full chunks that each CPU keeps, which make 2 MiB. A bulk transfer has about that much in
/// flight at the largest MTU, or on a long path.
const SPENT_PER_CPU: usize = 64;

/// One CPU's chunks. They are reused, because a new one has to be zeroed, which costs as much as
/// filling it.
struct Chunks {
    /// The chunk that was written last.
    current: Option<Chunk>,
    /// The chunks before it, which the network stack releases in about this order.
    spent: Fifo<Chunk, Accounted>,
}

pub(crate) struct Buffers {
    /// The chunks that packets are written into.
    chunks: PerCpu<BhLock<Chunks>>,
    /// Room to reassemble a received packet that lies in several fragments of its skb.
    scratch: PerCpu<BhLock<KVec<u8>>>,
}

impl Chunks {
    fn take(&mut self, len: usize) -> Option<Chunk> {
        let has_room = |chunk: &mut Chunk| {
            chunk.recycle();
            chunk.room() >= len
        };
        self.current.take_if(has_room).or_else(|| {
            let is_free = self.spent.get_mut(0).is_some_and(has_room);
            is_free.then(|| self.spent.pop())?
        })
    }

    fn keep(&mut self, chunk: Chunk) {
        let Some(spent) = self.current.replace(chunk) else {
            return;
        };
        if self.spent.room() == 0 {
            self.spent.pop();
        }
        let _ = self.spent.push(spent);
    }
}

impl Buffers {
    pub(crate) fn new() -> Result<Self> {
        let buffers = Self {
            chunks: PerCpu::new(|| {
                new_bh_lock!(Chunks {
                    current: None,
                    spent: Fifo::with_slots(KVVec::new())
                })
            })?,
            scratch: PerCpu::new(|| new_bh_lock!(KVec::new()))?,
        };
        for chunks in buffers.chunks.iter() {
            let slots = <Accounted>::array_of_defaults(SPENT_PER_CPU)?;
            let _empty = core::mem::replace(&mut chunks.lock().spent, Fifo::with_slots(slots));
        }
        for scratch in buffers.scratch.iter() {
            *scratch.lock() = KVec::from_elem(0, MAX_PACKET_LEN, GFP_KERNEL)?;
        }
        Ok(buffers)
    }

    /// Returns a chunk with room for `len` bytes, reusing one if it can.
    pub(crate) fn take(&self, len: usize) -> Option<Chunk> {
        let reusable = self.chunks.local()?.lock().take(len);
        reusable.or_else(|| Chunk::new(MAX_PACKET_LEN))
    }

    /// Keeps a chunk for reuse: its remaining room at once, and all of it once its packets have
    /// left.
    pub(crate) fn give_back(&self, chunk: Chunk) {
        if let Some(chunks) = self.chunks.local() {
            chunks.lock().keep(chunk);
        }
    }

    /// Locks this CPU's scratch space. Returns `None` if it is taken: by the source of a direct
    /// copy, or with `PREEMPT_RT` by a preempted task.
    pub(crate) fn scratch(&self) -> Option<BhGuard<'_, KVec<u8>>> {
        self.scratch.local()?.try_lock()
    }
}
