// SPDX-License-Identifier: GPL-2.0

//! A sender takes memory as its queue fills, and gives it back at rest.

use std::{cell::RefCell, convert::Infallible};

use softib::proto::{fifo::Storage, transport::Sender};
use softib_sim::{Heap, Settings};

use crate::pair::*;

thread_local! {
    /// The length of each array that the data path has allocated.
    static LENGTHS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

struct Recorded;

impl Storage for Recorded {
    type Array<T> = Vec<T>;
    type Error = Infallible;

    fn array<T: Clone>(value: T, len: usize) -> Result<Vec<T>, Infallible> {
        Heap::array(value, len)
    }

    fn array_of_defaults<T: Default>(len: usize) -> Result<Vec<T>, Infallible> {
        Heap::array_of_defaults(len)
    }

    fn array_at_once<T: Clone>(value: T, len: usize) -> Option<Vec<T>> {
        LENGTHS.with_borrow_mut(|lengths| lengths.push(len));
        Heap::array_at_once(value, len)
    }
}

#[test]
fn the_queue_grows_fourfold_and_shrinks_once_it_is_empty() {
    let settings = Settings::default();
    let area = settings.limits.area_len();
    let [mut a, _] = settings.connect();
    let Ok(mut sender) = Sender::<Recorded>::new(settings.attributes, settings.limits);
    for id in 0..10 {
        post(&mut a, id, SEND, 8);
    }
    assert!(!sender.request(&mut a.host, 64).more);
    sender.rest();
    assert_eq!(LENGTHS.take(), [4, 4 * area, 16, 16 * area]);

    sender.restart(psn(0));
    sender.rest();
    sender.rest();
    assert_eq!(LENGTHS.take(), [1, area]);
}
