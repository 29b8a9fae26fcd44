//! One set of GPUs, with its accounts and its logs: the command line's, or a test's.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::pool::Pool;
use crate::protocol::RACES_VARIABLE;
use crate::report::{MAX_GPUS, Report};
use crate::setup::Setup;
use crate::status::Status;
use crate::time::Schedule;

/// A number that is larger than all earlier ones. It serves as a handle, and as a time.
pub fn fresh_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Writes to the terminal. `eprintln!` would abort the process if that is closed.
pub fn say(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// Tells the user of a race, and `simulate --deny-races` too.
pub fn announce_race(race: &str) {
    say(&format!("warning: virtual GPUs: {race}"));
    if let Some(path) = std::env::var_os(RACES_VARIABLE) {
        let file = std::fs::File::options().append(true).open(path);
        if let Err(error) = file.and_then(|mut file| file.write_all(format!("{race}\n").as_bytes()))
        {
            say(&format!(
                "error: virtual GPUs: cannot record that race: {error}"
            ));
            std::process::abort();
        }
    }
}

/// Descriptions of faults, each with its time.
#[derive(Default)]
pub struct Log(Vec<(usize, String)>);

impl Log {
    /// The most entries that are kept, since a fault in a loop repeats without end. The earliest stay, and the last
    /// place goes to the latest.
    const LIMIT: usize = 100;

    /// Returns whether the entry is worth printing: it is new, and the log is not full.
    pub fn add(&mut self, entry: &str) -> bool {
        let is_news = self.0.len() < Self::LIMIT && self.0.iter().all(|(_, old)| old != entry);
        self.0.truncate(Self::LIMIT - 1);
        self.0.push((fresh_id(), entry.to_owned()));
        is_news
    }

    /// Removes the oldest entry that was made after `since`.
    pub fn take(&mut self, since: usize) -> Option<String> {
        let index = self.0.iter().position(|(time, _)| *time > since)?;
        Some(self.0.remove(index).1)
    }
}

#[derive(Default)]
pub struct Session {
    pub id: usize,
    pub setup: Setup,
    pub report: Report,
    pub schedule: Schedule,
    pub pools: [Pool; MAX_GPUS],
    /// Each is a kind from the protocol and two ordinals.
    pub faults: HashSet<(u32, usize, usize)>,
    /// Each is a GPU, and another whose context it may reach.
    pub context_access: HashSet<(usize, usize)>,
    /// Each is a GPU, and another whose memory pool it may reach.
    pub pool_access: HashSet<(usize, usize)>,
    /// Failures of launches that could return none. The GPU's next piece of work reports them.
    pub deferred: HashMap<usize, Status>,
    pub violations: Log,
    pub races: Log,
    pub warnings: Log,
}

impl Session {
    pub fn new(setup: Setup) -> Self {
        let mut report = Report::default();
        for (gpu, &capacity) in report.gpus.iter_mut().zip(&setup.capacities) {
            gpu.capacity = capacity;
            report.count += 1;
        }
        Self {
            id: fresh_id(),
            setup,
            report,
            ..Self::default()
        }
    }
}
