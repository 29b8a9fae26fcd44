//! Drives one family of candle-transformers, and prints a line of JSON for each model and plan.
//!
//! `check.py` builds this with one feature for each family that compiled. With the feature `stock` it runs against
//! the unchanged crate and without the loader, which shows that the drivers are right and gives the expected values.

// Each subset of the families leaves some helpers unused.
#![allow(dead_code, unused_imports, unused_macros)]

mod checkpoint;
mod config;
mod families;
mod outputs;
mod pass;
#[cfg_attr(feature = "stock", path = "stock.rs")]
mod placed;
mod run;

use std::process::ExitCode;

/// Each family's name and driver.
const DRIVERS: &[(&str, fn())] = &include!(env!("ECOSYSTEM_DRIVERS"));

fn main() -> ExitCode {
    let family = std::env::args().nth(1).unwrap_or_default();
    match DRIVERS.iter().find(|(name, _)| *name == family) {
        Some((_, drive)) => drive(),
        None => {
            eprintln!("`{family}` is not a family that this build drives");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
