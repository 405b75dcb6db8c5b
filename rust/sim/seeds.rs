// SPDX-License-Identifier: GPL-2.0

//! Running a property on many seeds, and on one again.

use std::{env, thread};

use rand::SeedableRng;

/// The source of every choice. Its stream is the same on all platforms.
pub type Random = rand_chacha::ChaCha8Rng;

/// Prints the seed if a panic unwinds through it.
struct Witness(u64);

impl Drop for Witness {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("replay this failure with SOFTIB_SEED={}", self.0);
        }
    }
}

/// Runs `property` on `count` seeds, or on `SOFTIB_SEEDS` of them, or only on `SOFTIB_SEED`.
pub fn for_each_seed(count: u64, mut property: impl FnMut(Random)) {
    let seeds = match number_in("SOFTIB_SEED") {
        Some(seed) => seed..=seed,
        None => 1..=number_in("SOFTIB_SEEDS").unwrap_or(count),
    };
    for seed in seeds {
        let _witness = Witness(seed);
        property(Random::seed_from_u64(seed));
    }
}

fn number_in(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}
