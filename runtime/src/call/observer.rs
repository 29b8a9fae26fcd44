//! Lets a measurement watch the calls of units on the current thread.

use std::cell::RefCell;

/// Which end of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    /// Before its arguments are moved.
    Enter,
    /// After it returned.
    Leave,
}

type Observer = Box<dyn FnMut(usize, Moment)>;

thread_local! {
    static OBSERVER: RefCell<Option<Observer>> = const { RefCell::new(None) };
}

/// Runs `work`, telling `observer` the plan's number of each unit that it calls.
pub(crate) fn observe<T>(
    observer: impl FnMut(usize, Moment) + 'static,
    work: impl FnOnce() -> T,
) -> T {
    struct Restore(Option<Observer>);
    impl Drop for Restore {
        fn drop(&mut self) {
            OBSERVER.set(self.0.take());
        }
    }
    let _restore = Restore(OBSERVER.replace(Some(Box::new(observer))));
    work()
}

pub(super) fn notify(unit: usize, moment: Moment) {
    OBSERVER.with_borrow_mut(|observer| {
        observer
            .iter_mut()
            .for_each(|observer| observer(unit, moment))
    });
}
