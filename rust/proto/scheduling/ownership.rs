// SPDX-License-Identifier: GPL-2.0

//! Gives a task one owner at a time, although any CPU may run it.
//!
//! Nobody waits. A caller that finds the task running asks the owner for one more step, and
//! returns.

const IDLE: u32 = 0;
const RUNNING: u32 = 1;
const RUN_AGAIN: u32 = 2;
/// The last owner has left the rest of the work to the tasklet.
const DEFERRED: u32 = 3;

/// The most steps that an owner takes in a row, before it leaves the rest to the tasklet.
const MAX_STEPS: usize = 4;

/// An atomic word. Each write to it must both acquire and release.
pub trait Word {
    /// Creates a word that holds `value`.
    fn new(value: u32) -> Self;
    /// Writes `new` if the word holds `old`. The error is the value that it holds instead.
    fn compare_exchange(&self, old: u32, new: u32) -> Result<u32, u32>;
    /// Writes `new` as an exchange, which also acquires what earlier writers released.
    fn replace(&self, new: u32);
}

/// Whether a task is idle, running, running with another step asked for, or left to its tasklet.
pub struct Ownership<W>(W);

/// The right and the duty to run a task.
#[must_use]
pub struct Claim<'a, W>(&'a W);

impl<W: Word> Default for Ownership<W> {
    fn default() -> Self {
        Self(W::new(IDLE))
    }
}

impl<W: Word> Ownership<W> {
    /// Makes the caller the task's owner, or else makes sure that the owner takes another step.
    #[inline]
    pub fn claim(&self) -> Option<Claim<'_, W>> {
        let mut seen = IDLE;
        loop {
            // Even an unchanged value is written, to order the caller's work before the owner's
            // next step.
            let is_free = matches!(seen, IDLE | DEFERRED);
            let next = if is_free { RUNNING } else { RUN_AGAIN };
            match self.0.compare_exchange(seen, next) {
                Ok(_) => return is_free.then_some(Claim(&self.0)),
                Err(current) => seen = current,
            }
        }
    }

    /// Asks for one more step if the task is running or left to its tasklet, and returns whether it
    /// is. An idle task stays idle.
    #[inline]
    pub fn repeat(&self) -> bool {
        let mut seen = RUNNING;
        loop {
            let next = if seen == DEFERRED { seen } else { RUN_AGAIN };
            match self.0.compare_exchange(seen, next) {
                Ok(_) => return true,
                Err(IDLE) => return false,
                Err(current) => seen = current,
            }
        }
    }
}

impl<W: Word> Claim<'_, W> {
    /// Calls `step` until nobody asks for more, and gives the task up. Returns whether the
    /// caller must schedule the tasklet, as `step` does.
    #[inline]
    #[must_use]
    pub fn run(self, mut step: impl FnMut() -> bool) -> bool {
        for _ in 0..MAX_STEPS {
            if step() {
                break;
            }
            if self.0.compare_exchange(RUNNING, IDLE).is_ok() {
                return false;
            }
            self.0.replace(RUNNING);
        }
        self.0.replace(DEFERRED);
        true
    }
}
