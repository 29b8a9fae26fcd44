//! Lets the program's threads call the driver in the order of their virtual times.
//!
//! Each thread has a time of its own, which only its calls advance. One thread has the turn. When it has used that up,
//! or sleeps, the turn goes to the thread with the earliest time, but only once all others wait here or are asleep. A
//! thread that slept, on a lock, a channel or a join, goes on from the time of the thread that could have woken it. So
//! the program's own synchronization costs virtual time, and the speed of this machine does not.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, MutexGuard, PoisonError};
use std::time::Duration;

use super::threads::{ThreadId, all_threads, this_thread, work_if_awake};
use crate::machine::Machine;

/// The virtual length of a turn. Threads are in order to within this.
const TURN: u64 = 100_000;
/// How often the next thread looks whether the others have fallen asleep.
const LOOK_EVERY: Duration = Duration::from_micros(200);
/// A thread that runs for so many hundredths of a second with no call is no longer waited for. It may be spinning.
const PATIENCE: u64 = 200;

static TURN_ENDED: Condvar = Condvar::new();
/// The threads that wait for the machine's lock. They look asleep, and are not.
static AT_THE_DOOR: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Turns {
    /// The latest time at which a thread was running.
    now: u64,
    /// When the current turn began.
    began: u64,
    holder: Option<ThreadId>,
    /// Whether the holder has yet to notice that it has the turn.
    is_unclaimed: bool,
    times: HashMap<ThreadId, u64>,
    /// The threads that used up their turns, by their times.
    waiting: BTreeSet<(u64, ThreadId)>,
    /// The threads that are new or have slept. They get their time when the turn ends.
    woken: BTreeSet<ThreadId>,
    /// How long each thread had run when it was first found awake in this turn.
    found_awake: HashMap<ThreadId, u64>,
    ignored: HashSet<ThreadId>,
}

/// Runs a call of the driver under its lock. With a clock, the call begins and returns in this thread's turn.
pub fn in_turn<T>(call: impl FnOnce(&mut Machine) -> T) -> T {
    AT_THE_DOOR.fetch_add(1, Ordering::SeqCst);
    let machine = Machine::lock();
    AT_THE_DOOR.fetch_sub(1, Ordering::SeqCst);
    let mut machine = await_turn(machine);
    let result = call(&mut machine);
    drop(await_turn(machine));
    result
}

fn await_turn(mut machine: MutexGuard<'_, Machine>) -> MutexGuard<'_, Machine> {
    let me = this_thread();
    if !machine.session.setup.is_timed() || machine.turns.keeps_turn(me) {
        return machine;
    }
    machine.turns.pass_on();
    while machine.turns.holder != Some(me) {
        machine = match machine.turns.next() == Some(me) {
            true => {
                let woken = TURN_ENDED.wait_timeout(machine, LOOK_EVERY);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
            false => (TURN_ENDED.wait(machine)).unwrap_or_else(PoisonError::into_inner),
        };
        if machine.turns.next() == Some(me) {
            machine.turns.pass_on();
        }
    }
    machine.turns.is_unclaimed = false;
    machine
}

impl Turns {
    fn own_time(&mut self) -> &mut u64 {
        self.times.entry(this_thread()).or_default()
    }

    /// Advances this thread's time by work of its own, and returns it.
    pub fn spend(&mut self, length: u64) -> u64 {
        *self.own_time() += length;
        let time = *self.own_time();
        // Beyond that it has waited, and others come first.
        if time <= self.began + TURN {
            self.now = self.now.max(time);
        }
        time
    }

    /// Returns the time at which this thread began to wait, if it had to.
    pub fn sleep_until(&mut self, end: u64) -> Option<u64> {
        let since = *self.own_time();
        (since < end).then(|| {
            self.spend(end - since);
            since
        })
    }

    /// This thread's time.
    pub fn time(&self) -> u64 {
        self.times.get(&this_thread()).copied().unwrap_or(self.now)
    }

    /// A time before which no thread will queue anything.
    pub fn past(&self) -> u64 {
        self.began
    }

    pub fn latest(&self) -> u64 {
        self.times.values().fold(self.now, |a, &b| a.max(b))
    }

    /// Moves every thread on to a time.
    pub fn skip_to(&mut self, time: u64) {
        (self.now, self.began) = (time, time);
        self.times.values_mut().for_each(|own| *own = time);
        self.waiting = self.waiting.iter().map(|&(_, id)| (time, id)).collect();
    }

    /// Whether a thread may go on. If not, it now waits.
    fn keeps_turn(&mut self, me: ThreadId) -> bool {
        self.found_awake.remove(&me);
        self.ignored.remove(&me);
        let time = *self.own_time();
        if self.holder != Some(me) {
            self.woken.insert(me);
        } else if time <= self.began + TURN {
            return true;
        } else {
            self.holder = None;
            self.waiting.insert((time, me));
        }
        false
    }

    /// The one waiting thread that watches the others.
    fn next(&self) -> Option<ThreadId> {
        let earliest = self.waiting.first().map(|&(_, thread)| thread);
        self.woken.first().copied().or(earliest)
    }

    fn is_waiting(&self, thread: ThreadId) -> bool {
        self.woken.contains(&thread) || self.waiting.iter().any(|&(_, other)| other == thread)
    }

    fn may_call(&mut self, thread: ThreadId) -> bool {
        if self.is_waiting(thread) || self.ignored.contains(&thread) {
            return false;
        }
        let Some(work) = work_if_awake(thread) else {
            return false;
        };
        if work > *self.found_awake.entry(thread).or_insert(work) + PATIENCE {
            self.ignored.insert(thread);
        }
        true
    }

    /// Gives the turn to the earliest thread, if none can still make an earlier call.
    fn pass_on(&mut self) {
        if self.is_unclaimed {
            return;
        }
        // One thread may wake another and fall asleep while they are looked at, so it looks twice.
        let mut threads = (self.holder.into_iter()).chain((0..2).flat_map(|_| all_threads()));
        if threads.any(|thread| self.may_call(thread)) || AT_THE_DOOR.load(Ordering::SeqCst) > 0 {
            return;
        }
        for thread in std::mem::take(&mut self.woken) {
            let time = self.times.entry(thread).or_default();
            *time = self.now.max(*time);
            self.waiting.insert((*time, thread));
        }
        self.found_awake.clear();
        if let Some((time, thread)) = self.waiting.pop_first() {
            (self.holder, self.began, self.now) = (Some(thread), time, self.now.max(time));
            self.is_unclaimed = true;
        }
        TURN_ENDED.notify_all();
    }
}
