// SPDX-License-Identifier: GPL-2.0

//! Automatic path migration.

use softib::proto::{
    counter::Counter,
    reason::Reason,
    transport::{
        Migration::{self, *},
        QpEvent, QpState, Service, WcStatus,
    },
};
use softib_sim::{Endpoint, Frame, PostedSend, ALL_ACCESS};

use crate::pair::*;

const PRIMARY: u16 = Endpoint::FIRST_PATH;
const ALTERNATE: u16 = PRIMARY + 1;

/// The path and the MigReq bit of each of `frames`.
fn ways(frames: &[Frame]) -> Vec<(u16, bool)> {
    frames
        .iter()
        .map(|it| (it.path(), it.header().mig_req))
        .collect()
}

fn states(a: &Endpoint, b: &Endpoint) -> [Migration; 2] {
    [a.host.migration, b.host.migration]
}

fn post_write(from: &mut Endpoint, to: &mut Endpoint) {
    post(from, 0, write(buffer(to, 8)), 8);
}

/// An armed connection with two retries, whose ends have these alternate paths.
fn armed(service: Service, alternates: [u16; 2]) -> [Endpoint; 2] {
    let [mut a, mut b] =
        connect(|it| (it.attributes.service, it.attributes.retry_count) = (service, 2));
    a.rearm(alternates[0]);
    b.rearm(alternates[1]);
    post_write(&mut a, &mut b);
    post_write(&mut b, &mut a);
    exchange(&mut a, &mut b);
    assert_eq!(states(&a, &b), [Armed; 2]);
    a.host.sent.clear();
    b.host.sent.clear();
    [a, b]
}

/// Loses all that `end` sends until its retries are used up, and returns what it sends then.
fn use_up_retries(end: &mut Endpoint) -> Vec<Frame> {
    for _ in 0..2 {
        assert!(!expire(end).1.is_empty());
    }
    expire(end).1
}

#[test]
fn a_qp_is_armed_only_once_its_peer_has_an_alternate_path() {
    let [mut a, mut b] = connect(|_| {});
    a.rearm(ALTERNATE);
    post_write(&mut a, &mut b);
    let requests = a.run();
    assert_eq!(ways(&requests), [(PRIMARY, false)]);
    let acks = answer(&mut b, requests);
    assert_eq!(ways(&acks), [(PRIMARY, true)]);
    answer(&mut a, acks);
    assert_eq!((a.host.sent.len(), states(&a, &b)), (1, [Rearm, Migrated]));

    b.rearm(ALTERNATE);
    post_write(&mut a, &mut b);
    exchange(&mut a, &mut b);
    assert_eq!(states(&a, &b), [Armed; 2]);
}

#[test]
fn a_packet_of_another_partition_arms_nothing() {
    let [mut a, mut b] = connect(|_| {});
    a.rearm(ALTERNATE);
    b.rearm(ALTERNATE);
    a.host.pkeys[0] = 0x8001;
    post_write(&mut a, &mut b);
    exchange(&mut a, &mut b);
    assert_eq!(states(&a, &b), [Rearm; 2]);
}

#[test]
fn a_qp_fails_over_when_its_retries_are_used_up_and_the_peer_follows() {
    let [mut a, mut b] = armed(Service::Rc, [ALTERNATE; 2]);
    let (source, target) = (
        a.host.memory.register(pattern(1000), ALL_ACCESS),
        buffer(&mut b, 1000),
    );
    let counter = buffer(&mut b, 8);
    a.post_send(PostedSend::new(1, write(target), &[source]));
    post(&mut a, 2, increment(counter), 8);
    let copy = post(&mut a, 3, read(target), 1000);
    // The path breaks after the requests, so that only the responses are lost.
    answer(&mut b, a.run());

    let requests = use_up_retries(&mut a);
    assert_eq!(ways(&requests), [(ALTERNATE, true); 6]);
    let failed_over = |reason| matches!(reason, Reason::FailedOver { retry_cnt: 2, .. });
    assert!(failed_over(a.host.reports.last().unwrap().reason));
    let responses = answer(&mut b, requests);
    assert!(ways(&responses).iter().all(|&way| way == (ALTERNATE, true)));
    answer(&mut a, responses);

    assert_eq!(
        statuses(&a.host.sent),
        [1, 2, 3].map(|id| (id, WcStatus::Success))
    );
    assert_eq!(a.host.memory.read(copy), pattern(1000));
    assert_eq!(b.host.memory.read(counter), 1u64.to_ne_bytes());
    assert_eq!(states(&a, &b), [Migrated; 2]);
    assert_eq!(a.host.counted(Counter::RetriesExceeded), 0);
}

#[test]
fn the_alternate_path_gets_as_many_retries_and_no_more() {
    let [mut a, mut b] = armed(Service::Rc, [ALTERNATE; 2]);
    post_write(&mut a, &mut b);
    a.run();
    assert!(!use_up_retries(&mut a).is_empty());
    assert!(use_up_retries(&mut a).is_empty());
    assert_eq!(statuses(&a.host.sent), [(0, WcStatus::RetryExceeded)]);
}

#[test]
fn a_qp_that_is_not_yet_armed_fails() {
    let [mut a, mut b] = connect(|it| it.attributes.retry_count = 2);
    a.rearm(ALTERNATE);
    post_write(&mut a, &mut b);
    a.run();
    assert!(use_up_retries(&mut a).is_empty());
    assert_eq!(a.host.state, QpState::Error);
}

#[test]
fn a_qp_that_follows_resends_what_the_old_path_has_lost() {
    let [mut a, mut b] = armed(Service::Rc, [ALTERNATE; 2]);
    post_write(&mut b, &mut a);
    b.run();
    a.migrate();
    post_write(&mut a, &mut b);
    exchange(&mut a, &mut b);
    assert_eq!(
        [&a, &b].map(|end| statuses(&end.host.sent)),
        [[(0, WcStatus::Success)]; 2]
    );
}

#[test]
fn a_response_or_a_uc_packet_makes_the_peer_follow_too() {
    let [mut a, mut b] = armed(Service::Rc, [ALTERNATE; 2]);
    post_write(&mut a, &mut b);
    b.migrate();
    exchange(&mut a, &mut b);
    assert_eq!((a.host.sent.len(), states(&a, &b)), (1, [Migrated; 2]));

    let [mut a, mut b] = armed(Service::Uc, [ALTERNATE; 2]);
    a.migrate();
    post_receive(&mut b, 1, 8);
    post(&mut a, 1, SEND, 8);
    exchange(&mut a, &mut b);
    assert_eq!((b.host.received.len(), states(&a, &b)), (1, [Migrated; 2]));
}

#[test]
fn a_request_to_migrate_along_another_path_is_dropped_and_raises_one_event() {
    let [mut a, mut b] = armed(Service::Rc, [ALTERNATE + 1, ALTERNATE]);
    a.migrate();
    post_write(&mut a, &mut b);
    post_write(&mut a, &mut b);
    assert!(answer(&mut b, a.run()).is_empty());
    assert_eq!(b.host.events, [QpEvent::PathMigrationError]);
    assert_eq!(b.host.counted(Counter::Misdirected), 2);

    // The QP is still armed.
    post_write(&mut b, &mut a);
    assert_eq!(ways(&b.run()), [(PRIMARY, false)]);
    assert_eq!(ways(&use_up_retries(&mut b)), [(ALTERNATE, true)]);
}

#[test]
fn the_alternate_path_carries_nothing_before_a_migration() {
    let [mut a, mut b] = armed(Service::Rc, [ALTERNATE; 2]);
    a.migrate();
    a.rearm(PRIMARY);
    post_write(&mut a, &mut b);
    assert!(answer(&mut b, a.run()).is_empty());
    assert_eq!(b.host.reports.last().unwrap().reason, Reason::WrongSource);
    assert_eq!(b.host.migration, Armed);
}

#[test]
fn modify_qp_arms_only_with_a_path_and_migrates_only_when_armed() {
    let outcomes = |state: Migration, has_alternate| {
        [0, 1, 2, 3, 4].map(|code| state.modified(code, has_alternate).ok())
    };
    assert_eq!(
        outcomes(Migrated, false),
        [Some(Migrated), None, None, None, None]
    );
    for (state, migrated) in [
        (Migrated, Some(Migrated)),
        (Rearm, None),
        (Armed, Some(Due)),
        (Refused, Some(Due)),
    ] {
        assert_eq!(
            outcomes(state, true),
            [migrated, Some(Rearm), Some(Armed), None, None]
        );
    }
    assert_eq!(
        [Migrated, Rearm, Armed, Refused, Due].map(Migration::verbs_code),
        [0, 1, 2, 2, 2]
    );
}
