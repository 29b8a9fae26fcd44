//! Reports how far a load is.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use indicatif::{ProgressBar, ProgressStyle};

use crate::survey::Request;
use crate::sync::lock;

pub(crate) type Reporter = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// How far a load is. It is reported after each tensor.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The tensor that was just loaded.
    pub tensor: &'a str,
    /// The bytes loaded so far.
    pub loaded: u64,
    /// The bytes to load in all.
    pub total: u64,
}

/// A callback for [`Loader::progress`](crate::Loader::progress) that draws a bar on stderr, if that is a terminal.
pub fn progress_bar() -> impl Fn(Progress<'_>) + Send + Sync + 'static {
    let style = ProgressStyle::with_template(
        "loading {wide_bar} {binary_bytes}/{binary_total_bytes} {eta}",
    );
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    move |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.loaded);
        if progress.loaded >= progress.total {
            bar.finish_and_clear();
        }
    }
}

/// Counts each weight once.
pub(super) struct Meter {
    reporter: Option<Reporter>,
    total: u64,
    /// The size of each weight that is still to be loaded, and the bytes loaded so far.
    state: Mutex<(HashMap<String, u64>, u64)>,
}

impl Meter {
    pub fn new(requests: &[Request], reporter: Option<Reporter>) -> Self {
        let pending: HashMap<_, _> = requests
            .iter()
            .map(|request| (request.name.clone(), request.bytes))
            .collect();
        Self {
            reporter,
            total: pending.values().sum(),
            state: Mutex::new((pending, 0)),
        }
    }

    pub fn count(&self, tensor: &str) {
        let (pending, loaded) = &mut *lock(&self.state);
        if let (Some(report), Some(bytes)) = (&self.reporter, pending.remove(tensor)) {
            *loaded += bytes;
            report(Progress {
                tensor,
                loaded: *loaded,
                total: self.total,
            });
        }
    }

    /// Counts every weight that is left: those that were read only as a part of another weight.
    pub fn finish(&self) {
        let rest: Vec<_> = lock(&self.state).0.keys().cloned().collect();
        rest.iter().for_each(|tensor| self.count(tensor));
    }
}
