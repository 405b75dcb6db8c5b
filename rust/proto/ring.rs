// SPDX-License-Identifier: GPL-2.0

//! The rings that carry WQEs and CQEs, in the layout of `struct rxe_queue_buf`.
//!
//! The other end may be user space, which can write anything anywhere at any time. So each end
//! keeps the geometry and its own index in private memory, and masks the one value that it reads
//! from the shared header.

const LOG2_SLOT_LEN: usize = 0;
const INDEX_MASK: usize = 4;
const PRODUCER: usize = 128;
const CONSUMER: usize = 256;
const SLOTS: usize = 384;

/// A handle of the bytes that both ends share. A copy fails if it is out of bounds.
pub trait RingMemory: Clone {
    /// Copies out the bytes at `offset`.
    fn read(&self, offset: usize, into: &mut [u8]) -> Option<()>;
    /// Copies bytes to `offset`.
    fn write(&self, offset: usize, from: &[u8]) -> Option<()>;
    /// Copies `len` bytes from `from` in `source` to `offset`.
    fn copy_from(&self, offset: usize, source: &Self, from: usize, len: usize) -> Option<()>;
    /// Reads the word at `OFFSET`, with acquire ordering.
    fn load<const OFFSET: usize>(&self) -> u32;
    /// Writes the word at `OFFSET`, with release ordering.
    fn store<const OFFSET: usize>(&self, value: u32);
}

/// The part of an entry that has a fixed size.
pub trait EntryHeader: Sized {
    /// Creates a header from the bytes that `fill` writes, unless `fill` fails.
    fn filled(fill: impl FnOnce(&mut [u8]) -> Option<()>) -> Option<Self>;
}

/// The memory of a ring, and its geometry.
#[derive(Clone)]
pub struct Ring<M> {
    memory: M,
    log2_slot_len: u8,
    /// The slots that this end keeps free. Three bytes fit the padding, and a QP has no more room.
    spare: [u8; 3],
    mask: u32,
}

/// The end of a ring that writes entries.
pub struct Producer<M> {
    ring: Ring<M>,
    next: u32,
}

/// The end of a ring that reads entries. Reading and retiring are separate, so it may read ahead.
pub struct Consumer<M> {
    ring: Ring<M>,
    unread: u32,
    unretired: u32,
}

impl<M: RingMemory> Ring<M> {
    /// Creates a ring for at least `entries` of `entry_len` bytes, in zeroed memory from
    /// `allocate`. Returns `None` if the ring would be too large to index.
    pub fn new<E>(
        entries: u32,
        entry_len: usize,
        allocate: impl FnOnce(usize) -> Result<M, E>,
    ) -> Option<Result<Self, E>> {
        // One slot stays empty, to tell a full ring from an empty one.
        let slots = entries.checked_add(1)?.checked_next_power_of_two()?;
        let slot_len = entry_len.checked_next_power_of_two()?;
        let len = slot_len.checked_mul(slots as usize)?.checked_add(SLOTS)?;
        Some(allocate(len).map(|memory| {
            let ring = Self {
                memory,
                log2_slot_len: slot_len.trailing_zeros() as u8,
                spare: [0; 3],
                mask: slots.wrapping_sub(1),
            };
            ring.memory
                .store::<LOG2_SLOT_LEN>(ring.log2_slot_len.into());
            ring.memory.store::<INDEX_MASK>(ring.mask);
            ring
        }))
    }

    /// Returns the most entries that the ring holds.
    pub fn capacity(&self) -> u32 {
        self.mask.wrapping_sub(self.spare())
    }

    #[inline]
    fn spare(&self) -> u32 {
        let [low, middle, high] = self.spare;
        u32::from_le_bytes([low, middle, high, 0])
    }

    fn hold(&mut self, most: u32) {
        // No queue has anywhere near 2^24 slots.
        let [low, middle, high, _] = self.mask.saturating_sub(most).to_le_bytes();
        self.spare = [low, middle, high];
    }

    /// Returns another handle of the ring's memory.
    pub fn memory(&self) -> M {
        self.memory.clone()
    }

    /// Returns the writing end of a new ring.
    pub fn producer(&self) -> Producer<M> {
        Producer {
            ring: self.clone(),
            next: 0,
        }
    }

    /// Returns the reading end of a new ring.
    pub fn consumer(&self) -> Consumer<M> {
        Consumer {
            ring: self.clone(),
            unread: 0,
            unretired: 0,
        }
    }

    /// Fills a new ring with the entries of `old` from `first` up to `end`, unless they are more
    /// than `most`. Returns the end that goes on writing.
    fn take_over(&self, old: &Self, first: u32, end: u32, most: u32) -> Option<Producer<M>> {
        let count = end.wrapping_sub(first) & old.mask;
        if count > most.min(self.capacity()) {
            return None;
        }
        for index in 0..count {
            let from = old.position(first.wrapping_add(index) & old.mask, 0);
            self.memory.copy_from(
                self.position(index, 0),
                &old.memory,
                from,
                1usize.wrapping_shl(self.log2_slot_len.into()),
            )?;
        }
        self.memory.store::<PRODUCER>(count);
        Some(Producer {
            ring: self.clone(),
            next: count,
        })
    }

    /// Copies the header of the entry at `index`.
    #[inline(always)]
    fn header<H: EntryHeader>(&self, index: u32) -> Option<H> {
        H::filled(|bytes| self.memory.read(self.position(index, 0), bytes))
    }

    /// Copies the `len` bytes behind that header into `data`, if they fit.
    #[inline(always)]
    fn data<H>(&self, index: u32, data: &mut [u8], len: usize) -> Option<()> {
        match data.get_mut(..len) {
            Some(data) => self.memory.read(self.position(index, size_of::<H>()), data),
            None => Some(()),
        }
    }

    /// Copies out the entry at `position` among those from slot `first` up to `end`.
    fn peek<H: EntryHeader>(
        &self,
        (first, end): (u32, u32),
        position: u32,
        data: &mut [u8],
        data_len: impl FnOnce(&H) -> usize,
    ) -> Option<H> {
        (position < end.wrapping_sub(first) & self.mask).then_some(())?;
        let index = first.wrapping_add(position) & self.mask;
        let header = self.header(index)?;
        self.data::<H>(index, data, data_len(&header))?;
        Some(header)
    }

    fn after(&self, index: u32) -> u32 {
        index.wrapping_add(1) & self.mask
    }

    /// Returns where the byte at `offset` of slot `index` is.
    fn position(&self, index: u32, offset: usize) -> usize {
        (index as usize)
            .wrapping_shl(self.log2_slot_len.into())
            .wrapping_add(SLOTS)
            .wrapping_add(offset)
    }
}

impl<M: RingMemory> Producer<M> {
    /// Makes the ring full at `most` entries, if its power of two has room for more.
    pub fn holding(mut self, most: u32) -> Self {
        self.ring.hold(most);
        self
    }

    /// Returns the most entries that the ring holds.
    pub fn capacity(&self) -> u32 {
        self.ring.capacity()
    }

    /// Copies the ring's entries to `ring`, which is new and has slots of the same size, and
    /// returns its producer. Fails if there are more than `most`.
    pub fn move_to(&self, ring: &Ring<M>, most: u32) -> Option<Self> {
        ring.take_over(&self.ring, self.consumer(), self.next, most)
    }

    /// Returns the number of entries that the consumer has not freed.
    pub fn len(&self) -> u32 {
        self.next.wrapping_sub(self.consumer()) & self.ring.mask
    }

    /// Returns whether every entry has been freed.
    pub fn is_empty(&self) -> bool {
        self.consumer() == self.next
    }

    /// Returns a copy of the entry at `position` among those that the consumer has not freed.
    pub fn peek<H: EntryHeader>(&self, position: u32) -> Option<H> {
        let span = (self.consumer(), self.next);
        self.ring.peek(span, position, &mut [], |_| 0)
    }

    /// Adds an entry that consists of `header` and then `data`, unless the ring is full.
    pub fn push(&mut self, header: &[u8], data: &[u8]) -> Option<()> {
        let ring = &self.ring;
        let after = ring.after(self.next);
        if self.consumer().wrapping_sub(after) & ring.mask <= ring.spare() {
            return None;
        }
        ring.memory.write(ring.position(self.next, 0), header)?;
        if !data.is_empty() {
            ring.memory
                .write(ring.position(self.next, header.len()), data)?;
        }
        ring.memory.store::<PRODUCER>(after);
        self.next = after;
        Some(())
    }

    fn consumer(&self) -> u32 {
        self.ring.memory.load::<CONSUMER>() & self.ring.mask
    }
}

impl<M: RingMemory> Consumer<M> {
    /// Makes the ring full at `most` entries, if its power of two has room for more.
    ///
    /// A producer in user space knows only the indices. So the index that this end publishes lags
    /// by the slots that are too many.
    pub fn holding(mut self, most: u32) -> Self {
        self.ring.hold(most);
        self.free_retired();
        self
    }

    /// Returns the most entries that the ring holds.
    pub fn capacity(&self) -> u32 {
        self.ring.capacity()
    }

    /// Returns the number of entries that have not been read.
    pub fn unread(&self) -> u32 {
        self.producer().wrapping_sub(self.unread) & self.ring.mask
    }

    /// Copies the unread entries to `ring`, which is new and has slots of the same size, and
    /// returns its producer. Fails if there are more than `most`.
    pub fn move_to(&self, ring: &Ring<M>, most: u32) -> Option<Producer<M>> {
        ring.take_over(&self.ring, self.unread, self.producer(), most)
    }

    /// Returns whether there is an entry to read.
    pub fn has_unread(&self) -> bool {
        self.producer() != self.unread
    }

    /// Copies the next entry out of the ring, and returns its header. `data_len` gives the length
    /// of the data behind that header, which is copied to `data` if it fits.
    pub fn read<H: EntryHeader>(
        &mut self,
        data: &mut [u8],
        data_len: impl FnOnce(&H) -> usize,
    ) -> Option<H> {
        if !self.has_unread() {
            return None;
        }
        let header = self.ring.header(self.unread)?;
        self.ring.data::<H>(self.unread, data, data_len(&header))?;
        self.unread = self.ring.after(self.unread);
        Some(header)
    }

    /// Copies out the entry at `position` among those that are not retired, as [`Self::read`] does,
    /// but leaves it in the ring.
    pub fn peek<H: EntryHeader>(
        &self,
        position: u32,
        data: &mut [u8],
        data_len: impl FnOnce(&H) -> usize,
    ) -> Option<H> {
        let span = (self.unretired, self.producer());
        self.ring.peek(span, position, data, data_len)
    }

    /// Returns the number of entries that have been read and not retired.
    pub fn in_progress(&self) -> u32 {
        self.unread.wrapping_sub(self.unretired) & self.ring.mask
    }

    /// Returns a copy of the newest entry's header. The producer may still change the entry, so
    /// this is only good for scheduling hints.
    pub fn newest<H: EntryHeader>(&self) -> Option<H> {
        let index = self.producer().wrapping_sub(1) & self.ring.mask;
        H::filled(|bytes| self.ring.memory.read(self.ring.position(index, 0), bytes))
    }

    /// Makes the entries that were read but not retired unread again.
    pub fn rewind(&mut self) {
        self.unread = self.unretired;
    }

    /// Retires the oldest entry that was read. Its slot stays taken until [`Self::free_retired`].
    pub fn retire(&mut self) {
        self.unretired = self.ring.after(self.unretired);
    }

    /// Gives the slots of the retired entries back to the producer.
    pub fn free_retired(&self) {
        self.ring.memory.store::<CONSUMER>(self.freed_index());
    }

    /// Returns whether retired entries have yet to be freed. The producer can change the answer, so
    /// this is only good for scheduling hints.
    pub fn has_retired(&self) -> bool {
        self.ring.memory.load::<CONSUMER>() != self.freed_index()
    }

    /// Frees every entry, read or not.
    pub fn discard(&mut self) {
        self.unread = self.producer();
        self.unretired = self.unread;
        self.free_retired();
    }

    /// Returns the index that tells the producer that all retired entries are free.
    fn freed_index(&self) -> u32 {
        self.unretired.wrapping_sub(self.ring.spare()) & self.ring.mask
    }

    fn producer(&self) -> u32 {
        self.ring.memory.load::<PRODUCER>() & self.ring.mask
    }
}
