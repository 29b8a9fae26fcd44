//! The address space that all GPUs share, and the bytes of its buffers.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::order::History;
use crate::status::Status;
use crate::trap::trap;

/// Unless the GPUs compute, a larger buffer keeps nothing and reads as zeros, so a full-size model
/// costs no host memory.
const LARGEST_KEPT: u64 = 1 << 20;
/// What a computing GPU's new memory holds: NaN as f16, bf16, f32 and f64, and too large as an index.
const GARBAGE: u64 = 0x7ff7_7ff7_7ff7_7ff7;
/// Far above host addresses and plausible integers, so an argument's value shows it is a pointer.
const FIRST_ADDRESS: u64 = 0x1d00_0000_0000_0000;
const ALIGNMENT: u64 = 512;

pub struct Buffer {
    pub gpu: usize,
    pub size: u64,
    /// The session whose accounts it is charged to.
    pub session: usize,
    pub history: History,
    /// Its bytes, aligned for any type, once it needs them. A kernel's inputs share them, so a
    /// kernel that also writes to an input reads the old values.
    words: Option<Arc<Vec<u64>>>,
}

impl Buffer {
    /// The bytes of the whole elements from `offset` to the end.
    fn tail<T>(&self, offset: usize) -> Range<usize> {
        offset..self.size as usize - (self.size as usize - offset) % size_of::<T>()
    }
}

/// A kernel's input: the elements from an address to the end of its buffer.
pub struct Input<T> {
    words: Arc<Vec<u64>>,
    bytes: Range<usize>,
    element: PhantomData<T>,
}

impl<T: Pod> Deref for Input<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        cast_slice(&cast_slice::<u64, u8>(&self.words)[self.bytes.clone()])
    }
}

/// Addresses are never reused, so a stale pointer is always recognised.
#[derive(Default)]
pub struct Memory {
    /// Whether every buffer keeps its bytes.
    computes: bool,
    /// The host memory that buffers take, and the most that they may.
    held: u64,
    limit: u64,
    buffers: BTreeMap<u64, Buffer>,
    used: u64,
}

fn locate(
    buffers: &mut BTreeMap<u64, Buffer>,
    address: u64,
    length: u64,
) -> Option<(&mut Buffer, usize)> {
    let (start, buffer) = buffers.range_mut(..=address).next_back()?;
    let offset = address - start;
    (offset.checked_add(length)? <= buffer.size).then_some((buffer, offset as usize))
}

fn free_host_memory() -> Option<u64> {
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let (_, figures) = report.split_once("MemAvailable:")?;
    let kibibytes: u64 = figures.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

impl Memory {
    pub fn computes(&self) -> bool {
        self.computes
    }

    pub fn set_computing(&mut self, computes: bool) {
        self.computes = computes;
        // The rest is for the program, and for what kernels need while they run.
        let share = free_host_memory()
            .filter(|_| computes)
            .map(|free| free / 4 * 3);
        self.limit = share.map_or(u64::MAX, |share| self.held + share);
    }

    /// Returns `None` if the address space is spent.
    pub fn allocate(&mut self, gpu: usize, size: u64, session: usize) -> Option<u64> {
        let address = FIRST_ADDRESS + self.used;
        // The gap lets a pointer just past the end of a buffer still belong to it.
        let end = address.checked_add(size)?.checked_add(1)?;
        self.used = end.checked_next_multiple_of(ALIGNMENT)? - FIRST_ADDRESS;
        let (history, words) = Default::default();
        self.buffers.insert(
            address,
            Buffer {
                gpu,
                size,
                session,
                history,
                words,
            },
        );
        Some(address)
    }

    pub fn free(&mut self, address: u64) -> Option<Buffer> {
        let buffer = self.buffers.remove(&address)?;
        self.held -= buffer.words.as_ref().map_or(0, |_| buffer.size);
        Some(buffer)
    }

    /// Whether `value` points into a buffer, live or freed.
    pub fn is_address(&self, value: u64) -> bool {
        (FIRST_ADDRESS..FIRST_ADDRESS + self.used).contains(&value)
    }

    /// The live buffer that holds these bytes, and their offset in it.
    pub fn find(&mut self, address: u64, length: u64) -> Option<(&mut Buffer, usize)> {
        locate(&mut self.buffers, address, length)
    }

    /// Whether `address` is in a buffer that keeps its bytes.
    pub fn keeps(&mut self, address: u64) -> bool {
        let size = self.find(address, 0).map(|(buffer, _)| buffer.size);
        size.is_some_and(|size| self.keeps_size(size))
    }

    pub fn keeps_size(&self, size: u64) -> bool {
        self.computes || size <= LARGEST_KEPT
    }

    /// Gives the new buffer at `address` the bytes of a freed one of its size.
    pub fn inherit(&mut self, address: u64, freed: Buffer) {
        if let Some(buffer) = self.buffers.get_mut(&address) {
            self.held += freed.words.as_ref().map_or(0, |_| freed.size);
            buffer.words = freed.words;
        }
    }

    /// Whether the buffer at `address` is known to hold only zeros, and has no bytes for them.
    pub fn is_zero(&mut self, address: u64) -> bool {
        !self.computes
            && self
                .find(address, 0)
                .is_some_and(|(buffer, _)| buffer.words.is_none())
    }

    /// The bytes of the buffer at `address`, and the range of its whole elements from there on.
    /// The caller is about to replace `replaced` bytes.
    fn bytes<T>(&mut self, address: u64, replaced: usize) -> (&mut Arc<Vec<u64>>, Range<usize>) {
        let Some((buffer, offset)) = locate(&mut self.buffers, address, replaced as u64) else {
            trap(Status::IllegalAddress, "used memory that is not allocated")
        };
        let (size, tail) = (buffer.size, buffer.tail::<T>(offset));
        let words = buffer.words.get_or_insert_with(|| {
            if size > self.limit.saturating_sub(self.held) {
                let reason = format!(
                    "needs more than the {} of host memory that computing GPUs may keep their \
                     bytes in; use a smaller model, or do not compute",
                    crate::report::size(self.limit)
                );
                trap(Status::OutOfMemory, reason);
            }
            self.held += size;
            // Zeros cost nothing to allocate.
            let shows = self.computes && (replaced as u64) < size;
            Arc::new(vec![
                if shows { GARBAGE } else { 0 };
                (size as usize).div_ceil(8)
            ])
        });
        (words, tail)
    }

    pub fn input<T: Pod>(&mut self, address: u64) -> Input<T> {
        // An empty tensor has no buffer.
        let (words, bytes) = if address == 0 {
            Default::default()
        } else {
            let (words, tail) = self.bytes::<T>(address, 0);
            (Arc::clone(words), tail)
        };
        Input {
            words,
            bytes,
            element: PhantomData,
        }
    }

    /// The elements from `address` to the end of its buffer, for a kernel to write.
    pub fn output<T: Pod>(&mut self, address: u64) -> &mut [T] {
        self.output_replacing(address, 0)
    }

    fn output_replacing<T: Pod>(&mut self, address: u64, replaced: usize) -> &mut [T] {
        if address == 0 {
            return &mut [];
        }
        let (words, tail) = self.bytes::<T>(address, replaced);
        cast_slice_mut(&mut cast_slice_mut::<u64, u8>(Arc::make_mut(words).as_mut_slice())[tail])
    }

    pub fn read(&mut self, address: u64, output: &mut [u8]) {
        if self.is_zero(address) {
            output.fill(0);
        } else {
            output.copy_from_slice(&self.input(address)[..output.len()]);
        }
    }

    /// The bytes that a copy or a fill is about to replace, unless there is no need to.
    fn target(
        &mut self,
        address: u64,
        length: usize,
        writes_zeros: impl FnOnce() -> bool,
    ) -> Option<&mut [u8]> {
        if !self.keeps(address) || self.is_zero(address) && writes_zeros() {
            return None;
        }
        Some(&mut self.output_replacing(address, length)[..length])
    }

    /// `input` is not read unless the buffer keeps its bytes, so a mapped file stays on disk.
    pub fn write(&mut self, address: u64, input: &[u8]) {
        let is_zero = || input.iter().all(|&byte| byte == 0);
        if let Some(target) = self.target(address, input.len(), is_zero) {
            target.copy_from_slice(input);
        }
    }

    pub fn fill(&mut self, address: u64, length: usize, byte: u8) {
        if let Some(target) = self.target(address, length, || byte == 0) {
            target.fill(byte);
        }
    }

    pub fn copy(&mut self, from: u64, to: u64, length: usize) {
        if self.is_zero(from) {
            self.fill(to, length, 0);
        } else {
            let source = self.input::<u8>(from);
            self.write(to, &source[..length]);
        }
    }
}
