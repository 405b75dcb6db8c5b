// SPDX-License-Identifier: GPL-2.0

//! Random work requests, and what would come of them if each ran alone, one after the other.

use rand::Rng;
use softib::proto::{
    transport::{Operation, WcOpcode, WcStatus, WorkCompletion, BASE_WINDOW},
    wire::{AtomicOp, MrRange},
};

use crate::{memory::apply, PostedReceive, PostedSend, Random, Settings};

/// Bytes in each side's region.
const REGION_LEN: u32 = 1 << 20;
/// More than the longest message, with its gaps.
const HEADROOM: u32 = REGION_LEN / 4;
const MAX_LEN: u32 = HEADROOM - 4096;

/// A completion that must come.
pub(crate) struct Outcome {
    pub(crate) completion: WorkCompletion,
    /// Memory, by side, that must have its final content by then.
    pub(crate) settled: Vec<(usize, MrRange)>,
}

/// What one side posts, and what it must see.
pub(crate) struct Plan {
    pub(crate) sends: Vec<(PostedSend, Outcome)>,
    pub(crate) receives: Vec<(PostedReceive, Outcome)>,
    pub(crate) region: MrRange,
    /// What the region holds in the end.
    pub(crate) image: Vec<u8>,
    pub(crate) bytes_placed: u64,
    pub(crate) atomics_run: u64,
    allocated: u32,
}

impl Plan {
    /// A plan with no work, and random bytes for its region.
    pub(crate) fn new(register: impl FnOnce(Vec<u8>) -> MrRange, random: &mut Random) -> Self {
        let mut image = vec![0; REGION_LEN as usize];
        random.fill(&mut image[..]);
        Self {
            sends: Vec::new(),
            receives: Vec::new(),
            region: register(image.clone()),
            image,
            bytes_placed: 0,
            atomics_run: 0,
            allocated: 0,
        }
    }

    /// What `range` holds after the work planned so far.
    pub(crate) fn bytes(&self, range: MrRange) -> &[u8] {
        &self.image[self.span(range)]
    }

    fn span(&self, range: MrRange) -> std::ops::Range<usize> {
        let start = (range.address - self.region.address) as usize;
        start..start + range.len as usize
    }

    /// Takes unused memory, after a gap in which a stray byte would show.
    fn allocate(&mut self, len: u32, alignment: u32) -> MrRange {
        let start = (self.allocated + 3).next_multiple_of(alignment);
        self.allocated = start + len;
        assert!(self.allocated <= REGION_LEN);
        self.region.slice(start, len)
    }

    fn gather(&self, sges: &[MrRange]) -> Vec<u8> {
        let pieces: Vec<_> = sges.iter().map(|&sge| self.bytes(sge)).collect();
        pieces.concat()
    }

    fn scatter(&mut self, sges: &[MrRange], mut bytes: &[u8]) {
        self.bytes_placed += bytes.len() as u64;
        for &sge in sges {
            let (piece, rest) = bytes.split_at(bytes.len().min(sge.len as usize));
            let start = self.span(sge).start;
            self.image[start..][..piece.len()].copy_from_slice(piece);
            bytes = rest;
        }
    }
}

/// Plans the requests of one side.
pub(crate) struct Planner<'a> {
    side: usize,
    local: &'a mut Plan,
    remote: &'a mut Plan,
    settings: &'a Settings,
    random: &'a mut Random,
    /// Remote memory that is written and read again and again, so that order matters.
    scratch: MrRange,
    counter: MrRange,
    /// A READ of the scratch may still be repeated, so a WRITE to it needs a fence.
    scratch_is_being_read: bool,
    /// Where the latest READ puts its data, which a fenced request can send on.
    fetched: Vec<MrRange>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(
        side: usize,
        [first, second]: &'a mut [Plan; 2],
        settings: &'a Settings,
        random: &'a mut Random,
    ) -> Self {
        let (local, remote) = match side {
            0 => (first, second),
            _ => (second, first),
        };
        Self {
            side,
            scratch: remote.allocate(3 * settings.attributes.mtu.bytes(), 1),
            counter: remote.allocate(8, 8),
            local,
            remote,
            settings,
            random,
            scratch_is_being_read: false,
            fetched: Vec::new(),
        }
    }

    /// Plans up to `count` requests, within this side's half of the memory.
    pub(crate) fn plan(mut self, count: u64) {
        let limit = (self.side as u32 + 1) * REGION_LEN / 2 - HEADROOM;
        let signalled = [0.1, 0.5, 1.0][self.random.gen_range(0..3)];
        for id in 0..count {
            if self.local.allocated.max(self.remote.allocated) > limit {
                break;
            }
            let (mut send, outcome) = match self.random.gen_range(0..7) {
                0 | 1 => self.send(id),
                2 | 3 => self.write(id),
                4 | 5 => self.read(id),
                _ => self.atomic(id),
            };
            send.request.signalled = self.random.gen_bool(signalled);
            send.request.fence |= self.random.gen_bool(0.03);
            self.local.sends.push((send, outcome));
        }
    }

    fn send(&mut self, id: u64) -> (PostedSend, Outcome) {
        let immediate = self.immediate();
        let len = self.len();
        let (send, bytes) = self.message(id, Operation::Send { immediate }, len);
        let spare = self.random.gen_range(0..3) * 5;
        let lens = self.split(bytes.len() as u32 + spare);
        let sges: Vec<_> = lens.map(|len| self.remote.allocate(len, 1)).collect();
        self.remote.scatter(&sges, &bytes);

        let len = bytes.len() as u32;
        let arrival = WorkCompletion {
            immediate,
            solicited: send.request.solicited,
            ..success(0, WcOpcode::Receive, len)
        };
        self.receive(sges.clone(), arrival, &sges);
        (send, outcome(id, WcOpcode::Send, len, 1 - self.side, &sges))
    }

    fn write(&mut self, id: u64) -> (PostedSend, Outcome) {
        let immediate = self.immediate();
        let (target, is_scratch) = self.remote_range();
        let operation = Operation::Write {
            rkey: target.key,
            address: target.address,
            immediate,
        };
        let (mut send, bytes) = self.message(id, operation, target.len);
        self.remote.scatter(&[target], &bytes);
        if is_scratch && self.scratch_is_being_read {
            send.request.fence = true;
            self.scratch_is_being_read = false;
        }

        let len = bytes.len() as u32;
        let settled: &[MrRange] = if is_scratch { &[] } else { &[target] };
        if immediate.is_some() {
            let arrival = WorkCompletion {
                immediate,
                solicited: send.request.solicited,
                ..success(0, WcOpcode::ReceiveWrite, len)
            };
            self.receive(Vec::new(), arrival, settled);
        }
        let outcome = outcome(id, WcOpcode::Write, len, 1 - self.side, settled);
        (send, outcome)
    }

    fn read(&mut self, id: u64) -> (PostedSend, Outcome) {
        let (source, is_scratch) = self.remote_range();
        self.scratch_is_being_read |= is_scratch;
        let sges = self.local_sges(source.len);
        self.local.scatter(&sges, self.remote.bytes(source));
        self.fetched.clone_from(&sges);
        let MrRange { key, address, len } = source;
        let send = PostedSend::new(id, Operation::Read { rkey: key, address }, &sges);
        (send, outcome(id, WcOpcode::Read, len, self.side, &sges))
    }

    fn atomic(&mut self, id: u64) -> (PostedSend, Outcome) {
        let span = self.remote.span(self.counter);
        let word = &mut self.remote.image[span];
        let present = u64::from_ne_bytes(word[..].try_into().unwrap());
        let (op, opcode) = if self.random.gen() {
            (AtomicOp::FetchAdd(self.random.gen()), WcOpcode::FetchAdd)
        } else {
            let compare = present ^ self.random.gen_range(0..2);
            let swap = self.random.gen();
            (
                AtomicOp::CompareSwap { compare, swap },
                WcOpcode::CompareSwap,
            )
        };
        apply(op, word);
        self.remote.atomics_run += 1;

        let sges = self.local_sges(8);
        self.local.scatter(&sges, &present.to_ne_bytes());
        let MrRange { key, address, .. } = self.counter;
        let send = PostedSend::new(
            id,
            Operation::Atomic {
                rkey: key,
                address,
                op,
            },
            &sges,
        );
        (send, outcome(id, opcode, 8, self.side, &sges))
    }

    /// A SEND or a WRITE of at most `len` bytes, and those bytes.
    fn message(&mut self, id: u64, operation: Operation, len: u32) -> (PostedSend, Vec<u8>) {
        let fetched_len: u32 = self.fetched.iter().map(|sge| sge.len).sum();
        let forwards = (1..=len).contains(&fetched_len) && self.random.gen_bool(0.3);
        let sges = match forwards {
            true => std::mem::take(&mut self.fetched),
            false => self.local_sges(len),
        };
        let bytes = self.local.gather(&sges);
        let mut send = match !forwards && len <= self.settings.limits.inline && self.random.gen() {
            true => PostedSend::inline(id, operation, &bytes),
            false => PostedSend::new(id, operation, &sges),
        };
        send.request.fence = forwards;
        send.request.solicited = self.random.gen();
        (send, bytes)
    }

    fn receive(&mut self, sges: Vec<MrRange>, arrival: WorkCompletion, settled: &[MrRange]) {
        let id = self.remote.receives.len() as u64;
        let outcome = Outcome {
            completion: WorkCompletion {
                wr_id: id,
                ..arrival
            },
            settled: settled.iter().map(|&it| (1 - self.side, it)).collect(),
        };
        let receive = PostedReceive { id, sges };
        self.remote.receives.push((receive, outcome));
    }

    /// Memory of the peer, and whether it is in the scratch.
    fn remote_range(&mut self) -> (MrRange, bool) {
        let len = self.len();
        match self.random.gen() {
            true => (self.scratch.slice(self.random.gen_range(0..64), len), true),
            false => (self.remote.allocate(len, 1), false),
        }
    }

    fn local_sges(&mut self, len: u32) -> Vec<MrRange> {
        let lens = self.split(len);
        lens.map(|len| self.local.allocate(len, 1)).collect()
    }

    /// Cuts `len` into the lengths of a scatter/gather list. Some may be zero.
    fn split(&mut self, mut len: u32) -> impl Iterator<Item = u32> {
        let fewest = u32::from(len > 0);
        let count = self.random.gen_range(fewest..=self.settings.limits.sges);
        let mut lens = Vec::new();
        for left in (0..count).rev() {
            let piece = match (left, self.random.gen_range(0..5)) {
                (0, _) => len,
                (_, 0) => 0,
                _ => self.random.gen_range(0..=len),
            };
            lens.push(piece);
            len -= piece;
        }
        lens.into_iter()
    }

    /// A length, most often tiny or next to a multiple of the MTU, and now and then past the window.
    fn len(&mut self) -> u32 {
        let mtu = self.settings.attributes.mtu.bytes();
        let len = match self.random.gen_range(0..50) {
            0 => self.random.gen_range(0..3 * BASE_WINDOW * mtu),
            1 => BASE_WINDOW / 2 * mtu + self.random.gen_range(0..3) - 1,
            2..6 => 0,
            6..25 => self.random.gen_range(1..80),
            25..40 => self.random.gen_range(1..4) * mtu + self.random.gen_range(0..3) - 1,
            _ => self.random.gen_range(0..6 * mtu),
        };
        len.min(MAX_LEN)
    }

    fn immediate(&mut self) -> Option<[u8; 4]> {
        self.random.gen_bool(0.3).then(|| self.random.gen())
    }
}

fn outcome(id: u64, opcode: WcOpcode, len: u32, side: usize, settled: &[MrRange]) -> Outcome {
    Outcome {
        completion: success(id, opcode, len),
        settled: settled.iter().map(|&range| (side, range)).collect(),
    }
}

fn success(id: u64, opcode: WcOpcode, len: u32) -> WorkCompletion {
    WorkCompletion {
        vendor_err: 0,
        invalidated_rkey: None,
        wr_id: id,
        status: WcStatus::Success,
        opcode,
        byte_len: len,
        immediate: None,
        solicited: false,
        source: None,
    }
}
