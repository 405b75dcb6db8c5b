// SPDX-License-Identifier: GPL-2.0

//! The kernel's side of what `proto::fabric` asks of its environment: atomic words, shared memory
//! and ordered maps.

use kernel::{
    alloc::AllocError,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use crate::{
    driver::environment::Accounted,
    proto::fabric::{
        sharing::{Once, Register, Sharing},
        timed::{Map, Maps},
    },
    sys::{atomic::read_once, compat::SetOnce},
};

pub(crate) struct Later<T>(SetOnce<T>);

pub(crate) struct Tree<K, V>(RBTree<K, V>);

impl Register for Atomic<u64> {
    fn zero() -> Self {
        Self::new(0)
    }

    #[inline(always)]
    fn get(&self) -> u64 {
        read_once(self)
    }

    fn set(&self, value: u64) {
        self.store(value, Relaxed);
    }

    #[inline(always)]
    fn add(&self, amount: u64) {
        Self::add(self, amount, Relaxed);
    }

    fn update(&self, change: impl Fn(u64) -> u64) -> u64 {
        let mut old = self.load(Relaxed);
        while let Err(current) = self.cmpxchg(old, change(old), Relaxed) {
            old = current;
        }
        old
    }
}

impl<T> Default for Later<T> {
    fn default() -> Self {
        Self(SetOnce::new())
    }
}

impl<T> Once<T> for Later<T> {
    #[inline]
    fn value(&self) -> Option<&T> {
        self.0.as_ref()
    }

    fn fill(&self, value: T) {
        self.0.populate(value);
    }
}

impl Sharing for Accounted {
    type Register = Atomic<u64>;
    type Shared<T> = Arc<T>;
    type Once<T> = Later<T>;

    fn share<T>(value: T) -> Result<Arc<T>, AllocError> {
        Arc::new(value, GFP_KERNEL_ACCOUNT)
    }

    fn registers_at_once(len: usize) -> Option<KVVec<Atomic<u64>>> {
        let accounted = GFP_KERNEL_ACCOUNT & !GFP_KERNEL;
        let mut registers = KVVec::with_capacity(len, GFP_NOWAIT | accounted).ok()?;
        (0..len)
            .try_for_each(|_| registers.push_within_capacity(Atomic::new(0)))
            .ok()?;
        Some(registers)
    }
}

impl Maps for Accounted {
    type Map<K: Ord + Copy, V> = Tree<K, V>;
}

impl<K, V> Default for Tree<K, V> {
    fn default() -> Self {
        Self(RBTree::new())
    }
}

impl<K: Ord + Copy, V> Map<K, V> for Tree<K, V> {
    type Slot = RBTreeNodeReservation<K, V>;

    fn reserve() -> Option<Self::Slot> {
        RBTreeNodeReservation::new(GFP_ATOMIC | __GFP_NOWARN).ok()
    }

    fn put(&mut self, slot: Self::Slot, key: K, value: V) {
        self.0.insert(slot.into_node(key, value));
    }

    fn first_from(&mut self, key: K) -> Option<K> {
        self.0
            .cursor_lower_bound(&key)
            .map(|cursor| *cursor.current().0)
    }

    fn at(&mut self, key: K) -> Option<&mut V> {
        self.0.get_mut(&key)
    }

    fn take(&mut self, key: K) -> Option<V> {
        self.0.remove(&key)
    }
}
