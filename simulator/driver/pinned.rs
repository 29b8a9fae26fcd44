//! Host memory that a GPU reads by itself. An upload from it returns at once, so the host must leave it alone until
//! the upload has finished. Any other memory is read before the call returns, which may block the thread.

use std::collections::BTreeMap;

use crate::machine::Machine;
use crate::order::Stream;
use crate::time::LARGEST_BUFFERED;

/// How much of an upload is kept, to see whether the host has written over it.
const SAMPLE: usize = 4096;

/// The blocks of pinned memory, by their addresses.
#[derive(Default)]
pub struct Pinned(BTreeMap<usize, Block>);

struct Block {
    size: usize,
    latest: Option<Upload>,
}

struct Upload {
    stream: Stream,
    time: u64,
    address: usize,
    sample: Vec<u8>,
}

impl Pinned {
    pub fn add(&mut self, address: usize, size: usize) {
        self.0.insert(address, Block { size, latest: None });
    }

    pub fn remove(&mut self, address: usize) {
        self.0.remove(&address);
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|block| block.size as u64).sum()
    }
}

impl Machine {
    /// Accounts for the host's side of an upload that has just been queued.
    pub fn note_upload(&mut self, stream: Stream, input: &[u8]) {
        let (address, time, order) = (input.as_ptr().addr(), self.order.queue(stream), &self.order);
        let is_running = |upload: &Upload| !order.precedes(upload.stream, upload.time, None);
        let usage = &mut self.session.report.gpus[stream.gpu];
        let found = self.pinned.0.range_mut(..=address).next_back();
        let Some((&start, block)) = found.filter(|(start, block)| address < *start + block.size)
        else {
            if input.len() > LARGEST_BUFFERED {
                usage.blocking_uploads += 1;
                let what = "an upload from pageable memory";
                self.block(what, stream.gpu, self.order.end_of(stream));
            }
            return;
        };
        let sample = input[..input.len().min(SAMPLE)].to_vec();
        let earlier = block.latest.replace(Upload {
            stream,
            time,
            address,
            sample,
        });
        let is_overwritten = earlier.filter(is_running).is_some_and(|earlier| {
            earlier.address == address
                && earlier.sample.iter().zip(input).any(|(was, is)| was != is)
        });
        let mut others = self.pinned.0.iter().filter(|(other, _)| **other != start);
        usage.overlapped_uploads +=
            u64::from(others.any(|(_, block)| block.latest.as_ref().is_some_and(is_running)));
        if is_overwritten {
            self.race("the host may write to pinned memory before an upload of it has finished");
        }
    }
}
