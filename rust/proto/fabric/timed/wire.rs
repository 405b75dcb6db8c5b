// SPDX-License-Identifier: GPL-2.0

//! The packets that are on a timed cable, or have reached its far end and found no room beyond.

use super::{Map, Maps, Slot, VLS};
use crate::proto::{fabric::lanes::Vls, time::Instant};

/// The most trains on a wire. Credits limit only their bytes.
const CAPACITY: usize = 16_384;

/// The VL, the time of arrival, and a serial number.
type Key = (u8, Instant, u64);

/// The trains of one direction, in the order of their arrival on each VL.
pub struct Wire<T, M: Maps> {
    trains: M::Map<Key, T>,
    occupied: Vls,
    /// When to offer again the first train of a VL, which has been refused.
    retries: [Instant; VLS],
    /// The train that waits to be overtaken.
    laggard: Option<Key>,
    serial: u64,
    len: usize,
}

impl<T, M: Maps> Default for Wire<T, M> {
    fn default() -> Self {
        Self {
            trains: Default::default(),
            occupied: Vls(0),
            retries: [Instant(0); VLS],
            laggard: None,
            serial: 0,
            len: 0,
        }
    }
}

impl<T, M: Maps> Wire<T, M> {
    /// Returns whether no train is on the wire.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Reserves the place of one more train, if there is room and memory.
    pub fn reserve(&self) -> Option<Slot<M, Key, T>> {
        (self.len < CAPACITY).then(M::Map::<Key, T>::reserve)?
    }

    /// Adds a train. One that has waited to be overtaken then arrives right behind it.
    pub fn put(&mut self, slot: Slot<M, Key, T>, vl: u8, arrival: Instant, train: T) {
        self.insert(slot, vl, arrival, train);
        if let Some(key) = self.laggard.take_if(|key| key.0 == vl) {
            if let Some((slot, train)) = self
                .reserve()
                .and_then(|slot| Some((slot, self.remove(key)?)))
            {
                self.insert(slot, vl, arrival, train);
            }
        }
    }

    /// Adds a train that a fault rule delays, and that therefore overtakes no other.
    pub fn put_late(&mut self, slot: Slot<M, Key, T>, vl: u8, arrival: Instant, train: T) {
        self.insert(slot, vl, arrival, train);
    }

    /// Adds a train that arrives behind the next one of its VL, or else at `latest`.
    pub fn put_behind_next(&mut self, slot: Slot<M, Key, T>, vl: u8, latest: Instant, train: T) {
        self.laggard = Some(self.insert(slot, vl, latest, train));
    }

    /// Returns whether a train waits to be overtaken.
    pub fn has_laggard(&self) -> bool {
        self.laggard.is_some()
    }

    /// Returns the VL of the first train that is due by `now` on a VL that is `open`, and when it
    /// arrived or was last refused.
    pub fn due(&mut self, now: Instant, open: impl FnMut(u8) -> bool) -> Option<(u8, Instant)> {
        let heads = self
            .occupied
            .those(open)
            .iter()
            .filter_map(|vl| Some((vl, self.due_at(vl)?)));
        heads
            .filter(|&(_, due)| due <= now)
            .min_by_key(|&(_, due)| due)
    }

    /// Returns the first train of `vl`.
    pub fn first(&mut self, vl: u8) -> Option<&T> {
        let key = self.first_key(vl)?;
        self.trains.at(key).map(|train| &*train)
    }

    /// Removes the first train of `vl`.
    pub fn take(&mut self, vl: u8) -> Option<T> {
        let key = self.first_key(vl)?;
        self.remove(key)
    }

    /// Holds up the trains of `vl`, whose first has found no room.
    pub fn refuse(&mut self, vl: u8, until: Instant) {
        if let Some(retry) = self.retries.get_mut(usize::from(vl)) {
            *retry = until;
        }
    }

    /// Removes any one train, because the link has gone down.
    pub fn flush(&mut self) -> Option<T> {
        self.take(self.occupied.iter().next()?)
    }

    /// Returns the first time after `now` at which a train becomes due.
    pub fn deadline(&mut self, now: Instant) -> Option<Instant> {
        self.occupied
            .iter()
            .filter_map(|vl| self.due_at(vl))
            .filter(|&due| due > now)
            .min()
    }

    fn due_at(&mut self, vl: u8) -> Option<Instant> {
        Some(
            self.first_key(vl)?
                .1
                .max(*self.retries.get(usize::from(vl))?),
        )
    }

    fn first_key(&mut self, vl: u8) -> Option<Key> {
        self.trains
            .first_from((vl, Instant(0), 0))
            .filter(|key| key.0 == vl)
    }

    fn insert(&mut self, slot: Slot<M, Key, T>, vl: u8, arrival: Instant, train: T) -> Key {
        self.serial = self.serial.wrapping_add(1);
        (self.occupied, self.len) = (self.occupied.with(vl), self.len.saturating_add(1));
        self.trains.put(slot, (vl, arrival, self.serial), train);
        (vl, arrival, self.serial)
    }

    fn remove(&mut self, key: Key) -> Option<T> {
        let train = self.trains.take(key)?;
        self.len = self.len.saturating_sub(1);
        self.laggard.take_if(|laggard| *laggard == key);
        if self.first_key(key.0).is_none() {
            self.occupied = self.occupied.without(key.0);
        }
        Some(train)
    }
}
