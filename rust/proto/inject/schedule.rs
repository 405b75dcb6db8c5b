// SPDX-License-Identifier: GPL-2.0

//! Which of the things that a rule counts it fires on. That depends on their number alone, so the same
//! traffic meets the same faults.

use super::require;

/// A probability of one, in the unit of [`Schedule::probability`].
pub const CERTAIN: u32 = 1_000_000_000;

/// A set of opcodes of the base transport header, one bit each. An empty one stands for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opcodes(pub [u64; 4]);

/// When a rule fires. By default, always.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// So many pass first.
    pub after: u64,
    /// Then only the last of each so many is picked. Zero is as one.
    pub every: u64,
    /// And that only by this chance, in billionths.
    pub probability: Option<u32>,
    /// What the chance depends on.
    pub seed: u64,
    /// It fires at most so often. Zero is no limit.
    pub count: u64,
}

impl Opcodes {
    /// Whether it selects nothing in particular.
    pub fn is_any(&self) -> bool {
        self.0 == [0; 4]
    }

    /// Whether it selects `opcode`.
    pub fn admits(&self, opcode: u8) -> bool {
        let word = self.0.get(usize::from(opcode / 64));
        self.is_any() || word.is_some_and(|word| (word >> (opcode % 64)) & 1 != 0)
    }
}

impl FromIterator<u8> for Opcodes {
    fn from_iter<I: IntoIterator<Item = u8>>(opcodes: I) -> Self {
        let mut words = [0; 4];
        for opcode in opcodes {
            if let Some(word) = words.get_mut(usize::from(opcode / 64)) {
                *word |= 1 << (opcode % 64);
            }
        }
        Self(words)
    }
}

impl Schedule {
    /// Whether the one at `index`, from zero, is picked.
    pub fn picks(&self, index: u64) -> bool {
        let is_due = |passed: u64| passed.wrapping_add(1).checked_rem(self.every).unwrap_or(0) == 0;
        index.checked_sub(self.after).is_some_and(is_due)
            && self
                .probability
                .is_none_or(|chance| draw(self.seed, index) < chance)
    }

    /// Whether a rule that has fired so often may fire again.
    pub fn allows(&self, fired: u64) -> bool {
        self.count == 0 || fired < self.count
    }

    pub(super) fn picks_all(&self) -> bool {
        self.after == 0 && self.every <= 1 && self.probability.is_none()
    }

    pub(super) fn check(&self) -> Result<(), &'static str> {
        match self.probability {
            Some(chance) => require(chance <= CERTAIN, "a probability cannot be above 1"),
            None => require(self.seed == 0, "a seed needs a probability"),
        }
    }
}

/// The number at `index` of SplitMix64's sequence, scaled to below [`CERTAIN`].
fn draw(seed: u64, index: u64) -> u32 {
    let mut bits = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^= bits >> 31;
    (u128::from(bits).wrapping_mul(CERTAIN.into()) >> 64) as u32
}
