//! The functions behind `VirtualGpus`, and the report that a process prints as it exits.

use std::sync::Once;

use crate::machine::Machine;
use crate::protocol;
use crate::report::{Report, Usage};
use crate::session::{Session, announce_race, fresh_id, say};
use crate::setup::Setup;
use crate::time::in_turn;

fn report(machine: &Machine) -> Report {
    let (session, mut report) = (&machine.session, machine.session.report.clone());
    report.pinned = machine.pinned.bytes();
    report.is_timed = session.setup.is_timed();
    if report.is_timed {
        report.nanoseconds = machine.latest() - session.schedule.start;
    }
    report
}

pub fn report_at_exit() {
    unsafe extern "C" {
        fn atexit(callback: extern "C" fn()) -> i32;
    }
    extern "C" fn print() {
        let machine = &mut *Machine::lock();
        let (report, session) = (report(machine), &mut machine.session);
        session.schedule.timeline.flush();
        let is_used = |gpu: &Usage| gpu.peak > 0 || gpu.out_of_memory > 0;
        if report.gpus().iter().any(is_used) {
            say(&format!("\n{report}"));
        }
        // The process is ending while a test holds the machine. That test can no longer report its races, so one is
        // announced here.
        if let Some(race) = session
            .races
            .take(0)
            .filter(|_| machine.suspended.is_some())
        {
            announce_race(&race);
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the C library runs the callback before it unloads this one.
    REGISTERED.call_once(|| _ = unsafe { atexit(print) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shardable_v4_begin(setup: *const u8, length: usize) {
    // SAFETY: the library passes the parts of a string.
    let setup = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(setup, length) });
    let machine = &mut *Machine::lock();
    let previous = machine.switch_to(Session::new(Setup::decode(&setup)));
    machine.suspended.get_or_insert(previous);
    machine.restart_clock();
    machine.order.drain(u64::MAX, |_| true);
}

#[unsafe(no_mangle)]
extern "C" fn shardable_v4_end() {
    let machine = &mut *Machine::lock();
    if let Some(session) = machine.suspended.take() {
        machine.switch_to(session);
    }
}

#[unsafe(no_mangle)]
extern "C" fn shardable_v4_reset() {
    in_turn(|machine| {
        machine.restart_clock();
        reset(&mut machine.session.report);
    });
}

fn reset(report: &mut Report) {
    (report.links, report.over_peer_access) = Default::default();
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
extern "C" fn shardable_v4_report(out: &mut Report) {
    *out = report(&Machine::lock());
}

#[unsafe(no_mangle)]
extern "C" fn shardable_v4_keeps(bytes: u64) -> bool {
    Machine::lock().memory.keeps_size(bytes)
}

#[unsafe(no_mangle)]
extern "C" fn shardable_v4_inject(kind: u32, first: usize, second: usize) {
    Machine::lock().session.faults.insert((kind, first, second));
}

/// A time that is later than that of every entry in the logs.
#[unsafe(no_mangle)]
extern "C" fn shardable_v4_now() -> usize {
    fresh_id()
}

/// Moves a log's oldest entry after `since` into `buffer`, and returns its length, or 0 for none.
#[unsafe(no_mangle)]
extern "C" fn shardable_v4_take(log: u32, since: usize, buffer: &mut [u8; 1024]) -> usize {
    let session = &mut Machine::lock().session;
    let entry = match log {
        protocol::VIOLATIONS => session.violations.take(since),
        protocol::RACES => session.races.take(since),
        _ => None,
    };
    let entry = entry.unwrap_or_default();
    let length = entry.len().min(buffer.len());
    buffer[..length].copy_from_slice(&entry.as_bytes()[..length]);
    length
}
