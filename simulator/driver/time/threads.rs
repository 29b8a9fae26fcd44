//! What Linux knows of the program's threads.

use std::fs;

/// Linux's number for a thread.
pub type ThreadId = i32;

pub fn this_thread() -> ThreadId {
    fn read() -> Option<ThreadId> {
        let link = fs::read_link("/proc/thread-self").ok()?;
        link.file_name()?.to_str()?.parse().ok()
    }
    thread_local!(static ID: ThreadId = read().expect("the virtual clock needs /proc"));
    ID.with(|id| *id)
}

pub fn all_threads() -> impl Iterator<Item = ThreadId> {
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The hundredths of a second for which a thread has run, unless it is asleep or gone. One that waits for a core or for
/// the disk is awake, so the load on the machine does not change the answer.
pub fn work_if_awake(thread: ThreadId) -> Option<u64> {
    let line = fs::read(format!("/proc/self/task/{thread}/stat")).ok()?;
    let line = String::from_utf8_lossy(&line);
    let mut fields = line.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| matches!(*state, "R" | "D"))?;
    let in_program_and_kernel = fields.skip(10).take(2);
    in_program_and_kernel
        .map(|ticks| ticks.parse::<u64>().ok())
        .sum()
}
