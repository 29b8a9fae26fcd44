//! The functions behind `VirtualGpus`, and the report that a process prints as it exits.

use std::sync::Once;

use crate::machine::{Machine, Session, say};
use crate::protocol;
use crate::report::{Report, Usage};

pub fn report_at_exit() {
    unsafe extern "C" {
        fn atexit(callback: extern "C" fn()) -> i32;
    }
    extern "C" fn print() {
        let session = &Machine::lock().session;
        let is_used = |gpu: &Usage| gpu.peak > 0 || gpu.out_of_memory > 0;
        if session.report.gpus().iter().any(is_used) {
            say(&format!("\n{}", session.report));
        }
        if let Some(race) = session.races.front() {
            say(&format!("warning: virtual GPUs: {race}"));
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the C library runs the callback before it unloads this one.
    REGISTERED.call_once(|| _ = unsafe { atexit(print) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shardable_v1_begin(capacities: *const u64, count: usize) {
    // SAFETY: the library passes the parts of a slice.
    let capacities = unsafe { std::slice::from_raw_parts(capacities, count) };
    let machine = &mut *Machine::lock();
    let session = Session::new(capacities.iter().copied());
    let previous = std::mem::replace(&mut machine.session, session);
    machine.suspended.get_or_insert(previous);
    machine.order.drain(|_| true);
}

#[unsafe(no_mangle)]
extern "C" fn shardable_v1_end() {
    let machine = &mut *Machine::lock();
    if let Some(session) = machine.suspended.take() {
        machine.session = session;
    }
}

#[unsafe(no_mangle)]
extern "C" fn shardable_v1_reset() {
    let report = &mut Machine::lock().session.report;
    report.links = Default::default();
    for gpu in &mut report.gpus {
        let Usage { capacity, live, .. } = *gpu;
        *gpu = Usage {
            capacity,
            live,
            peak: live,
            ..Usage::default()
        };
    }
}

#[unsafe(no_mangle)]
extern "C" fn shardable_v1_report(report: &mut Report) {
    report.clone_from(&Machine::lock().session.report);
}

#[unsafe(no_mangle)]
extern "C" fn shardable_v1_inject(kind: u32, first: usize, second: usize) {
    Machine::lock().session.faults.insert((kind, first, second));
}

/// Moves the oldest entry of a log into `buffer` and returns its length, or 0 if there is none.
#[unsafe(no_mangle)]
extern "C" fn shardable_v1_take(log: u32, buffer: &mut [u8; 1024]) -> usize {
    let session = &mut Machine::lock().session;
    let entry = match log {
        protocol::VIOLATIONS => session.violations.pop_front(),
        protocol::RACES => session.races.pop_front(),
        _ => None,
    };
    let entry = entry.unwrap_or_default();
    let length = entry.len().min(buffer.len());
    buffer[..length].copy_from_slice(&entry.as_bytes()[..length]);
    length
}
