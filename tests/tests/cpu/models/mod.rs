//! The reference models' values.

mod bad_input;
mod experts;
mod kit;
mod training;
mod values;
