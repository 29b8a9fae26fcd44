//! Virtual GPUs for the `gpu` tests. Every test there starts by taking the machine.

use candle_core::Device;
pub use shardable_simulator::{Copies, Fault, GIB, MIB, Report, VirtualGpus};

/// Takes the machine, with `count` empty GPUs of `capacity` bytes each.
pub fn machine(count: usize, capacity: u64) -> VirtualGpus {
    VirtualGpus::exclusive(&vec![capacity; count]).unwrap_or_else(|error| panic!("{error}"))
}

/// Opens the first `N` GPUs. These handles are not `same_device` as those that a loader opens.
pub fn devices<const N: usize>() -> [Device; N] {
    std::array::from_fn(|ordinal| Device::new_cuda(ordinal).expect("the machine has this GPU"))
}
