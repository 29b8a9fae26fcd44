//! A retired lint, whose name is still accepted.

use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "captured_device",
    level: Level::Allow,
    summary: "Retired: it finds nothing.",
    explanation: "Each unit is built with its own device as `vb.device()`, \
        so a closure may capture what is made on that.\n",
};
