//! The reference models' values.

mod bad_input;
mod kit;
mod training;
mod values;
