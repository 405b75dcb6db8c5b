// SPDX-License-Identifier: GPL-2.0

//! The bounded queue.

use std::collections::VecDeque;

use rand::Rng;
use softib::proto::fifo::Fifo;
use softib_sim::{for_each_seed, Heap};

#[test]
fn behaves_like_a_bounded_deque_whose_entries_keep_their_slots() {
    for_each_seed(50, |mut random| {
        let capacity = random.gen_range(0..6);
        let Ok(mut fifo) = Fifo::<u32, Heap>::new(capacity);
        let mut model = VecDeque::new();
        for value in 0..300 {
            match random.gen_range(0..20) {
                0 => {
                    fifo.clear();
                    model.clear();
                }
                1..9 => assert_eq!(fifo.pop(), model.pop_front().map(|(value, _)| value)),
                _ if model.len() == capacity => assert_eq!(fifo.push(value), Err(value)),
                _ => {
                    let slot = fifo.slot(fifo.len());
                    assert!(slot < capacity && model.iter().all(|&(_, used)| used != slot));
                    assert_eq!(fifo.push(value), Ok(()));
                    model.push_back((value, slot));
                }
            }
            assert_eq!(fifo.len(), model.len());
            assert_eq!(fifo.room(), capacity - model.len());
            assert_eq!(fifo.is_empty(), model.is_empty());
            assert!(fifo.iter().eq(model.iter().map(|(value, _)| value)));
            for (position, &(value, slot)) in model.iter().enumerate() {
                assert_eq!(fifo.get_mut(position).copied(), Some(value));
                assert_eq!(fifo.slot(position), slot);
            }
            assert_eq!(fifo.get(model.len()), None);
            assert_eq!(fifo.get_mut(usize::MAX), None);
        }
    });
}
