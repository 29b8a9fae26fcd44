//! Virtual GPUs that run candle's CUDA path on any machine.
