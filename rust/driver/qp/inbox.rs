// SPDX-License-Identifier: GPL-2.0

//! A task's inbox: the received trains that wait for the responder or the completer.

use kernel::{prelude::*, sync::Arc};

use crate::{
    driver::link::RxTrain,
    sys::{
        lock::{new_bh_lock, BhLock},
        net::{Charge, MemoryAccount, Skb, SkbQueue},
    },
};

/// The most memory that one inbox may hold. That is more than the base window of the largest
/// packets, each in its own skb. A sender's window shrinks as its packets queue up here.
const MAX_FOOTPRINT: usize = 4 << 20;
/// An inbox is not charged for this many bytes, so they may wait even if its owner's cgroup is
/// full.
const UNCHARGED: usize = 16 << 10;

/// The queue between the receive softirq and a task.
#[pin_data]
pub(super) struct Inbox {
    #[pin]
    backlog: BhLock<Backlog>,
}

struct Backlog {
    queue: SkbQueue<RxTrain>,
    /// The cgroup charge for all skbs but the newest, which lasts until the queue is empty. A
    /// kernel client has none.
    charge: Option<Charge>,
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
    fn pop(&mut self) -> Option<(Skb, RxTrain)> {
        let oldest = self.queue.pop()?;
        if let Some(charge) = self.charge.as_mut().filter(|_| self.queue.footprint() == 0) {
            charge.release();
        }
        Some(oldest)
    }
}

impl Inbox {
    pub(super) fn new(account: Option<Arc<MemoryAccount>>) -> Result<impl PinInit<Self>> {
        let backlog = Backlog {
            queue: SkbQueue::new()?,
            charge: account.map(Charge::new),
        };
        Ok(pin_init!(Self { backlog <- new_bh_lock!(backlog) }))
    }

    /// Adds a train, or discards it if there is no room. Returns whether there was.
    ///
    /// A sender that `has_asked` may have been told of the same room as senders on other CPUs, so
    /// its train may exceed the limit.
    pub(super) fn push(&self, skb: Skb, train: RxTrain, has_asked: bool) -> bool {
        let mut backlog = self.backlog.lock();
        let has_room =
            backlog.has_room() || (has_asked && backlog.queue.footprint() < 2 * MAX_FOOTPRINT);
        match has_room {
            true => backlog.queue.push(skb, train),
            false => skb.discard(),
        }
        has_room
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<(Skb, RxTrain)> {
        self.backlog.lock().pop()
    }

    /// Makes the rest of a train that was popped the oldest one again.
    pub(super) fn put_back(&self, skb: Skb, train: RxTrain) {
        self.backlog.lock().queue.push_front(skb, train);
    }

    /// Returns whether `matches` holds for one of the first `limit` trains.
    pub(super) fn any(&self, limit: usize, matches: impl FnMut(&Skb, RxTrain) -> bool) -> bool {
        self.backlog.lock().queue.any(limit, matches)
    }

    /// Returns the memory that the waiting trains take.
    pub(super) fn footprint(&self) -> usize {
        self.backlog.lock().queue.footprint()
    }

    pub(super) fn has_room(&self) -> bool {
        self.backlog.lock().has_room()
    }

    pub(super) fn clear(&self) {
        let mut backlog = self.backlog.lock();
        while backlog.pop().is_some() {}
    }
}
