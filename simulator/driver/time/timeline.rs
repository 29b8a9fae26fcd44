//! What each stream did and what each thread waited for, as the events of a trace that Perfetto opens.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::io::Write as _;
use std::ops::Range;
use std::path::PathBuf;

use super::threads::this_thread;
use crate::order::Stream;
use crate::protocol::TIMELINE_VARIABLE;
use crate::session::{fresh_id, say};

/// The text that is gathered before it is written.
const BATCH: usize = 1 << 20;

pub enum Track {
    Stream(Stream),
    /// The calling thread.
    Thread,
}

/// Appends one event a line to the file that `simulate` names, if it names one.
pub struct Timeline {
    file: Option<PathBuf>,
    /// Each session of each process is a group of tracks.
    group: u32,
    named: HashSet<usize>,
    lines: String,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            file: std::env::var_os(TIMELINE_VARIABLE).map(PathBuf::from),
            group: ((std::process::id() % (1 << 15)) << 16) + (fresh_id() % (1 << 16)) as u32,
            named: HashSet::new(),
            lines: String::new(),
        }
    }
}

impl Timeline {
    /// `what` is a kernel's identifier or our own text, so it needs no escapes.
    pub fn add(&mut self, track: Track, what: &str, time: Range<u64>) {
        if self.file.is_none() {
            return;
        }
        let (id, name) = match track {
            Track::Stream(Stream { gpu, id, .. }) => {
                ((gpu << 24) + id % (1 << 24), format!("GPU {gpu}, stream"))
            }
            Track::Thread => ((1 << 30) + this_thread() as usize, "thread".to_owned()),
        };
        let place = format!(r#""pid":{},"tid":{id}"#, self.group);
        if self.named.insert(id) {
            let name = format!(r#""name":"thread_name","args":{{"name":"{name}"}}"#);
            let _ = writeln!(self.lines, r#"{{"ph":"M",{place},{name}}}"#);
        }
        let [start, length] = [time.start, time.end - time.start].map(|time| time as f64 / 1e3);
        let _ = writeln!(
            self.lines,
            r#"{{"ph":"X",{place},"name":"{what}","ts":{start},"dur":{length}}}"#
        );
        if self.lines.len() > BATCH {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let lines = std::mem::take(&mut self.lines);
        let Some(path) = self.file.as_ref().filter(|_| !lines.is_empty()) else {
            return;
        };
        let file = std::fs::File::options().append(true).open(path);
        if let Err(error) = file.and_then(|mut file| file.write_all(lines.as_bytes())) {
            say(&format!(
                "error: virtual GPUs: the timeline is cut short: {error}"
            ));
            self.file = None;
        }
    }
}
