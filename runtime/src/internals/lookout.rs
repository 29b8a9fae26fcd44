//! Paces the thread that looks after [absent](super::Absent) tensors.
//!
//! A reader that waits for one tells no one, so the thread has to look. It looks often just after it has found a
//! reader, and ever more rarely once the model is left alone.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// The pauses between looks: after a reader was found, while the model is in use, and when it is idle.
const ALERT: Duration = Duration::from_micros(100);
const IN_USE: Duration = Duration::from_millis(10);
const IDLE: Duration = Duration::from_millis(250);
/// The last two grow with the number of tensors, so that looking never takes more than a sliver of a core.
const FOR_EACH_TENSOR: Duration = Duration::from_micros(25);

pub(crate) struct Lookout<T> {
    messages: Receiver<T>,
    last_reader: Option<Instant>,
    last_message: Instant,
    last_look: Instant,
}

/// What the thread should do next.
pub(crate) enum Duty<T> {
    Handle(T),
    Look,
}

impl<T> Lookout<T> {
    pub fn new(messages: Receiver<T>) -> Self {
        Self {
            messages,
            last_reader: None,
            last_message: Instant::now(),
            last_look: Instant::now(),
        }
    }

    /// Waits for a duty. There is none once no tensor is left and no message can come.
    pub fn next(&mut self, tensors: usize) -> Option<Duty<T>> {
        let since_reader = self.last_reader.map(|found| found.elapsed());
        let pause = pause(tensors, since_reader, self.last_message.elapsed());
        let message = match pause.checked_sub(self.last_look.elapsed()) {
            _ if tensors == 0 => Some(self.messages.recv().ok()?),
            None => None,
            Some(left) => match self.messages.recv_timeout(left) {
                Err(RecvTimeoutError::Disconnected) => {
                    std::thread::sleep(left);
                    None
                }
                received => received.ok(),
            },
        };
        match message {
            Some(_) => self.last_message = Instant::now(),
            None => self.last_look = Instant::now(),
        }
        Some(message.map_or(Duty::Look, Duty::Handle))
    }

    /// A message that has come already.
    pub fn pending(&mut self) -> Option<T> {
        self.messages.try_recv().ok()
    }

    /// Notes that a reader was found, or is likely.
    pub fn alert(&mut self) {
        self.last_reader = Some(Instant::now());
    }
}

fn pause(tensors: usize, since_reader: Option<Duration>, since_message: Duration) -> Duration {
    let longest = (since_message / 4)
        .clamp(IN_USE, IDLE)
        .max(FOR_EACH_TENSOR.mul_f64(tensors as f64));
    since_reader.map_or(longest, |since| (since / 20).clamp(ALERT, longest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looks_are_rare_unless_a_reader_was_just_found() {
        let (now, hour) = (Duration::ZERO, Duration::from_secs(3600));
        assert_eq!(pause(300, None, now), IN_USE);
        assert_eq!(pause(300, Some(hour), hour), IDLE);
        assert_eq!(pause(20_000, None, now), Duration::from_millis(500));
        assert_eq!(pause(20_000, Some(now), hour), ALERT);
    }
}
