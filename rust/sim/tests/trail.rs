// SPDX-License-Identifier: GPL-2.0

//! When an unreliable sender may move to another CPU.

use softib::proto::transport::{Instant, Trail};

const START: Instant = Instant(1_000);

fn left_on(cpu: u32) -> Trail {
    let mut trail = Trail::default();
    assert_eq!(trail.advance(cpu, START, |_| true), Ok(()));
    trail
}

#[test]
fn a_sender_that_stays_never_waits() {
    assert_eq!(left_on(3).advance(3, START, |_| true), Ok(()));
}

#[test]
fn a_sender_waits_for_the_queue_that_it_has_left_and_no_other() {
    let mut trail = left_on(3);
    let retry = trail.advance(5, START, |cpu| cpu == 3).unwrap_err();
    assert!(retry > START);
    assert_eq!(trail.advance(5, retry, |cpu| cpu != 3), Ok(()));
    assert!(trail.advance(3, retry, |cpu| cpu == 5).is_err());
}

#[test]
fn a_queue_that_never_empties_delays_a_sender_only_for_a_while() {
    let (mut trail, mut now) = (left_on(3), START);
    while let Err(retry) = trail.advance(5, now, |_| true) {
        assert!(retry < START.after(250_000_000));
        now = retry;
    }
    assert!(now >= START.after(200_000_000));
}
