// SPDX-License-Identifier: GPL-2.0

//! The ownership of a task, in the orders of its atomic operations that loom explores.

use std::sync::Arc;

use loom::{
    cell::Cell,
    sync::atomic::{
        AtomicU32,
        Ordering::{AcqRel, Relaxed},
    },
    thread,
};
use softib::proto::scheduling::{Ownership, Word};

/// No stronger than the kernel's, whose failed exchange orders nothing.
struct Modelled(AtomicU32);

impl Word for Modelled {
    fn new(value: u32) -> Self {
        Self(AtomicU32::new(value))
    }

    fn compare_exchange(&self, old: u32, new: u32) -> Result<u32, u32> {
        self.0.compare_exchange(old, new, AcqRel, Relaxed)
    }

    fn replace(&self, new: u32) {
        self.0.swap(new, AcqRel);
    }
}

#[derive(Default)]
struct Task {
    ownership: Ownership<Modelled>,
    /// Only the ownership orders it.
    posted: AtomicU32,
    /// loom fails two steps that are not ordered.
    done: Cell<u32>,
    tries_repeating: bool,
}

impl Task {
    fn post(&self, budget: u32) {
        self.posted.fetch_add(1, Relaxed);
        if self.tries_repeating && self.ownership.repeat() {
            return;
        }
        // The tasklet runs where it was scheduled.
        while self
            .ownership
            .claim()
            .is_some_and(|claim| claim.run(|| self.step(budget)))
        {}
    }

    fn step(&self, budget: u32) -> bool {
        let taken = budget.min(self.posted.load(Relaxed) - self.done.get());
        self.done.set(self.done.get() + taken);
        taken == budget
    }
}

fn no_post_is_lost(posts_by_cpu: &'static [u32], budget: u32, tries_repeating: bool) {
    let mut model = loom::model::Builder::new();
    // Without a bound it takes minutes. Seven are enough to use up an owner's steps.
    let preemptions = if posts_by_cpu.len() == 2 { 7 } else { 4 };
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        #[expect(
            clippy::arc_with_non_send_sync,
            reason = "loom's threads are coroutines"
        )]
        let task = Arc::new(Task {
            tries_repeating,
            ..Task::default()
        });
        let start = |&posts| {
            let task = task.clone();
            thread::spawn(move || (0..posts).for_each(|_| task.post(budget)))
        };
        let cpus: Vec<_> = posts_by_cpu.iter().map(start).collect();
        cpus.into_iter().for_each(|cpu| cpu.join().unwrap());
        assert_eq!(task.done.get(), posts_by_cpu.iter().sum());
    });
}

#[test]
fn three_cpus_post_at_once() {
    no_post_is_lost(&[1, 1, 1], u32::MAX, false);
}

#[test]
fn each_step_spends_its_budget() {
    no_post_is_lost(&[1, 2], 1, false);
}

#[test]
fn an_owner_is_kept_busy_until_it_gives_up() {
    no_post_is_lost(&[1, 4], u32::MAX, false);
}

#[test]
fn a_post_is_left_to_a_task_that_is_running() {
    no_post_is_lost(&[1, 2], u32::MAX, true);
}

#[test]
fn a_post_is_left_to_a_task_that_awaits_its_tasklet() {
    no_post_is_lost(&[1, 2], 1, true);

    loom::model(|| {
        let ownership = Ownership::<Modelled>::default();
        assert!(ownership.claim().unwrap().run(|| true));
        assert!(ownership.repeat());
        assert!(!ownership.claim().unwrap().run(|| false));
        assert!(!ownership.repeat());
    });
}
