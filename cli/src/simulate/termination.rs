//! Passes SIGTERM on to every process under this one.
//!
//! cargo does not pass it on to a test binary. A process group would reach that, but would also
//! take the program out of the terminal's foreground, where it gets its input and Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use rustix::process::{Pid, Signal, getpid, kill_process};
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;

/// Forwards the signal for as long as this process lives.
pub struct Forwarder {
    waits_for_cargo: Arc<AtomicBool>,
}

impl Forwarder {
    pub fn start() -> anyhow::Result<Self> {
        let mut signals = Signals::new([SIGTERM]).context("cannot listen for SIGTERM")?;
        let waits_for_cargo = Arc::new(AtomicBool::new(false));
        let waits = Arc::clone(&waits_for_cargo);
        std::thread::spawn(move || {
            for _ in signals.forever() {
                if !terminate_children(getpid()) || !waits.load(Ordering::SeqCst) {
                    std::process::exit(128 + SIGTERM);
                }
            }
        });
        Ok(Self { waits_for_cargo })
    }

    /// From now on the signal does not end this process, which passes on cargo's status instead.
    pub fn wait_for_cargo(&self) {
        self.waits_for_cargo.store(true, Ordering::SeqCst);
    }
}

/// Signals every process under `parent`, and tells whether there was one.
fn terminate_children(parent: Pid) -> bool {
    let children = children(parent);
    for &child in &children {
        // It is stopped meanwhile, so that it starts nothing new. If it has ended, these calls fail.
        let _ = kill_process(child, Signal::STOP);
        terminate_children(child);
        let _ = kill_process(child, Signal::TERM);
        let _ = kill_process(child, Signal::CONT);
    }
    !children.is_empty()
}

fn children(parent: Pid) -> Vec<Pid> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let line = format!("\nPPid:\t{}\n", parent.as_raw_nonzero());
    processes
        .filter_map(|entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let status = std::fs::read(entry.path().join("status")).ok()?;
            String::from_utf8_lossy(&status)
                .contains(&line)
                .then_some(pid)
        })
        .collect()
}
