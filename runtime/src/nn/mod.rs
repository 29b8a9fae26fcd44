//! Layers that stand in for candle-nn's.

pub use candle_nn::{Linear, linear, linear_b, linear_no_bias};
