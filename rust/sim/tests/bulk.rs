// SPDX-License-Identifier: GPL-2.0

//! Which CPU takes a train while a bulk transfer is under way.

use std::cell::Cell;

use softib::proto::{
    scheduling::{Bulk, Cpus},
    time::Instant,
};
use softib_sim::{MICROSECOND, SECOND};

const START: Instant = Instant(1000 * SECOND);

/// CPUs of which some have sent in bulk at [`START`].
struct Machine {
    senders: &'static [u32],
    help: Cell<Option<(u32, Bulk)>>,
}

impl Machine {
    fn sending_on(senders: &'static [u32]) -> Self {
        let help = Cell::new(None);
        Self { senders, help }
    }

    fn place_data(&self, here: u32, helpers: &[u32], microseconds: u64) -> Option<u32> {
        Bulk::NONE.place(here, helpers, self, START.after(microseconds * MICROSECOND))
    }

    fn place_ack(&self, here: u32, microseconds: u64) -> Option<u32> {
        let now = START.after(microseconds * MICROSECOND);
        Bulk::new(self.senders[0], START).place(here, &[], self, now)
    }
}

impl Cpus for Machine {
    fn sent(&self, cpu: u32) -> Bulk {
        match self.senders.contains(&cpu) {
            true => Bulk::new(cpu, START),
            false => Bulk::NONE,
        }
    }

    fn helped(&self, cpu: u32) -> Bulk {
        let help = self.help.get().filter(|help| help.0 == cpu);
        help.map_or(Bulk::NONE, |help| help.1)
    }

    fn note_help(&self, cpu: u32, transfer: Bulk) {
        self.help.set(Some((cpu, transfer)));
    }
}

#[test]
fn data_leaves_a_sending_cpu_for_a_helper_that_does_not_send() {
    let machine = Machine::sending_on(&[1, 2]);
    assert_eq!(machine.place_data(1, &[1, 0], 0), Some(0));
    assert_eq!(machine.place_data(1, &[2, 3], 0), Some(3));
}

#[test]
fn data_stays_on_a_cpu_that_does_not_send_or_has_no_free_helper() {
    let machine = Machine::sending_on(&[1, 2]);
    assert_eq!(machine.place_data(0, &[3, 4], 0), None);
    assert_eq!(machine.place_data(1, &[1, 1], 0), None);
    assert_eq!(machine.place_data(1, &[1, 2], 0), None);
}

#[test]
fn acks_go_back_to_the_sending_cpu_only_from_a_helper() {
    let machine = Machine::sending_on(&[8191]);
    assert_eq!(machine.place_ack(0, 0), None);
    machine.place_data(8191, &[0], 0);
    let placed = [0, 1, 8191].map(|here| machine.place_ack(here, 0));
    assert_eq!(placed, [Some(8191), None, None]);
}

#[test]
fn a_cpu_sends_for_2_milliseconds_after_a_step_and_its_transfer_lasts_for_100() {
    let machine = Machine::sending_on(&[1]);
    let data = [1900, 2000].map(|later| machine.place_data(1, &[0], later));
    let acks = [99_900, 100_000].map(|later| machine.place_ack(0, later));
    assert_eq!([data, acks], [[Some(0), None], [Some(1), None]]);
}
