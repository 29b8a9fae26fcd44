//! The address space that all GPUs share, and the bytes of small buffers.

use std::collections::BTreeMap;

use crate::order::History;

/// A larger buffer keeps nothing and reads as zeros, so a full-size model costs no host memory.
const LARGEST_KEPT: u64 = 1 << 20;
/// Far above host addresses and plausible integers, so an argument's value shows it is a pointer.
const FIRST_ADDRESS: u64 = 0x1d00_0000_0000_0000;
const ALIGNMENT: u64 = 512;

pub struct Buffer {
    pub gpu: usize,
    pub size: u64,
    /// The session whose accounts it is charged to.
    pub session: u64,
    pub history: History,
    /// Empty while every byte is zero.
    bytes: Vec<u8>,
}

/// Addresses are never reused, so a stale pointer is always recognised.
#[derive(Default)]
pub struct Memory {
    buffers: BTreeMap<u64, Buffer>,
    used: u64,
}

impl Memory {
    /// Returns `None` if the address space is spent.
    pub fn allocate(&mut self, gpu: usize, size: u64, session: u64) -> Option<u64> {
        let address = FIRST_ADDRESS + self.used;
        // The gap lets a pointer just past the end of a buffer still belong to it.
        let end = address.checked_add(size)?.checked_add(1)?;
        self.used = end.checked_next_multiple_of(ALIGNMENT)? - FIRST_ADDRESS;
        let (history, bytes) = Default::default();
        self.buffers.insert(
            address,
            Buffer {
                gpu,
                size,
                session,
                history,
                bytes,
            },
        );
        Some(address)
    }

    pub fn free(&mut self, address: u64) -> Option<Buffer> {
        self.buffers.remove(&address)
    }

    /// Whether `value` points into a buffer, live or freed.
    pub fn is_address(&self, value: u64) -> bool {
        (FIRST_ADDRESS..FIRST_ADDRESS + self.used).contains(&value)
    }

    /// The live buffer that holds these bytes, and their offset in it.
    pub fn find(&mut self, address: u64, length: u64) -> Option<(&mut Buffer, usize)> {
        let (start, buffer) = self.buffers.range_mut(..=address).next_back()?;
        let offset = address - start;
        (offset.checked_add(length)? <= buffer.size).then_some((buffer, offset as usize))
    }

    /// Whether `address` is in a buffer that keeps its bytes.
    pub fn keeps(&mut self, address: u64) -> bool {
        self.find(address, 0)
            .is_some_and(|(buffer, _)| buffer.size <= LARGEST_KEPT)
    }

    /// Whether the buffer at `address` may hold anything but zeros.
    pub fn has_values(&mut self, address: u64) -> bool {
        self.find(address, 0)
            .is_some_and(|(buffer, _)| !buffer.bytes.is_empty())
    }

    pub fn read(&mut self, address: u64, output: &mut [u8]) {
        match self.find(address, output.len() as u64) {
            Some((buffer, offset)) if !buffer.bytes.is_empty() => {
                output.copy_from_slice(&buffer.bytes[offset..offset + output.len()]);
            }
            _ => output.fill(0),
        }
    }

    /// `input` is not read unless the buffer keeps its bytes, so a mapped file stays on disk.
    pub fn write(&mut self, address: u64, input: &[u8]) {
        if let Some((buffer, offset)) = self.find(address, input.len() as u64)
            && buffer.size <= LARGEST_KEPT
            && (!buffer.bytes.is_empty() || input.iter().any(|&byte| byte != 0))
        {
            buffer.bytes.resize(buffer.size as usize, 0);
            buffer.bytes[offset..offset + input.len()].copy_from_slice(input);
        }
    }

    pub fn fill(&mut self, address: u64, length: usize, byte: u8) {
        if self.keeps(address) && (byte != 0 || self.has_values(address)) {
            self.write(address, &vec![byte; length]);
        }
    }

    pub fn copy(&mut self, from: u64, to: u64, length: usize) {
        if self.has_values(from) {
            let mut bytes = vec![0; length.min(LARGEST_KEPT as usize)];
            self.read(from, &mut bytes);
            self.write(to, &bytes);
        } else {
            self.fill(to, length, 0);
        }
    }
}
