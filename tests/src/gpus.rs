//! Virtual GPUs for the `gpu` tests. Every test there starts by taking the machine.

use candle_core::Device;
pub use shardable_simulator::{Copies, Fault, GIB, MIB, Report, Setup, VirtualGpus};

/// Takes the machine, with `count` empty GPUs of `capacity` bytes each, which compute.
pub fn machine(count: usize, capacity: u64) -> VirtualGpus {
    take(Setup::new(&vec![capacity; count]).compute(true))
}

/// The same with GPUs that only keep accounts, for models of full size.
pub fn accounting_machine(count: usize, capacity: u64) -> VirtualGpus {
    take(Setup::new(&vec![capacity; count]).compute(false))
}

/// Takes the machine, with any setup.
pub fn take(setup: Setup) -> VirtualGpus {
    VirtualGpus::with(&setup).unwrap_or_else(|error| panic!("{error}"))
}

/// Panics unless the outcome is an error whose text holds `cause`.
#[track_caller]
pub fn assert_fails<T>(outcome: Result<T, impl std::fmt::Display>, cause: &str) {
    let error = outcome.err().expect("an error").to_string();
    assert!(error.contains(cause), "{error}");
}

/// Collects the refused calls, and panics unless the first one's description holds `text`.
#[track_caller]
pub fn assert_violation(gpus: &VirtualGpus, text: &str) {
    assert_first(&gpus.take_violations(), text);
}

/// Collects the races, and panics unless the first one's description holds `text`.
#[track_caller]
pub fn assert_race(gpus: &VirtualGpus, text: &str) {
    assert_first(&gpus.take_races(), text);
}

#[track_caller]
fn assert_first(log: &[String], text: &str) {
    assert!(
        log.first().is_some_and(|first| first.contains(text)),
        "{log:?}"
    );
}

/// Opens the first `N` GPUs. These handles are not `same_device` as those that a loader opens.
pub fn devices<const N: usize>() -> [Device; N] {
    std::array::from_fn(|ordinal| Device::new_cuda(ordinal).expect("the machine has this GPU"))
}
