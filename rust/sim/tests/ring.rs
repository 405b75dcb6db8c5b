// SPDX-License-Identifier: GPL-2.0

//! The two ends of a ring on a CPU with weak memory ordering, in the executions that loom explores.

use std::{convert::Infallible, rc::Rc};

use loom::{
    cell::Cell,
    sync::atomic::{
        AtomicU32,
        Ordering::{self, Acquire, Relaxed, Release},
    },
    thread,
};
use softib::proto::ring::{Consumer, EntryHeader, Producer, Ring, RingMemory};

/// The offsets of the indices in `rxe_queue_buf`, and of the slots after them.
const PRODUCER: usize = 128;
const CONSUMER: usize = 256;
const SLOTS: usize = 384;

/// Which index, if any, is accessed without ordering.
type Flaw = Option<usize>;

struct Shared {
    words: [AtomicU32; 3],
    /// loom fails two accesses that are not ordered.
    slots: Vec<Cell<u8>>,
    flaw: Flaw,
}

#[derive(Clone)]
struct Memory(Rc<Shared>);

impl Memory {
    fn word(&self, offset: usize, ordering: Ordering) -> (&AtomicU32, Ordering) {
        let is_flawed = self.0.flaw == Some(offset);
        (
            &self.0.words[offset / PRODUCER],
            if is_flawed { Relaxed } else { ordering },
        )
    }
}

impl RingMemory for Memory {
    fn read(&self, offset: usize, into: &mut [u8]) -> Option<()> {
        let cells = &self.0.slots[offset - SLOTS..][..into.len()];
        into.iter_mut()
            .zip(cells)
            .for_each(|(byte, cell)| *byte = cell.get());
        Some(())
    }

    fn write(&self, offset: usize, from: &[u8]) -> Option<()> {
        let cells = &self.0.slots[offset - SLOTS..][..from.len()];
        from.iter()
            .zip(cells)
            .for_each(|(byte, cell)| cell.set(*byte));
        Some(())
    }

    fn copy_from(&self, offset: usize, source: &Self, from: usize, len: usize) -> Option<()> {
        let mut bytes = vec![0; len];
        source.read(from, &mut bytes)?;
        self.write(offset, &bytes)
    }

    fn load<const OFFSET: usize>(&self) -> u32 {
        let (word, ordering) = self.word(OFFSET, Acquire);
        word.load(ordering)
    }

    fn store<const OFFSET: usize>(&self, value: u32) {
        let (word, ordering) = self.word(OFFSET, Release);
        word.store(value, ordering);
    }
}

struct Id(u8);

impl EntryHeader for Id {
    fn filled(fill: impl FnOnce(&mut [u8]) -> Option<()>) -> Option<Self> {
        let mut id = [0];
        fill(&mut id).map(|()| Self(id[0]))
    }
}

/// Its entries are an id, and then the id's complement as data.
fn ring(entries: u32, flaw: Flaw) -> Ring<Memory> {
    let allocate = |len| {
        let slots = (SLOTS..len).map(|_| Cell::new(0)).collect();
        Ok::<_, Infallible>(Memory(Rc::new(Shared {
            words: Default::default(),
            slots,
            flaw,
        })))
    };
    Ring::new(entries, 2, allocate).unwrap().unwrap()
}

fn post(producer: &mut Producer<Memory>, id: u8) {
    while producer.push(&[id], &[!id]).is_none() {
        thread::yield_now();
    }
}

fn take(consumer: &mut Consumer<Memory>) -> u8 {
    let mut data = [0];
    loop {
        if let Some(Id(id)) = consumer.read(&mut data, |_| 1) {
            assert_eq!(data, [!id]);
            return id;
        }
        thread::yield_now();
    }
}

fn finish(consumer: &mut Consumer<Memory>) {
    consumer.retire();
    consumer.free_retired();
}

/// More entries than slots, so that each slot is used again. Each is read twice, as for a retransmission.
fn stream(flaw: Flaw) {
    loom::model(move || {
        let ring = ring(1, flaw);
        let (mut producer, mut consumer) = (ring.producer(), ring.consumer());
        let poster = thread::spawn(move || (1..=3).for_each(|id| post(&mut producer, id)));
        for id in 1..=3 {
            assert_eq!(take(&mut consumer), id);
            consumer.rewind();
            assert_eq!(take(&mut consumer), id);
            finish(&mut consumer);
        }
        poster.join().unwrap();
    });
}

#[test]
fn entries_arrive_whole_and_in_order() {
    stream(None);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn an_unordered_producer_index_shows_an_unwritten_entry() {
    stream(Some(PRODUCER));
}

#[test]
#[should_panic(expected = "Causality violation")]
fn an_unordered_consumer_index_frees_a_slot_that_is_being_read() {
    stream(Some(CONSUMER));
}

#[test]
fn a_shared_receive_queue_is_resized_while_it_is_posted_to() {
    loom::model(|| {
        let (old, new) = (ring(3, None), ring(7, None));
        let mut producer = old.producer();
        let poster = thread::spawn(move || (1..=2).for_each(|id| post(&mut producer, id)));

        let moved = old.consumer().move_to(&new, 7).unwrap().len();

        let mut consumer = new.consumer();
        (1..=moved).for_each(|id| assert_eq!(u32::from(take(&mut consumer)), id));
        poster.join().unwrap();
    });
}
