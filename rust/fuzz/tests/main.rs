// SPDX-License-Identifier: GPL-2.0

//! A quick pass of seeded bytes through each target, so that none decays between runs of the fuzzer.

use rand::{Rng, RngCore};
use softib_sim::for_each_seed;

fn pass(target: fn(&[u8]), seeds: u64) {
    for_each_seed(seeds, |mut random| {
        let mut bytes = vec![0; 16 << random.gen_range(0..8)];
        random.fill_bytes(&mut bytes);
        target(&bytes);
    });
}

#[test]
fn packets() {
    pass(softib_fuzz::packets, 1000);
}

#[test]
fn requests() {
    pass(softib_fuzz::requests, 1000);
}

#[test]
fn rules() {
    pass(softib_fuzz::rules, 1000);
}

#[test]
fn agents() {
    pass(softib_fuzz::agents, 300);
}

#[test]
fn queries() {
    pass(softib_fuzz::queries, 300);
}

#[test]
fn sweeps() {
    pass(softib_fuzz::sweeps, 300);
}

#[test]
fn tables() {
    pass(softib_fuzz::tables, 300);
}

#[test]
fn topologies() {
    pass(softib_fuzz::topologies, 5000);
}

#[test]
fn tunnels() {
    pass(softib_fuzz::tunnels, 500);
}
