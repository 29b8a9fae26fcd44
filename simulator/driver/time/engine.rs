//! A part of a GPU that does one thing at a time, for whichever stream.

use std::collections::BTreeMap;

/// The end of each stretch in which it is busy, by its start.
#[derive(Default)]
pub struct Engine(BTreeMap<u64, u64>);

impl Engine {
    /// Takes the first gap from `ready` on that is long enough, and returns its start. No later work will be ready
    /// before `past`.
    pub fn book(&mut self, ready: u64, length: u64, past: u64) -> u64 {
        while let Some(first) = self.0.first_entry().filter(|first| *first.get() < past) {
            first.remove();
        }
        let mut before = self.0.range(..=ready).next_back();
        let mut start = before.map_or(ready, |(_, &end)| ready.max(end));
        for stretch in self.0.range(ready + 1..) {
            if start + length <= *stretch.0 {
                break;
            }
            (before, start) = (Some(stretch), *stretch.1);
        }
        let joined = before.filter(|(_, end)| **end == start);
        let from = joined.map_or(start, |(&from, _)| from);
        self.0.insert(from, start + length);
        start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_takes_the_first_gap_that_holds_it() {
        let mut engine = Engine::default();
        let starts = [(10, 10), (40, 10), (0, 5), (0, 6), (15, 14), (0, 6), (0, 5)]
            .map(|(ready, length)| engine.book(ready, length, 0));
        assert_eq!(starts, [10, 40, 0, 20, 26, 50, 5]);
    }
}
