// SPDX-License-Identifier: GPL-2.0

//! One direction of a timed cable: the [`OutputQueue`] of the port that sends, and the [`Wire`].
//!
//! Flow control is by credits for each VL. A packet takes credits when it goes on the wire, and the
//! environment gives them back when the packet has left the next timed port, or has been delivered.
//! So a congested port holds back the cables that feed it, and a loop of cables can deadlock.

mod queue;
mod wire;

pub use queue::{Departure, Limits, OutputQueue, Source, Ticket};
pub use wire::Wire;

use super::Load;

/// A train that a cable holds.
pub trait Cargo: Sized {
    /// Returns the train's headers and size.
    fn load(&self) -> Load<'_>;

    /// Splits off the first `packets`, which are not all. Returns `None` if there is no memory.
    fn split(&mut self, packets: usize) -> Option<Self>;
}

/// The environment's ordered maps.
pub trait Maps {
    /// Its map type.
    type Map<K: Ord + Copy, V>: Map<K, V>;
}

/// An ordered map whose memory is reserved before it is needed, so that a failure loses nothing.
pub trait Map<K, V>: Default {
    /// The memory for one entry.
    type Slot;

    /// Allocates a slot without sleeping.
    fn reserve() -> Option<Self::Slot>;
    /// Adds an entry.
    fn put(&mut self, slot: Self::Slot, key: K, value: V);
    /// Returns the first key that is not below `key`.
    fn first_from(&mut self, key: K) -> Option<K>;
    /// Returns the value of `key`.
    fn at(&mut self, key: K) -> Option<&mut V>;
    /// Removes the entry of `key`.
    fn take(&mut self, key: K) -> Option<V>;
}

/// The slot of one of the maps `M`.
pub type Slot<M, K, V> = <<M as Maps>::Map<K, V> as Map<K, V>>::Slot;

/// The number of VLs that an LRH can name.
const VLS: usize = 16;
