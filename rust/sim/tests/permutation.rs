// SPDX-License-Identifier: GPL-2.0

//! The permutation behind queue pair numbers.

use std::collections::BTreeSet;

use rand::Rng;
use softib::proto::permutation::Permutation;
use softib_sim::{for_each_seed, Heap};

#[test]
fn each_number_leads_back_to_its_index() {
    for_each_seed(10, |mut random| {
        let Ok(permutation) = Permutation::<Heap>::new(|| random.gen());
        for index in (0..=Permutation::<Heap>::MAX).step_by(997) {
            let number = permutation.apply(index);
            assert!(number <= Permutation::<Heap>::MAX);
            assert_eq!(permutation.invert(number), index);
        }
    });
}

#[test]
fn one_number_does_not_tell_the_next() {
    for_each_seed(10, |mut random| {
        let Ok(permutation) = Permutation::<Heap>::new(|| random.gen());
        let step = |index| {
            permutation
                .apply(index + 1)
                .wrapping_sub(permutation.apply(index))
        };
        let steps: BTreeSet<_> = (0..1000).map(step).collect();
        assert!(steps.len() > 990, "only {} different steps", steps.len());
    });
}
