// SPDX-License-Identifier: GPL-2.0

//! The host's side of what the fabric asks of its environment. The simulator has one thread.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeMap,
    convert::Infallible,
    rc::Rc,
};

use softib::proto::fabric::{
    sharing::{Once, Register, Sharing},
    timed::{Map, Maps},
};

use crate::Heap;

pub struct Word(Cell<u64>);

pub struct Later<T>(OnceCell<T>);

pub struct Tree<K, V>(BTreeMap<K, V>);

impl Register for Word {
    fn zero() -> Self {
        Self(Cell::new(0))
    }

    fn get(&self) -> u64 {
        self.0.get()
    }

    fn set(&self, value: u64) {
        self.0.set(value);
    }

    fn add(&self, amount: u64) {
        self.update(|old| old.wrapping_add(amount));
    }

    fn update(&self, change: impl Fn(u64) -> u64) -> u64 {
        self.0.replace(change(self.0.get()))
    }
}

impl<T> Default for Later<T> {
    fn default() -> Self {
        Self(OnceCell::new())
    }
}

impl<T> Once<T> for Later<T> {
    fn value(&self) -> Option<&T> {
        self.0.get()
    }

    fn fill(&self, value: T) {
        self.0.get_or_init(|| value);
    }
}

impl Sharing for Heap {
    type Register = Word;
    type Shared<T> = Rc<T>;
    type Once<T> = Later<T>;

    fn share<T>(value: T) -> Result<Rc<T>, Infallible> {
        Ok(Rc::new(value))
    }

    fn registers_at_once(len: usize) -> Option<Vec<Word>> {
        Some((0..len).map(|_| Word::zero()).collect())
    }
}

impl Maps for Heap {
    type Map<K: Ord + Copy, V> = Tree<K, V>;
}

impl<K, V> Default for Tree<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Copy, V> Map<K, V> for Tree<K, V> {
    type Slot = ();

    fn reserve() -> Option<()> {
        Some(())
    }

    fn put(&mut self, (): (), key: K, value: V) {
        assert!(self.0.insert(key, value).is_none(), "a key is used twice");
    }

    fn first_from(&mut self, key: K) -> Option<K> {
        self.0.range(key..).next().map(|(&key, _)| key)
    }

    fn at(&mut self, key: K) -> Option<&mut V> {
        self.0.get_mut(&key)
    }

    fn take(&mut self, key: K) -> Option<V> {
        self.0.remove(&key)
    }
}
